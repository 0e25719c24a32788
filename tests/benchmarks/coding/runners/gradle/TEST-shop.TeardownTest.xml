<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.TeardownTest" tests="2" skipped="0" failures="1" errors="0" time="0.001">
  <properties/>
  <testcase name="passes()" classname="shop.TeardownTest" time="0.0"/>
  <testcase name="executionError" classname="shop.TeardownTest" time="0.0">
    <failure message="java.lang.IllegalStateException" type="java.lang.IllegalStateException">java.lang.IllegalStateException
</failure>
  </testcase>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>

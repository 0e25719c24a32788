<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.OuterTest" tests="1" skipped="0" failures="0" errors="0" time="0.0">
  <properties/>
  <testcase name="passes()" classname="shop.OuterTest" time="0.0"/>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>

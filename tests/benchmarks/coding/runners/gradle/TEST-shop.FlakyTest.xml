<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.FlakyTest" tests="1" skipped="0" failures="1" errors="0" time="0.01">
  <properties/>
  <testcase name="passesSecondTime" classname="shop.FlakyTest" time="0.005">
    <failure message="java.lang.AssertionError" type="java.lang.AssertionError">java.lang.AssertionError
</failure>
  </testcase>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>

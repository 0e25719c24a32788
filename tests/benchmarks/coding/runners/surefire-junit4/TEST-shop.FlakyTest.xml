<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.FlakyTest" time="0.024" tests="2" errors="0" skipped="0" failures="1">
  <testcase name="passesSecondTime" classname="shop.FlakyTest" time="0.001">
    <flakyFailure type="java.lang.AssertionError">
      <stackTrace>java.lang.AssertionError
</stackTrace>
    </flakyFailure>
  </testcase>
</testsuite>

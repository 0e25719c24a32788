<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.OuterTest$Inner" tests="1" skipped="0" failures="1" errors="0" time="0.001">
  <properties/>
  <testcase name="fails()" classname="shop.OuterTest$Inner" time="0.0">
    <failure message="org.opentest4j.AssertionFailedError: " type="org.opentest4j.AssertionFailedError">org.opentest4j.AssertionFailedError
</failure>
  </testcase>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>

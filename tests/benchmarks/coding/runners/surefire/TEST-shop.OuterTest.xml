<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.OuterTest" time="0" tests="2" errors="0" skipped="0" failures="1">
  <testcase name="fails" classname="shop.OuterTest$Inner" time="0">
    <failure type="org.opentest4j.AssertionFailedError:">org.opentest4j.AssertionFailedError: 
</failure>
  </testcase>
  <testcase name="passes" classname="shop.OuterTest" time="0"/>
</testsuite>

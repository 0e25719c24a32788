<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.TeardownTest" time="0.021" tests="2" errors="1" skipped="0" failures="0">
  <testcase name="passes" classname="shop.TeardownTest" time="0"/>
  <testcase name="shop.TeardownTest" classname="shop.TeardownTest" time="0.003">
    <error type="java.lang.IllegalStateException">java.lang.IllegalStateException
</error>
  </testcase>
</testsuite>

<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.OldTest" tests="2" skipped="0" failures="1" errors="0" time="0.0">
  <properties/>
  <testcase name="halfPass[0: n=1]" classname="shop.OldTest" time="0.0"/>
  <testcase name="halfPass[1: n=2]" classname="shop.OldTest" time="0.0">
    <failure message="java.lang.AssertionError: expected:&lt;1&gt; but was:&lt;2&gt;" type="java.lang.AssertionError">java.lang.AssertionError: expected:&lt;1&gt; but was:&lt;2&gt;
</failure>
  </testcase>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>

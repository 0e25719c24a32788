<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.OldTest" time="0" tests="3" errors="0" skipped="0" failures="2">
  <testcase name="halfPass[0: n=1]" classname="shop.OldTest" time="0"/>
  <testcase name="halfPass[1: n=2]" classname="shop.OldTest" time="0">
    <failure message="expected:&lt;1&gt; but was:&lt;2&gt;" type="java.lang.AssertionError"><![CDATA[java.lang.AssertionError: expected:<1> but was:<2>
]]></failure>
    <rerunFailure message="expected:&lt;1&gt; but was:&lt;2&gt;" type="java.lang.AssertionError">
      <stackTrace><![CDATA[java.lang.AssertionError: expected:<1> but was:<2>
]]></stackTrace>
    </rerunFailure>
  </testcase>
</testsuite>

<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.CartTest" time="0.041" tests="14" errors="0" skipped="2" failures="3">
  <testcase name="passes" classname="shop.CartTest" time="0"/>
  <testcase name="allPass{int, int}[1]" classname="shop.CartTest" time="0.008"/>
  <testcase name="allPass{int, int}[2]" classname="shop.CartTest" time="0.001"/>
  <testcase name="halfPass{int, int}[1]" classname="shop.CartTest" time="0.001"/>
  <testcase name="halfPass{int, int}[2]" classname="shop.CartTest" time="0.002">
    <failure message="expected: &lt;2&gt; but was: &lt;3&gt;" type="org.opentest4j.AssertionFailedError"><![CDATA[org.opentest4j.AssertionFailedError: expected: <2> but was: <3>
]]></failure>
  </testcase>
  <testcase name="fails" classname="shop.CartTest" time="0">
    <failure type="org.opentest4j.AssertionFailedError:">org.opentest4j.AssertionFailedError: 
</failure>
  </testcase>
  <testcase name="named{int}[1]" classname="shop.CartTest" time="0"/>
  <testcase name="named{int}[2]" classname="shop.CartTest" time="0.001">
    <failure message="expected: &lt;1&gt; but was: &lt;2&gt;" type="org.opentest4j.AssertionFailedError"><![CDATA[org.opentest4j.AssertionFailedError: expected: <1> but was: <2>
]]></failure>
  </testcase>
  <testcase name="skips" classname="shop.CartTest" time="0">
    <skipped message="Assumption failed: assumption is not true" type="org.opentest4j.TestAbortedException">org.opentest4j.TestAbortedException: Assumption failed: assumption is not true
</skipped>
  </testcase>
  <testcase name="displayed" classname="shop.CartTest" time="0.001"/>
  <testcase name="disabled" classname="shop.CartTest" time="0">
    <skipped message="void shop.CartTest.disabled() is @Disabled"/>
  </testcase>
  <testcase name="repeats[1]" classname="shop.CartTest" time="0.001"/>
  <testcase name="repeats[2]" classname="shop.CartTest" time="0"/>
  <testcase name="takesInfo{TestInfo}" classname="shop.CartTest" time="0"/>
</testsuite>

<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="shop.CartTest" tests="14" skipped="2" failures="3" errors="0" time="0.097">
  <properties/>
  <testcase name="passes()" classname="shop.CartTest" time="0.009"/>
  <testcase name="[1] 1, 1" classname="shop.CartTest" time="0.014"/>
  <testcase name="[2] 2, 2" classname="shop.CartTest" time="0.001"/>
  <testcase name="[1] 1, 1" classname="shop.CartTest" time="0.001"/>
  <testcase name="[2] 2, 3" classname="shop.CartTest" time="0.018">
    <failure message="org.opentest4j.AssertionFailedError: expected: &lt;2&gt; but was: &lt;3&gt;" type="org.opentest4j.AssertionFailedError">org.opentest4j.AssertionFailedError: expected: &lt;2&gt; but was: &lt;3&gt;
</failure>
  </testcase>
  <testcase name="fails()" classname="shop.CartTest" time="0.002">
    <failure message="org.opentest4j.AssertionFailedError: " type="org.opentest4j.AssertionFailedError">org.opentest4j.AssertionFailedError
</failure>
  </testcase>
  <testcase name="named(int) [1]" classname="shop.CartTest" time="0.0"/>
  <testcase name="named(int) [2]" classname="shop.CartTest" time="0.001">
    <failure message="org.opentest4j.AssertionFailedError: expected: &lt;1&gt; but was: &lt;2&gt;" type="org.opentest4j.AssertionFailedError">org.opentest4j.AssertionFailedError: expected: &lt;1&gt; but was: &lt;2&gt;
</failure>
  </testcase>
  <testcase name="skips()" classname="shop.CartTest" time="0.001">
    <skipped message="org.opentest4j.TestAbortedException: Assumption failed: assumption is not true" type="org.opentest4j.TestAbortedException">org.opentest4j.TestAbortedException: Assumption failed: assumption is not true
</skipped>
  </testcase>
  <testcase name="has a name of its own" classname="shop.CartTest" time="0.0"/>
  <testcase name="disabled()" classname="shop.CartTest" time="0.0">
    <skipped/>
  </testcase>
  <testcase name="repetition 1 of 2" classname="shop.CartTest" time="0.0"/>
  <testcase name="repetition 2 of 2" classname="shop.CartTest" time="0.004"/>
  <testcase name="takesInfo(TestInfo)" classname="shop.CartTest" time="0.0"/>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>

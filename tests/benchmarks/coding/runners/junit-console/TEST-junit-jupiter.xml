<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="JUnit Jupiter" tests="17" skipped="2" failures="4" errors="1" time="0.145">
<testcase name="skips()" classname="shop.CartTest" time="0">
<skipped><![CDATA[org.opentest4j.TestAbortedException: Assumption failed: assumption is not true
]]></skipped>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[method:skips()]
display-name: skips()
]]></system-out>
</testcase>
<testcase name="named(int)[2]" classname="shop.CartTest" time="0">
<failure message="expected: &lt;1&gt; but was: &lt;2&gt;" type="org.opentest4j.AssertionFailedError"><![CDATA[org.opentest4j.AssertionFailedError: expected: <1> but was: <2>
]]></failure>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:named(int)]/[test-template-invocation:#2]
display-name: named(int) [2]
]]></system-out>
</testcase>
<testcase name="fails()" classname="shop.CartTest" time="0">
<failure message="" type="org.opentest4j.AssertionFailedError"><![CDATA[org.opentest4j.AssertionFailedError
]]></failure>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[method:fails()]
display-name: fails()
]]></system-out>
</testcase>
<testcase name="passes()" classname="shop.TeardownTest" time="0">
<error type="java.lang.IllegalStateException"><![CDATA[java.lang.IllegalStateException
]]></error>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.TeardownTest]/[method:passes()]
display-name: passes()
]]></system-out>
</testcase>
<testcase name="named(int)[1]" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:named(int)]/[test-template-invocation:#1]
display-name: named(int) [1]
]]></system-out>
</testcase>
<testcase name="fails()" classname="shop.OuterTest$Inner" time="0.003">
<failure message="" type="org.opentest4j.AssertionFailedError"><![CDATA[org.opentest4j.AssertionFailedError
]]></failure>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.OuterTest]/[nested-class:Inner]/[method:fails()]
display-name: fails()
]]></system-out>
</testcase>
<testcase name="passes()" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[method:passes()]
display-name: passes()
]]></system-out>
</testcase>
<testcase name="takesInfo(TestInfo)" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[method:takesInfo(org.junit.jupiter.api.TestInfo)]
display-name: takesInfo(TestInfo)
]]></system-out>
</testcase>
<testcase name="repeats()[2]" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:repeats()]/[test-template-invocation:#2]
display-name: repetition 2 of 2
]]></system-out>
</testcase>
<testcase name="repeats()[1]" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:repeats()]/[test-template-invocation:#1]
display-name: repetition 1 of 2
]]></system-out>
</testcase>
<testcase name="passes()" classname="shop.OuterTest" time="0.019">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.OuterTest]/[method:passes()]
display-name: passes()
]]></system-out>
</testcase>
<testcase name="halfPass(int, int)[1]" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:halfPass(int, int)]/[test-template-invocation:#1]
display-name: [1] 1, 1
]]></system-out>
</testcase>
<testcase name="allPass(int, int)[2]" classname="shop.CartTest" time="0.002">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:allPass(int, int)]/[test-template-invocation:#2]
display-name: [2] 2, 2
]]></system-out>
</testcase>
<testcase name="displayed()" classname="shop.CartTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[method:displayed()]
display-name: has a name of its own
]]></system-out>
</testcase>
<testcase name="halfPass(int, int)[2]" classname="shop.CartTest" time="0.001">
<failure message="expected: &lt;2&gt; but was: &lt;3&gt;" type="org.opentest4j.AssertionFailedError"><![CDATA[org.opentest4j.AssertionFailedError: expected: <2> but was: <3>
]]></failure>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:halfPass(int, int)]/[test-template-invocation:#2]
display-name: [2] 2, 3
]]></system-out>
</testcase>
<testcase name="disabled()" classname="shop.CartTest" time="0">
<skipped><![CDATA[void shop.CartTest.disabled() is @Disabled]]></skipped>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[method:disabled()]
display-name: disabled()
]]></system-out>
</testcase>
<testcase name="allPass(int, int)[1]" classname="shop.CartTest" time="0.014">
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]/[class:shop.CartTest]/[test-template:allPass(int, int)]/[test-template-invocation:#1]
display-name: [1] 1, 1
]]></system-out>
</testcase>
<system-out><![CDATA[
unique-id: [engine:junit-jupiter]
display-name: JUnit Jupiter
]]></system-out>
</testsuite>

<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="JUnit Vintage" tests="3" skipped="0" failures="2" errors="0" time="0.008">
<testcase name="halfPass[1: n=2]" classname="shop.OldTest" time="0">
<failure message="expected:&lt;1&gt; but was:&lt;2&gt;" type="java.lang.AssertionError"><![CDATA[java.lang.AssertionError: expected:<1> but was:<2>
]]></failure>
<system-out><![CDATA[
unique-id: [engine:junit-vintage]/[runner:shop.OldTest]/[test:%5B1%3A n=2%5D]/[test:halfPass%5B1%3A n=2%5D(shop.OldTest)]
display-name: halfPass[1: n=2]
]]></system-out>
</testcase>
<testcase name="passesSecondTime" classname="shop.FlakyTest" time="0">
<failure type="java.lang.AssertionError"><![CDATA[java.lang.AssertionError
]]></failure>
<system-out><![CDATA[
unique-id: [engine:junit-vintage]/[runner:shop.FlakyTest]/[test:passesSecondTime(shop.FlakyTest)]
display-name: passesSecondTime
]]></system-out>
</testcase>
<testcase name="halfPass[0: n=1]" classname="shop.OldTest" time="0">
<system-out><![CDATA[
unique-id: [engine:junit-vintage]/[runner:shop.OldTest]/[test:%5B0%3A n=1%5D]/[test:halfPass%5B0%3A n=1%5D(shop.OldTest)]
display-name: halfPass[0: n=1]
]]></system-out>
</testcase>
<system-out><![CDATA[
unique-id: [engine:junit-vintage]
display-name: JUnit Vintage
]]></system-out>
</testsuite>

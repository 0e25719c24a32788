<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="11" failures="5" errors="0" time="0.068">
  <testsuite name="undefined" errors="0" failures="5" skipped="1" time="0.051" tests="11">
    <testcase classname=" stands alone" name=" stands alone" time="0.001">
    </testcase>
    <testcase classname="Cart passes" name="Cart passes" time="0.001">
    </testcase>
    <testcase classname="Cart passes (or not)" name="Cart passes (or not)" time="0.001">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 2
Received: 1</failure>
    </testcase>
    <testcase classname="Cart fails" name="Cart fails" time="0">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 2
Received: 1</failure>
    </testcase>
    <testcase classname="Cart skips" name="Cart skips" time="0">
      <skipped/>
    </testcase>
    <testcase classname="Cart is not written" name="Cart is not written" time="0">
    </testcase>
    <testcase classname="Cart counts 1" name="Cart counts 1" time="0">
    </testcase>
    <testcase classname="Cart counts 2" name="Cart counts 2" time="0">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 1
Received: 2</failure>
    </testcase>
    <testcase classname="Cart has one name" name="Cart has one name" time="0">
    </testcase>
    <testcase classname="Cart has one name" name="Cart has one name" time="0.001">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 1
Received: 2</failure>
    </testcase>
    <testcase classname="Outer passes" name="Outer passes" time="0">
    </testcase>
    <testcase classname="Outer Inner fails" name="Outer Inner fails" time="0.001">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 2
Received: 1</failure>
    </testcase>
  </testsuite>
</testsuites>

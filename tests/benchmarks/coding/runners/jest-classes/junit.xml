<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="11" failures="5" errors="0" time="0.094">
  <testsuite name="undefined" errors="0" failures="5" skipped="1" time="0.078" tests="11">
    <testcase classname="" name="stands alone" time="0.001">
    </testcase>
    <testcase classname="Cart" name="passes" time="0">
    </testcase>
    <testcase classname="Cart" name="passes (or not)" time="0.001">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 2
Received: 1</failure>
    </testcase>
    <testcase classname="Cart" name="fails" time="0.001">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 2
Received: 1</failure>
    </testcase>
    <testcase classname="Cart" name="skips" time="0">
      <skipped/>
    </testcase>
    <testcase classname="Cart" name="is not written" time="0">
    </testcase>
    <testcase classname="Cart" name="counts 1" time="0.002">
    </testcase>
    <testcase classname="Cart" name="counts 2" time="0">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 1
Received: 2</failure>
    </testcase>
    <testcase classname="Cart" name="has one name" time="0.002">
    </testcase>
    <testcase classname="Cart" name="has one name" time="0.002">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 1
Received: 2</failure>
    </testcase>
    <testcase classname="Outer" name="passes" time="0">
    </testcase>
    <testcase classname="Outer Inner" name="fails" time="0.003">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 2
Received: 1</failure>
    </testcase>
  </testsuite>
</testsuites>

<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="9" failures="3" disabled="1" errors="0" time="0" name="AllTests">
  <testsuite name="Cart" tests="4" failures="1" disabled="1" skipped="1" errors="0" time="0">
    <testcase name="Passes" file="cart.cc" line="3" status="run" result="completed" time="0" classname="Cart" />
    <testcase name="Fails" file="cart.cc" line="4" status="run" result="completed" time="0" classname="Cart">
      <failure message="cart.cc:4&#x0A;Failed" type=""><![CDATA[cart.cc:4
Failed]]></failure>
    </testcase>
    <testcase name="Skips" file="cart.cc" line="5" status="run" result="skipped" time="0" classname="Cart">
      <skipped message="cart.cc:5&#x0A;"><![CDATA[cart.cc:5
]]></skipped>
    </testcase>
    <testcase name="DISABLED_Off" file="cart.cc" line="6" status="notrun" result="suppressed" time="0" classname="Cart" />
  </testsuite>
  <testsuite name="Size/0" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0">
    <testcase name="HalfPass" type_param="char" file="cart.cc" line="15" status="run" result="completed" time="0" classname="Size/0" />
  </testsuite>
  <testsuite name="Size/1" tests="1" failures="1" disabled="0" skipped="0" errors="0" time="0">
    <testcase name="HalfPass" type_param="int" file="cart.cc" line="15" status="run" result="completed" time="0" classname="Size/1">
      <failure message="cart.cc:15&#x0A;Expected equality of these values:&#x0A;  sizeof(TypeParam)&#x0A;    Which is: 4&#x0A;  1u&#x0A;    Which is: 1" type=""><![CDATA[cart.cc:15
Expected equality of these values:
  sizeof(TypeParam)
    Which is: 4
  1u
    Which is: 1]]></failure>
    </testcase>
  </testsuite>
  <testsuite name="Broken" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0">
    <testcase name="Passes" file="cart.cc" line="21" status="run" result="completed" time="0" classname="Broken" />
  </testsuite>
  <testsuite name="Small/Tax" tests="2" failures="1" disabled="0" skipped="0" errors="0" time="0">
    <testcase name="HalfPass/0" value_param="1" file="cart.cc" line="9" status="run" result="completed" time="0" classname="Small/Tax" />
    <testcase name="HalfPass/1" value_param="2" file="cart.cc" line="9" status="run" result="completed" time="0" classname="Small/Tax">
      <failure message="cart.cc:9&#x0A;Expected equality of these values:&#x0A;  GetParam()&#x0A;    Which is: 2&#x0A;  1" type=""><![CDATA[cart.cc:9
Expected equality of these values:
  GetParam()
    Which is: 2
  1]]></failure>
    </testcase>
  </testsuite>
</testsuites>

<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="1" failures="1" errors="0" time="0.199">
  <testsuite name="sums" errors="0" failures="1" skipped="0" timestamp="2026-12-28T08:05:21" time="0.147" tests="1">
    <testcase classname="sums adds" name="sums adds" time="0.001">
      <failure>Error: no database
    at Object.&lt;anonymous&gt; (/project/setup.test.js:2:27)
    at Promise.finally.completed (/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusHook (/node_modules/jest-circus/build/jestAdapterInit.js:1136:40)
    at _runTestsForDescribeBlockOnce (/node_modules/jest-circus/build/jestAdapterInit.js:941:7)
    at _runTestsForDescribeBlock (/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at _runTestsForDescribeBlockOnce (/node_modules/jest-circus/build/jestAdapterInit.js:1003:11)
    at _runTestsForDescribeBlock (/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
  </testsuite>
</testsuites>
<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="2" failures="1" errors="0" time="0.134">
  <testsuite name="sums" errors="0" failures="1" skipped="0" timestamp="2026-12-28T08:05:20" time="0.099" tests="2">
    <testcase classname="sums adds" name="sums adds" time="0.002">
    </testcase>
    <testcase classname="sums divides" name="sums divides" time="0.001">
      <failure>Error: 1 / 2 is not 1
    at Object.&lt;anonymous&gt; (/project/fail.test.js:3:31)
    at Promise.finally.completed (/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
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
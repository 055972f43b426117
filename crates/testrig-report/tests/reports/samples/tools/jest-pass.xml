<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="1" failures="0" errors="0" time="0.133">
  <testsuite name="sums" errors="0" failures="0" skipped="0" timestamp="2026-12-28T08:05:18" time="0.089" tests="1">
    <testcase classname="sums adds" name="sums adds" time="0.002">
    </testcase>
  </testsuite>
</testsuites>
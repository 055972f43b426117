<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="suite.yaml" tests="9" failures="2" errors="2" time="95.000">
  <testsuite name="testrig" tests="6" failures="1" errors="2" time="95.000" skipped="1" timestamp="2023-11-14T22:13:20">
    <properties>
      <property name="testrig.runId" value="r1"/>
      <property name="testrig.backend" value="local"/>
      <property name="testrig.conclusion" value="failed"/>
      <property name="testrig.leftover" value="cluster"/>
    </properties>
    <testcase name="lint" classname="testrig" time="4.000">
    </testcase>
    <testcase name="dns" classname="testrig" time="8.000">
      <flakyFailure message="no such host" type="failed">
        <stackTrace>no such host</stackTrace>
        <system-out>first try
</system-out>
      </flakyFailure>
      <system-out>second try
</system-out>
    </testcase>
    <testcase name="load" classname="testrig" time="8.000">
      <error message="Exceeded timeout of 8s" type="other">Exceeded timeout of 8s
Logs: testrig logs r1 load</error>
      <system-out>[stdout and stderr are merged]
[The log has a gap]
[earlier lines cut: 4000]
900 requests
950 requests
</system-out>
    </testcase>
    <testcase name="api" classname="testrig" time="33.000">
      <failure message="1 case failed" type="failed">1 case failed
Logs: testrig logs r1 api</failure>
      <system-out>collected 3 items
1 failed, 1 passed
</system-out>
      <system-err>debug: connection reset
</system-err>
    </testcase>
    <testcase name="upgrade" classname="testrig" time="0.000">
      <skipped message="api did not pass">api did not pass</skipped>
    </testcase>
    <testcase name="destroy cluster" classname="testrig" time="9.000">
      <error message="the API is busy" type="other">the API is busy
Logs: testrig logs r1 cluster --action destroy</error>
    </testcase>
  </testsuite>
  <testsuite name="api" tests="3" failures="1" errors="0" time="33.000" skipped="1" timestamp="2023-11-14T22:13:20">
    <testcase name="lists" classname="api.api" time="0.012">
    </testcase>
    <testcase name="creates" classname="api.api" time="0.012">
      <failure message="assert 503 == 200" type="failed">assert 503 == 200
at test_api.py:7</failure>
    </testcase>
    <testcase name="exports" classname="api.api" time="0.012">
      <skipped message=""/>
    </testcase>
  </testsuite>
</testsuites>

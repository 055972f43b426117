<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="2" failures="1" errors="0" time="0.269456">
	<testsuite tests="2" failures="1" time="0.003000" name="sums/fail" timestamp="2026-12-28T08:05:20Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="sums/fail" name="TestDivides" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestDivides&#xA;    sums_test.go:5: 1 / 2 is not 1&#xA;--- FAIL: TestDivides (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="sums/fail" name="TestAdds" time="0.000000"></testcase>
	</testsuite>
</testsuites>
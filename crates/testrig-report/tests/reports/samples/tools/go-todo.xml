<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="2" failures="0" errors="0" time="0.242209">
	<testsuite tests="2" failures="0" time="0.002000" name="sums/todo" timestamp="2026-12-28T08:05:23Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="sums/todo" name="TestDivides" time="0.000000">
			<skipped message="=== RUN   TestDivides&#xA;    sums_test.go:5: to do&#xA;--- SKIP: TestDivides (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="sums/todo" name="TestAdds" time="0.000000"></testcase>
	</testsuite>
</testsuites>
<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="2" failures="1" errors="0" time="1.317239">
	<testsuite tests="2" failures="1" time="1.024000" name="sums/interrupt" timestamp="2026-12-28T08:05:28Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="sums/interrupt" name="TestHangs" time="-0.000000">
			<failure message="Failed" type="">=== RUN   TestHangs&#xA;</failure>
		</testcase>
		<testcase classname="sums/interrupt" name="TestAdds" time="0.000000"></testcase>
	</testsuite>
</testsuites>
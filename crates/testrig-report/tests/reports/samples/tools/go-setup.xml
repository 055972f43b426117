<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="0" failures="1" errors="0" time="0.377838">
	<testsuite tests="0" failures="0" time="0.004000" name="sums/setup" timestamp="2026-12-28T08:05:22Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="" name="TestMain" time="0.000000">
			<failure message="Failed" type="">no database&#xA;FAIL&#x9;sums/setup&#x9;0.003s&#xA;</failure>
		</testcase>
	</testsuite>
</testsuites>
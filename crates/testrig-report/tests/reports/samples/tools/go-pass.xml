<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="1" failures="0" errors="0" time="0.518105">
	<testsuite tests="1" failures="0" time="0.003000" name="sums/pass" timestamp="2026-12-28T08:05:18Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="sums/pass" name="TestAdds" time="0.000000"></testcase>
	</testsuite>
</testsuites>
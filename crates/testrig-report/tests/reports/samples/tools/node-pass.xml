<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testsuite name="sums" time="0.002720" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="host">
		<testcase name="adds" time="0.000984" classname="test"/>
	</testsuite>
	<!-- tests 1 -->
	<!-- suites 1 -->
	<!-- pass 1 -->
	<!-- fail 0 -->
	<!-- cancelled 0 -->
	<!-- skipped 0 -->
	<!-- todo 0 -->
	<!-- duration_ms 155.78646 -->
</testsuites>

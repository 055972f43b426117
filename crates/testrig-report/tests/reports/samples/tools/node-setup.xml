<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testsuite name="sums" time="0.002485" disabled="0" errors="0" tests="1" failures="1" skipped="0" hostname="host">
		<testcase name="adds" time="0.000000" classname="test" failure="test did not finish before its parent and was cancelled">
			<failure type="cancelledByParent" message="test did not finish before its parent and was cancelled">
[Error [ERR_TEST_FAILURE]: test did not finish before its parent and was cancelled] { code: 'ERR_TEST_FAILURE', failureType: 'cancelledByParent', cause: 'test did not finish before its parent and was cancelled' }
			</failure>
		</testcase>
	</testsuite>
	<!-- tests 1 -->
	<!-- suites 1 -->
	<!-- pass 0 -->
	<!-- fail 0 -->
	<!-- cancelled 1 -->
	<!-- skipped 0 -->
	<!-- todo 0 -->
	<!-- duration_ms 204.737059 -->
</testsuites>

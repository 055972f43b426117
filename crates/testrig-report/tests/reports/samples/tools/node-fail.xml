<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testsuite name="sums" time="0.003663" disabled="0" errors="0" tests="2" failures="1" skipped="0" hostname="host">
		<testcase name="adds" time="0.001350" classname="test"/>
		<testcase name="divides" time="0.000397" classname="test" failure="1 / 2 is not 1">
			<failure type="testCodeFailure" message="1 / 2 is not 1">
Error [ERR_TEST_FAILURE]: 1 / 2 is not 1
    at async Promise.all (index 0) {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: Error: 1 / 2 is not 1
      at TestContext.&lt;anonymous> (/project/node-fail.js:4:31)
      at Test.runInAsyncScope (node:async_hooks:206:9)
      at Test.run (node:internal/test_runner/test:796:25)
      at Suite.processPendingSubtests (node:internal/test_runner/test:526:18)
      at Test.postRun (node:internal/test_runner/test:889:19)
      at Test.run (node:internal/test_runner/test:835:12)
      at async Promise.all (index 0)
      at async Suite.run (node:internal/test_runner/test:1135:7)
      at async Test.processPendingSubtests (node:internal/test_runner/test:526:7)
}
			</failure>
		</testcase>
	</testsuite>
	<!-- tests 2 -->
	<!-- suites 1 -->
	<!-- pass 1 -->
	<!-- fail 1 -->
	<!-- cancelled 0 -->
	<!-- skipped 0 -->
	<!-- todo 0 -->
	<!-- duration_ms 145.977127 -->
</testsuites>

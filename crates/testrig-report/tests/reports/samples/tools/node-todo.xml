<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testsuite name="sums" time="0.003713" disabled="0" errors="0" tests="2" failures="1" skipped="1" hostname="host">
		<testcase name="adds" time="0.001392" classname="test"/>
		<testcase name="divides" time="0.000437" classname="test" failure="later">
			<skipped type="todo" message="true"/>
			<failure type="testCodeFailure" message="later">
Error [ERR_TEST_FAILURE]: later
    at async Promise.all (index 0) {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: Error: later
      at TestContext.&lt;anonymous> (/project/node-todo.js:4:71)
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
	<!-- fail 0 -->
	<!-- cancelled 0 -->
	<!-- skipped 0 -->
	<!-- todo 1 -->
	<!-- duration_ms 161.352116 -->
</testsuites>

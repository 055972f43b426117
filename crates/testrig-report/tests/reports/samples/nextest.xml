<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="4" skipped="0" failures="2" errors="0" uuid="4d7b13c0-6368-4f44-a77c-e9c720751fd8" timestamp="2026-12-25T12:55:38.425+00:00" time="0.027">
    <testsuite name="sample" tests="4" skipped="0" errors="0" failures="2">
        <testcase name="aborts" classname="sample" timestamp="2026-12-25T12:55:38.426+00:00" time="0.007">
            <failure message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)</failure>
            <rerunFailure timestamp="2026-12-25T12:55:38.434+00:00" time="0.005" message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)
                <system-out>
running 1 test
</system-out>
                <system-err></system-err>
            </rerunFailure>
            <system-out>
running 1 test
</system-out>
            <system-err></system-err>
        </testcase>
        <testcase name="fails" classname="sample" timestamp="2026-12-25T12:55:38.426+00:00" time="0.005">
            <failure message="thread &apos;fails&apos; (28075) panicked at src/lib.rs:2:22" type="test failure with exit code 101">thread &apos;fails&apos; (28075) panicked at src/lib.rs:2:22:
assertion `left == right` failed: sums &lt;&amp;&gt; differ
  left: 2
 right: 3
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <rerunFailure timestamp="2026-12-25T12:55:38.434+00:00" time="0.007" message="thread &apos;fails&apos; (28081) panicked at src/lib.rs:2:22" type="test failure with exit code 101">thread &apos;fails&apos; (28081) panicked at src/lib.rs:2:22:
assertion `left == right` failed: sums &lt;&amp;&gt; differ
  left: 2
 right: 3
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test fails ... FAILED

failures:

failures:
    fails

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 3 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;fails&apos; (28081) panicked at src/lib.rs:2:22:
assertion `left == right` failed: sums &lt;&amp;&gt; differ
  left: 2
 right: 3
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </rerunFailure>
            <system-out>
running 1 test
test fails ... FAILED

failures:

failures:
    fails

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 3 filtered out; finished in 0.00s

</system-out>
            <system-err>
thread &apos;fails&apos; (28075) panicked at src/lib.rs:2:22:
assertion `left == right` failed: sums &lt;&amp;&gt; differ
  left: 2
 right: 3
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
        <testcase name="passes" classname="sample" timestamp="2026-12-25T12:55:38.442+00:00" time="0.007"/>
        <testcase name="flaky" classname="sample" timestamp="2026-12-25T12:55:38.446+00:00" time="0.006">
            <flakyFailure timestamp="2026-12-25T12:55:38.439+00:00" time="0.005" message="thread &apos;flaky&apos; (28083) panicked at src/lib.rs:3:22" type="test failure with exit code 101">thread &apos;flaky&apos; (28083) panicked at src/lib.rs:3:22:
assertion `left == right` failed
  left: &quot;1&quot;
 right: &quot;2&quot;
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test flaky ... FAILED

failures:

failures:
    flaky

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 3 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;flaky&apos; (28083) panicked at src/lib.rs:3:22:
assertion `left == right` failed
  left: &quot;1&quot;
 right: &quot;2&quot;
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </flakyFailure>
        </testcase>
    </testsuite>
</testsuites>

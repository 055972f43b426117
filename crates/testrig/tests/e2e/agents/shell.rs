//! `testrig config` and `testrig output`.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, on_each_executor};

const SUITE: &str = r#"
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: maker}
spec:
  agent:
    configuration: {db: {hosts: [a, "two\nlines \"$(quoted)\" = \\"], port: 5432}}
    create: |
      echo mixed=1 >> "$TESTRIG_OUTPUTS"
      testrig output text "$(testrig config db.hosts.1)"
      testrig output --json db "$(testrig config db)"
      testrig output --sensitive password "hunter$((1 + 1))"
    destroy: test "$PORT" = "$(testrig config db.port)"
    env: {PORT: "${self.db.port}"}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: reads}
spec:
  agent:
    configuration: {mixed: "${maker.mixed}", text: "${maker.text}", password: "${maker.password}"}
    script: |
      for key in mixed text password; do testrig config $key; done
      test "$(testrig config password)" = "hunter$((1 + 1))"
"#;

on_each_executor!(values_pass_between_steps_as_they_are);
fn values_pass_between_steps_as_they_are(backend: Backend) {
    let rig = Rig::on(backend);
    let report = rig.run(SUITE).finish().assert_code(0).ctrf();
    assert_eq!(report.stdout("reads")[..3], ["1", "two", r#"lines "$(quoted)" = \"#]);
    assert!(!report.json.to_string().contains("hunter2"));
}

#[test]
fn a_value_is_never_taken_for_a_flag() {
    let mut rig = Rig::local();
    rig.set_env("TESTRIG_OUTPUTS", rig.path("outputs"));
    let outputs = || serde_json::from_str::<Value>(&rig.read("outputs")).unwrap();
    for value in ["--help", "--json", "-n", "--", "-", "", "{\"a\": 1}"] {
        rig.testrig(["output", "key", value]).finish().assert_code(0);
        assert_eq!(outputs(), json!({"key": value}));
    }
    rig.write("large", "x".repeat(200_000));
    rig.testrig(["output", "--from-file", "large", "key"]).finish().assert_code(0);
    assert_eq!(outputs()["key"].as_str().unwrap().len(), 200_000);
}

#[test]
fn a_mistake_fails_the_step_and_is_never_a_skip() {
    let mut rig = Rig::local();
    rig.testrig(["config", "a"])
        .finish()
        .assert_code(1)
        .assert_stderr_has("TESTRIG_CONFIG is not set");
    rig.set_env("TESTRIG_CONFIG", rig.write("config", r#"{"db": {"host": "h", "user": null}}"#));
    rig.set_env("TESTRIG_OUTPUTS", rig.path("outputs"));
    rig.testrig(["config", "db.hots"]).finish().assert_code(1).assert_stderr_has("host, user");
    for absent in ["db.port", "db.user"] {
        assert_eq!(rig.testrig(["config", absent, "--default", "7"]).finish().stdout, "7\n");
    }
    rig.testrig(["output", "--json", "a", "{"])
        .finish()
        .assert_code(1)
        .assert_stderr_has("not JSON");
    rig.testrig(["output", "a"]).finish().assert_code(1).assert_stderr_has("KEY and VALUE");
    assert!(!rig.path("outputs").exists());
}

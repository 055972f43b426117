//! A state folder that cannot be written stops new work, and nothing else.

use std::process::Output;

use serde_json::json;
use testrig_testkit::Rig;

use super::{World, script};

/// Runs a suite whose state folder is a small file system that only this run sees.
fn run_on_small_disk(rig: &Rig, suite: &str) -> Output {
    rig.write("suite.yaml", suite);
    let script = r#"mkdir "$TESTRIG_STATE_DIR"; mount -t tmpfs -o size=1m tmpfs "$TESTRIG_STATE_DIR"
        exec testrig run suite.yaml --ctrf report.json"#;
    let mut command = rig.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", script]).output().unwrap()
}

fn breaking_the_disk_stops_creates_but_not_teardown(sabotage: &str, cause: &str) {
    let rig = Rig::local();
    let world = World::of(&rig);
    let needs_outputs = r#"test "$THING" = "$TESTRIG_ID"; echo goodbye"#;
    let suite = [
        world.resource("early", json!({"agent": {"destroy": needs_outputs, "env": {"THING": "${self.thing}"}}})),
        world.resource("late", json!({})),
        world.test("breaks", json!({"resources": ["early"], "agent": {"script": sabotage}})),
        world.test("after", json!({"resources": ["early", "late"], "dependsOn": ["breaks"], "agent": {"script": "true"}})),
    ];
    let output = run_on_small_disk(&rig, &suite.concat());
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(3) && stderr.contains(cause), "{stderr}");
    assert_eq!(world.log(), ["create early", "destroy early"], "{stderr}");
    assert!(rig.path("report.json").exists());
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn a_full_disk() {
    let fill = r#"cat /dev/zero > "$TESTRIG_STATE_DIR/filler" 2> /dev/null || true"#;
    breaking_the_disk_stops_creates_but_not_teardown(fill, "No space left on device");
}

#[test]
#[ignore = "needs node"]
fn a_folder_that_turns_read_only() {
    let seal = r#"run=$TESTRIG_STATE_DIR/runs/$TESTRIG_RUN_ID
        mount --bind "$run" "$run"; mount -o remount,bind,ro "$run""#;
    breaking_the_disk_stops_creates_but_not_teardown(seal, "Read-only file system");
}

#[test]
fn a_state_folder_that_cannot_be_made_starts_nothing() {
    let rig = Rig::local();
    rig.write("file", "");
    let run = rig.run(&script("t", "touch started")).args(["--state-dir", "file/state"]).finish();
    run.assert_code(3).assert_stderr_has("cannot record the run").assert_stderr_has("--state-dir");
    assert!(!rig.path("started").exists());
}

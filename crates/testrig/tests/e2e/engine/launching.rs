//! `shell`, `workingDir`, `path` and `stopSignal`, and variables that a program cannot be given.

use serde_json::json;
use testrig_testkit::{Backend, Image, Rig, on_each_executor};

use super::{World, needing, resource, script, test};

/// Its child writes a report on INT, as pytest does, and nothing on TERM.
const HANGS: &str =
    r#"sh -c 'trap "echo interrupted; exit 1" INT; while :; do sleep 0.1; done'; true"#;

fn suite(rig: &Rig, image: Option<&str>) -> String {
    rig.write_executable("tools/greet", "#!/bin/sh\necho \"hello from ${PWD##*/}\"\n");
    rig.write("sub/dir/marker", "");
    let placed = json!({"files": ["tools", "sub"], "path": ["tools"], "workingDir": "sub/dir"});
    let agents = [
        ("placed", json!({"script": "test -f marker; greet; testrig output a b"}), &placed),
        ("as-command", json!({"command": ["greet"]}), &placed),
        ("nowhere", json!({"script": "true", "workingDir": "missing"}), &json!({})),
        ("awk", json!({"shell": ["awk", "-f"], "script": "BEGIN { print 6 * 7 }"}), &json!({})),
        ("hangs", json!({"script": HANGS, "stopSignal": "SIGINT", "timeout": "2s"}), &json!({})),
        ("mistaken", json!({"script": "true", "env": {"PATH": "./venv/bin:$PATH"}}), &json!({})),
    ];
    let manifests = agents.map(|(name, mut agent, more)| {
        agent.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        agent["image"] = json!(image);
        test(name, json!({"agent": agent}))
    });
    manifests.concat()
}

fn check(rig: &Rig, image: Option<&str>) {
    let run = rig.run(&suite(rig, image)).finish();
    let report = run.assert_code(1).ctrf();
    assert_eq!(report.stdout("placed"), ["hello from dir"]);
    assert_eq!(report.stdout("as-command"), ["hello from dir"]);
    assert_eq!((report.stdout("awk"), report.stdout("hangs")), (vec!["42"], vec!["interrupted"]));
    report.assert_entry("placed", "passed", "").assert_entry("hangs", "other", "Exceeded timeout");
    report.assert_entry("nowhere", "failed", "Cannot enter its workingDir, missing");
    assert!(
        report.message("mistaken").contains("use `agent.path`"),
        "{}",
        report.message("mistaken")
    );
    rig.assert_nothing_left();
}

on_each_executor!(a_step_starts_and_stops_as_its_manifest_says);
fn a_step_starts_and_stops_as_its_manifest_says(backend: Backend) {
    check(&Rig::on(backend), None);
}

#[test]
#[ignore = "needs podman"]
fn so_does_one_in_a_local_container() {
    let rig = Rig::local();
    check(&rig, Some(&rig.load(Image::busybox())));
}

#[test]
fn bash_fails_a_pipe_and_a_first_line_is_warned_of() {
    let piped = "#!/bin/bash\nfalse | tee /dev/null";
    let suite = script("default", piped)
        + &test("bash", json!({"agent": {"shell": "bash", "script": piped}}));
    let rig = Rig::local();
    let run = rig.run(&suite).finish();
    run.assert_code(1).ctrf().assert_statuses(&[("default", "passed"), ("bash", "failed")]);
    assert_eq!(run.stderr.matches("the `#!` line is ignored").count(), 1, "{}", run.stderr);
}

#[test]
fn an_output_too_long_for_a_variable_fails_a_test_but_not_a_destroy() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let agent = json!({
        "create": r#"echo "big=$(head -c 200000 /dev/zero | tr '\0' x)" >> "$TESTRIG_OUTPUTS""#,
        "destroy": r#"test -z "${BIG+set}$1"; test "$(wc -c < "$TESTRIG_OUTPUTS")" -gt 200000"#,
        "env": {"BIG": "${self.big}"},
        "args": ["${self.big}"],
    });
    let user = test("t", json!({"agent": {"script": "true", "env": {"BIG": "${r.big}"}}}));
    let run = rig.run(&(world.resource("r", json!({"agent": agent})) + &user)).finish();
    run.assert_code(3).ctrf().assert_entry("t", "other", "The variable BIG has 200004 bytes");
    run.assert_stderr_has("left out; read the outputs from TESTRIG_OUTPUTS");
    assert_eq!(world.things(), [""; 0]);
}

#[test]
fn a_destroy_whose_working_folder_is_gone_starts_in_an_empty_one() {
    let rig = Rig::local();
    rig.write("infra/marker", "");
    let agent =
        json!({"workingDir": "infra", "create": "rm -r \"$PWD\"", "destroy": "test -z \"$(ls)\""});
    rig.run(&(resource("r", json!({"agent": agent})) + &needing("t", "r"))).finish().assert_code(0);
}

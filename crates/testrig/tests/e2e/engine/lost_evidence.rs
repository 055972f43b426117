//! Evidence that a step destroys is named, and what a create leaves running is heard.

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_executor};

use super::{World, resource, script, test};

#[test]
fn a_test_that_removes_the_state_folder_costs_no_debt() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let agent = json!({"create": "echo made", "destroy": r#"test "$OWN" = "$TESTRIG_ID""#, "env": {"OWN": "${self.thing}"}});
    let suite = [
        world.resource("kept", json!({"destructionPolicy": "onDeletion", "agent": agent})),
        world.resource("brief", json!({"agent": agent})),
        test(
            "cleans",
            json!({"resources": ["kept", "brief"], "agent": {"script": r#"rm -r "$TESTRIG_STATE_DIR""#}}),
        ),
    ];
    let run = rig.run(&suite.concat()).finish();
    run.assert_code(3)
        .assert_stderr_has("debts are saved again")
        .assert_stderr_has("kept/create-1");
    run.ctrf().assert_entry("cleans", "other", "folder was removed");
    assert_eq!(world.things(), ["kept"]);
    assert_eq!(rig.testrig(["status", "latest", "--json"]).finish().json()["exitCode"], 3);
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
}

#[test]
fn stored_evidence_that_is_removed_is_named() {
    let rig = Rig::local();
    let steps = r#""$TESTRIG_STATE_DIR/runs/$TESTRIG_RUN_ID/steps""#;
    let removes =
        json!({"dependsOn": ["first"], "agent": {"script": format!("rm -r {steps}/first")}});
    let run = rig.run(&(script("first", "echo proof") + &test("second", removes))).finish();
    run.assert_code(3).assert_stderr_has("the evidence of first/test-1 was removed");
    assert_eq!(rig.testrig(["status", "latest", "--json"]).finish().json()["exitCode"], 3);

    let own =
        format!("echo proof; until rm {steps}/own/test-1/stdout; do sleep 0.1; done 2> /dev/null");
    let run = rig.run(&script("own", &own)).finish();
    run.assert_code(3).ctrf().assert_entry("own", "other", "was removed while the step ran");
}

on_each_executor!(a_step_that_removes_its_folder_or_links_its_results_does_not_pass);
fn a_step_that_removes_its_folder_or_links_its_results_does_not_pass(backend: Backend) {
    let suite = [
        script("links", r#"rmdir "$TESTRIG_RESULTS"; ln -s /etc "$TESTRIG_RESULTS""#),
        script("removes", r#"rm -rf "${TESTRIG_RESULTS%/*}"/*"#),
        script("empties", r#"rm -r "$TESTRIG_RESULTS"; mkdir "$TESTRIG_RESULTS""#),
    ];
    let rig = Rig::on(backend);
    let report = rig.run(&suite.concat()).finish().assert_code(3).ctrf();
    report.assert_entry("links", "other", "TESTRIG_RESULTS was replaced by a link");
    report
        .assert_entry("removes", "other", "folder was removed")
        .assert_entry("empties", "passed", "");
}

#[test]
fn a_limit_on_the_size_of_files_is_a_failed_write_and_not_the_end_of_testrig() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let chatty = json!({"resources": ["r"], "agent": {"script": "head -c 3000000 /dev/zero"}});
    rig.write("suite.yaml", world.resource("r", json!({})) + &test("t", chatty));
    let limited = "ulimit -f 1000; exec testrig run suite.yaml";
    let output = rig.command("sh").args(["-c", limited]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(3) && stderr.contains("File too large"), "{stderr}");
    assert_eq!(world.things(), [""; 0]);
}

#[test]
fn what_a_server_in_the_background_prints_later_is_in_its_creates_log() {
    let rig = Rig::local();
    let create = "echo starting; (until test -f asked; do sleep 0.05; done; echo Traceback >&2; touch died) &";
    let suite = [
        resource("server", json!({"agent": {"create": create, "destroy": "true"}})),
        test(
            "t",
            json!({"resources": ["server"], "agent": {"script": "touch asked; until test -f died; do sleep 0.05; done"}}),
        ),
    ];
    rig.run(&suite.concat()).finish().assert_code(0);
    assert_eq!(rig.testrig(["logs", "latest", "server"]).finish().stdout, "starting\nTraceback\n");
    rig.assert_nothing_left();
}

//! `artifactsFrom`.

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use testrig_testkit::{Backend, Image, Rig, on_every_backend};

use crate::engine::{World, resource, script, test};

const BUILD: &str = r#"cd "$TESTRIG_RESULTS"; touch "attempt-$TESTRIG_ATTEMPT"; mkdir bin
    printf '#!/bin/sh\necho built' > bin/app; chmod +x bin/app; test "$TESTRIG_ATTEMPT" = 2"#;
const USE: &str = r#"set -e; cd "$TESTRIG_INPUTS"
    test "$(build/bin/app) $(cat db/seed)" = "built rows"; test ! -x db/seed
    test -e build/attempt-2; test ! -e build/attempt-1; test -d quiet
    echo spoiled > db/seed; rm build/bin/app"#;

on_every_backend!(a_step_gets_copies_of_earlier_artifacts, local: "needs podman");
fn a_step_gets_copies_of_earlier_artifacts(backend: Backend) {
    let rig = Rig::on(backend);
    let image = rig.load(Image::busybox().entrypoint(&["sh", "-c"]).user("1234"));
    let sources = json!(["build", "db", "quiet"]);
    let create = r#"test -d "$TESTRIG_INPUTS/quiet"; echo rows > "$TESTRIG_RESULTS/seed""#;
    let suite = [
        test("build", json!({"retries": 1, "agent": {"script": BUILD}})),
        resource(
            "db",
            json!({"artifactsFrom": ["quiet"], "agent": {"create": create, "destroy": "true"}}),
        ),
        script("quiet", r#"test -z "$TESTRIG_INPUTS""#),
        test("first", json!({"artifactsFrom": sources, "agent": {"script": USE}})),
        test(
            "second",
            json!({"artifactsFrom": sources, "dependsOn": ["first"], "agent": {"image": image, "args": [USE]}}),
        ),
    ];
    rig.run(&suite.concat()).args(["--only", "second"]).finish().assert_code(0);
    rig.testrig(["results", "latest", "--output", "out"]).finish().assert_code(0);
    assert_eq!(rig.read("out/db/seed"), "rows\n");
    assert_eq!(rig.command(rig.path("out/build/bin/app")).output().unwrap().stdout, b"built\n");
    rig.assert_nothing_left();
}

#[test]
fn a_step_does_not_start_on_artifacts_that_were_lost_or_cut_and_a_rerun_builds_again() {
    for loss in [r#"rm "$1/results/app""#, r#": > "$1/results/app""#, r#"rm -r "$1""#] {
        let rig = Rig::local();
        let world = World::of(&rig);
        let spoil = format!(
            r#"set -- "$TESTRIG_STATE_DIR/runs/$TESTRIG_RUN_ID/steps/build/test-1"; {loss}"#
        );
        let uses = r#"touch "$WORLD/started"; test -s "$TESTRIG_INPUTS/build/app""#;
        let suite = [
            script("build", r#"echo program > "$TESTRIG_RESULTS/app""#),
            test("spoils", json!({"dependsOn": ["build"], "agent": {"script": spoil}})),
            world.test("uses", json!({"artifactsFrom": ["build"], "dependsOn": ["spoils"], "agent": {"script": uses}})),
        ];
        let report = rig.run(&suite.concat()).finish().assert_code(3).ctrf();
        report.assert_entry("uses", "other", "The artifacts of build were lost or cut");
        assert!(!world.has("started"));
        let rerun = rig.testrig(["rerun", "latest"]).with_ctrf().finish();
        rerun.assert_code(0).ctrf().assert_statuses(&[("build", "passed"), ("uses", "passed")]);
        assert_eq!(fs::read_dir(rig.temp_dir()).unwrap().count(), 0);
    }
}

/// The deletion cancels the step at once, and so also the sending that it would otherwise repeat.
#[test]
#[ignore = "needs cluster"]
fn a_step_with_inputs_is_collected_after_its_driver_was_killed() {
    let rig = Rig::on(Backend::Kubernetes);
    let last_words =
        r#"trap 'ls "$TESTRIG_INPUTS/source"; exit' TERM; echo running; sleep 1000 & wait"#;
    let suite = script("source", r#"touch "$TESTRIG_RESULTS/built""#)
        + &test("takes", json!({"artifactsFrom": ["source"], "agent": {"script": last_words}}));
    let mut run = rig.run(&suite).spawn();
    let log = || rig.testrig(["logs", "latest", "takes"]).finish().stdout;
    run.wait_until("the step to run", |_| log() == "running\n");
    run.signal(Signal::KILL);
    run.finish();
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_eq!(log(), "running\nbuilt\n");
    rig.assert_nothing_left();
}

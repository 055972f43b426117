//! Whatever a create may have made is destroyed, or listed.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_driver, on_every_backend, wait_until};

use super::{World, needing, resource};

const HANGS: &str = r#"echo "so far"; touch "$WORLD/hanging-$TESTRIG_NAME"; sleep 600"#;

on_every_backend!(a_create_that_fails_or_times_out_is_destroyed, cluster: "needs node");
fn a_create_that_fails_or_times_out_is_destroyed(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let from_partial_outputs = |create: &str, timeout| {
        let destroy = r#"test "$THING" = "$TESTRIG_ID"; test -z "$UNWRITTEN""#;
        let env = json!({"THING": "${self.thing}", "UNWRITTEN": "${self.later}"});
        json!({"agent": {"create": create, "destroy": destroy, "env": env, "timeout": timeout}})
    };
    // Locally, a missing secret starts no run at all.
    let (field, value, cause) = match backend {
        Backend::Local => ("env", "x".repeat(200_000), "too many to start a program with"),
        _ => ("secrets", "absent".into(), "Secret absent not found"),
    };
    let unstartable = json!({"create": "true", "destroy": "true", field: {"a": value}});
    let suite = [
        world
            .resource("skips", from_partial_outputs(r#"echo no > "$TESTRIG_MESSAGE"; exit 2"#, 60)),
        world.resource("hangs", from_partial_outputs("sleep 600", 3)),
        resource("unstartable", json!({"agent": unstartable})),
        needing("a", "skips"),
        needing("b", "hangs"),
        needing("c", "unstartable"),
    ];
    let report = rig.run(&suite.concat()).finish().assert_code(3).ctrf();
    report.assert_entry("create skips", "other", "no").assert_entry("a", "other", "skips");
    report.assert_entry("create hangs", "other", "Exceeded timeout of 3s");
    report.assert_entry("create unstartable", "other", cause);
    assert_eq!((report.entries().len(), world.things()), (6, vec![]), "{:?}", report.statuses());
    rig.assert_nothing_left();
}

on_every_backend!(a_destroy_that_keeps_failing_is_listed_and_can_be_retried, cluster: "needs node");
fn a_destroy_that_keeps_failing_is_listed_and_can_be_retried(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let until_mended = r#"echo try >> "$WORLD/log"; test -e "$WORLD/mended""#;
    let suite = [
        world.resource("base", json!({})),
        world.resource("stuck", json!({"dependsOn": ["base"], "agent": {"destroy": until_mended}})),
        needing("t", "stuck"),
    ];
    let run = rig.run(&suite.concat()).finish();
    let report = run.assert_code(3).ctrf();
    report.assert_statuses(&[("t", "passed"), ("destroy stuck", "other")]);
    let last_lines = Vec::from_iter(run.stderr.lines().rev().take(5)).join("\n");
    for expected in ["stuck", "base", "testrig delete"] {
        assert!(last_lines.contains(expected), "{run}");
    }
    assert_eq!(world.log()[2..5], ["try"; 3]);
    assert_eq!(world.things(), ["base", "stuck"]);

    world.put("mended");
    rig.testrig(["delete", report.run_id()]).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
    rig.assert_nothing_left();
}

#[test]
fn a_typo_in_self_cannot_hide_a_leak_and_abandon_gives_up_on_it() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = [
        world.resource("base", json!({})),
        world.resource(
            "typo",
            json!({"dependsOn": ["base"], "agent": {"env": {"X": "${self.thnig}"}}}),
        ),
        needing("t", "typo"),
    ];
    let run = rig.run(&suite.concat()).finish();
    run.assert_code(3).ctrf().assert_entry("destroy typo", "other", "self has: thing");
    rig.testrig(["delete", "latest", "--abandon"])
        .finish()
        .assert_code(2)
        .assert_stderr_has("--yes");
    let abandoned = rig.testrig(["delete", "latest", "--abandon", "--yes"]).finish();
    abandoned.assert_code(0).assert_stderr_has("Still exists: typo");
    assert_eq!(world.things(), ["typo"]);
}

fn hanging_suite(world: &World) -> String {
    [
        world.resource("made", json!({})),
        world.resource("making", json!({"agent": {"create": HANGS}})),
        world.test("running", json!({"resources": ["made"], "agent": {"script": HANGS}})),
        needing("waiting", "making"),
    ]
    .concat()
}

fn until_hanging(world: &World) {
    wait_until("the steps to hang", || world.has("hanging-running") && world.has("hanging-making"));
}

on_every_backend!(an_interrupt_stops_collects_tears_down_and_reports, cluster: "needs node");
fn an_interrupt_stops_collects_tears_down_and_reports(backend: Backend) {
    let signals = [Signal::INT, Signal::TERM, Signal::HUP];
    for &signal in &signals[..if backend == Backend::Local { 3 } else { 1 }] {
        let rig = Rig::on(backend);
        let world = World::of(&rig);
        let running = rig.run(&hanging_suite(&world)).spawn();
        until_hanging(&world);
        running.signal_group(signal);
        let report = running.finish().assert_code(130).ctrf();
        report.assert_entry("running", "other", "interrupted").assert_entry("waiting", "other", "");
        assert_eq!((report.stdout("running"), world.things()), (vec!["so far"], vec![]));
        rig.assert_nothing_left();
    }
}

#[test]
fn the_runs_timeout_does_not_eat_the_teardown() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = [
        world.resource("slow", json!({"agent": {"destroy": "sleep 3"}})),
        world.test("hangs", json!({"resources": ["slow"], "agent": {"script": HANGS}})),
    ];
    let run = rig.run(&suite.concat()).args(["--timeout", "2s"]).finish();
    run.assert_code(3).ctrf().assert_entry("hangs", "other", "--timeout of 2s");
    assert_eq!(world.log(), ["create slow", "destroy slow"]);
}

#[test]
fn a_second_interrupt_leaves_at_once_and_says_what_is_owed() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let destroy = format!(r#"[ -e "$WORLD/hanging-slow" ] || {{ sleep 0.2; {HANGS}; }}"#);
    let suite = [
        world.resource("slow", json!({"agent": {"destroy": destroy}})),
        world.test("hangs", json!({"resources": ["slow"], "agent": {"script": HANGS}})),
    ];
    let running = rig.run(&suite.concat()).spawn();
    wait_until("the test", || world.has("hanging-hangs"));
    running.signal(Signal::INT);
    wait_until("the destroy", || world.has("hanging-slow"));
    running.signal(Signal::INT);
    running.finish().assert_code(130).assert_stderr_has("slow").assert_stderr_has("testrig delete");
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
    rig.assert_nothing_left();
}

#[test]
fn closed_streams_do_not_stop_teardown() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite =
        world.resource("r", json!({"agent": {"destroy": "echo noise >&2"}})) + &needing("t", "r");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = rig.run(&suite).into_command();
    command.stdout(Stdio::from(writer.try_clone().unwrap())).stderr(Stdio::from(writer));
    assert_eq!(command.status().unwrap().code(), Some(0));
    assert_eq!(world.log(), ["create r", "destroy r"]);
}

on_each_driver!(deleting_a_live_run_asks_first_and_then_stops_it, cluster: "needs node");
fn deleting_a_live_run_asks_first_and_then_stops_it(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let running = rig.run(&hanging_suite(&world)).spawn();
    until_hanging(&world);
    assert_eq!(rig.testrig(["status", "latest", "--json"]).finish().json()["state"], "running");
    rig.testrig(["delete", "latest"]).finish().assert_code(2).assert_stderr_has("--yes");
    rig.testrig(["delete", "latest", "--yes"]).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
    running.finish().assert_code(130).ctrf().assert_entry("running", "other", "deleted");
    rig.assert_nothing_left();
}

#[test]
fn a_destroy_that_overwrites_its_outputs_can_still_be_retried() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let destroy = r#"echo state=going > "$TESTRIG_OUTPUTS"; test $TESTRIG_ATTEMPT = 2"#;
    let spec = json!({"agent": {"destroy": destroy, "env": {"THING": "${self.thing}"}}});
    rig.run(&(world.resource("r", spec) + &needing("t", "r"))).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
}

#[test]
fn a_create_that_the_system_refuses_to_start_owes_nothing() {
    let rig = Rig::local();
    let too_long = json!({"agent": {"env": {"X": "x".repeat(4 << 20)}}});
    let run = rig.run(&(World::of(&rig).resource("r", too_long) + &needing("t", "r"))).finish();
    run.assert_code(3).ctrf().assert_statuses(&[("create r", "other"), ("t", "other")]);
}

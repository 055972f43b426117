//! The engine's rules as a user meets them.

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_driver};

use super::{World, script, test};

#[test]
fn as_many_steps_run_at_once_as_jobs_allows() {
    let rig = Rig::local();
    // Each waits until three have started, so fewer than three slots would never finish.
    let step = r#"touch "started-$TESTRIG_NAME" "running-$TESTRIG_NAME"
        until [ "$(ls started-* | wc -l)" -ge 3 ]; do sleep 0.02; done
        test "$(ls running-* 2>/dev/null | wc -l)" -le 3
        rm "running-$TESTRIG_NAME""#;
    let suite =
        (0..9).map(|n| test(&format!("t{n}"), json!({"agent": {"script": step, "timeout": 60}})));
    rig.run(&String::from_iter(suite)).args(["--jobs", "3"]).finish().assert_code(0);
}

#[test]
fn rivals_take_turns_with_a_new_id_each_time() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let alone = |name, needs: &str, after: &[&str]| {
        let agent = json!({"script": r#"ls "$WORLD/things""#});
        world.test(name, json!({"resources": [needs], "dependsOn": after, "agent": agent}))
    };
    let suite = [
        world.resource("a", json!({"conflictsWith": ["b"]})),
        world.resource("b", json!({})),
        alone("first", "a", &[]),
        alone("second", "b", &["first"]),
        alone("third", "a", &["second"]),
    ];
    let report = rig.run(&suite.concat()).finish().assert_code(0).ctrf();
    let order = ["create a", "destroy a", "create b", "destroy b", "create a", "destroy a"];
    assert_eq!(world.log(), order);
    assert_eq!([report.stdout("first").len(), report.stdout("third").len()], [1, 1]);
    assert_ne!(report.stdout("first"), report.stdout("third"));
    rig.assert_nothing_left();
}

on_each_driver!(policies_keep_resources_until_delete, cluster: "needs node");
fn policies_keep_resources_until_delete(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let suite = [
        world.resource("base", json!({})),
        world.resource(
            "debug",
            json!({"destructionPolicy": "onTestSuccess", "dependsOn": ["base"]}),
        ),
        world.resource("lasting", json!({"destructionPolicy": "onDeletion"})),
        world.resource("forever", json!({"destructionPolicy": "never"})),
        world.resource("unused", json!({})),
        test("fails", json!({"resources": ["debug"], "agent": {"script": "exit 1"}})),
    ];
    let run = rig.run(&suite.concat()).finish();
    run.assert_code(1).assert_stderr_has("lasting").assert_stderr_has("testrig delete");
    assert_eq!(world.things(), ["base", "debug", "forever", "lasting"]);
    let status = rig.testrig(["status", "latest", "--json"]).finish().json();
    assert_eq!(status["existing"].as_array().unwrap().len(), 4, "{status:#}");

    rig.testrig(["delete", "latest"]).finish().assert_code(0).assert_stderr_has("forever");
    assert_eq!(world.things(), ["forever"]);
    let position = |step: &str| world.log().iter().position(|it| it == step).unwrap();
    assert!(position("destroy debug") < position("destroy base"));
    rig.assert_nothing_left();
}

#[test]
fn delete_is_not_offered_for_what_it_would_not_remove() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let forever = json!({"destructionPolicy": "never", "dependsOn": ["base"]});
    let suite = world.resource("base", json!({})) + &world.resource("forever", forever);
    let run = rig.run(&suite).finish();
    run.assert_code(0).assert_stderr_has("forever: its destructionPolicy is never");
    assert!(!format!("{run}{}", run.ctrf().json).contains("testrig delete"), "{run}");
}

#[test]
fn the_test_that_took_longest_starts_first_the_next_time() {
    let rig = Rig::local();
    let tests = [("a", "true"), ("b", "true"), ("c", "sleep 3")];
    rig.write("suite.yaml", tests.map(|(name, text)| super::script(name, text)).concat());
    let first_started = || {
        let run = rig.run_path("suite.yaml").args(["--jobs", "2"]).finish();
        let lines = run.assert_code(0).stderr.lines();
        Vec::from_iter(lines.filter_map(|it| it.strip_prefix("started ")).take(2)).concat()
    };
    assert_eq!(first_started(), "ab");
    assert!(first_started().contains('c'));
}

#[test]
fn only_runs_what_it_names_and_what_that_needs() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = [
        world.resource("needed", json!({"conflictsWith": ["lasting"]})),
        world.resource("lasting", json!({"destructionPolicy": "onDeletion"})),
        script("before", "true"),
        test(
            "wanted",
            json!({"dependsOn": ["before"], "resources": ["needed"], "agent": {"script": "true"}}),
        ),
        script("other", "exit 1"),
    ]
    .concat();
    let run = rig.run(&suite).args(["--only", "wanted"]).finish();
    let statuses = [("before", "passed"), ("wanted", "passed"), ("other", "skipped")];
    run.assert_code(0).ctrf().assert_statuses(&statuses);
    assert_eq!(world.log(), ["create needed", "destroy needed"]);
    rig.run(&suite).args(["--only", "wantd"]).finish().assert_code(2).assert_stderr_has("`wanted`");
}

#[test]
fn fail_fast_stops_the_rest() {
    let rig = Rig::local();
    let suite = [script("slow", "sleep 600"), script("bad", "exit 1"), script("later", "true")];
    let run = rig.run(&suite.concat()).args(["--fail-fast", "--jobs", "2"]).finish();
    let report = run.assert_code(1).ctrf();
    report.assert_entry("slow", "other", "--fail-fast").assert_entry(
        "later",
        "skipped",
        "bad failed",
    );
    rig.assert_nothing_left();
}

#[test]
fn a_lasting_resource_that_is_shut_out_is_not_green() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = [
        world.resource("a", json!({"destructionPolicy": "onDeletion", "conflictsWith": ["b"]})),
        world.resource("b", json!({"destructionPolicy": "onDeletion"})),
    ];
    let run = rig.run(&suite.concat()).finish();
    run.assert_code(3).ctrf().assert_entry("create b", "other", "conflicts with a");
    run.assert_stderr_has("Resources: 1 other");
    assert!(!run.stderr.contains("testrig rerun") && !run.stderr.contains("Tests:"), "{run}");
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_eq!(rig.testrig(["status", "latest", "--json"]).finish().json()["exitCode"], 3);
}

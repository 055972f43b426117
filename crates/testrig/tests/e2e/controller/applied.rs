//! Objects that are applied and deleted with kubectl.

use serde_json::json;
use testrig_testkit::settings::checkout;
use testrig_testkit::{Backend, CommandExt, Rig, wait_until};

use super::{await_status, gate};
use crate::engine::{World, script, test};

fn wait(rig: &Rig, condition: &str, object: &str) {
    rig.namespace().kubectl(&["wait", &format!("--for={condition}"), object, "--timeout=2m"]);
}

#[test]
#[ignore = "needs cluster"]
fn objects_arrive_in_any_order_and_at_any_time() {
    let rig = Rig::on(Backend::Controller);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let user = |name| {
        let script = r#"echo "sees $THING"; echo half way > "$TESTRIG_PROGRESS""#;
        let agent = json!({"script": format!("{script}; {}", gate("go")), "env": {"THING": "${base.thing}"}});
        world.test(name, json!({"agent": agent}))
    };
    namespace.apply(&user("early"));
    await_status(&rig, "test/early", "message", "Waiting for base, which does not exist");
    let secretive = json!({"create": r#"echo key=hunter$((1 + 1)) >> "$TESTRIG_OUTPUTS""#});
    let spec =
        json!({"agent": secretive, "sensitiveOutputs": ["key"], "conflictsWith": ["nothing"]});
    namespace.apply(&world.resource("base", spec));
    wait(&rig, "condition=Ready", "resource/base");
    await_status(&rig, "test/early", "progress", "half way");
    let first = namespace.get("resource/base")["status"].take();
    assert_eq!(first["outputs"], json!({"thing": first["id"], "key": "***"}));
    assert_eq!(first["observedGeneration"], 1);
    world.put("go");
    wait(&rig, "condition=Passed", "test/early");
    await_status(&rig, "resource/base", "phase", "destroyed");

    namespace.apply(&user("late"));
    wait(&rig, "condition=Finished", "test/late");
    let second = await_status(&rig, "resource/base", "phase", "destroyed");
    assert_ne!(first["id"], second["id"]);
    assert_eq!(world.log(), ["create base", "destroy base", "create base", "destroy base"]);
    let logs = rig.testrig(["logs", "applied", "late", "--on", "controller"]).finish();
    logs.assert_stdout_has(&format!("sees {}", second["id"].as_str().unwrap()));
    let table = namespace.kubectl(&["get", "testrig"]);
    assert!(table.contains("VERDICT") && table.contains("passed"), "{table}");
    let events = || namespace.kubectl(&["events", "--for=resource/base"]);
    wait_until("an Event", || events().contains("Destroyed"));
    let everything = namespace.kubectl(&["get", "testrig,events", "--output=json"]);
    assert!(!everything.contains("hunter2"));

    namespace.kubectl(&[
        "apply",
        "--filename",
        checkout("examples/quickstart.yaml").to_str().unwrap(),
    ]);
    namespace.kubectl(&["wait", "--for=condition=Passed", "tests", "--all", "--timeout=2m"]);
    namespace.kubectl(&["delete", "testrig", "--all"]);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn flaws_show_in_status_and_specs_are_immutable() {
    let rig = Rig::on(Backend::Controller);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let with =
        |name, field: &str, value| test(name, json!({"agent": {"script": "true", field: value}}));
    let after =
        |name, other| test(name, json!({"agent": {"script": "true"}, "dependsOn": [other]}));
    let configured = json!({"agent": {"configuration": {"deep": {"size": 1}}, "timeout": 60}});
    let suite = [
        after("egg", "hen"),
        after("hen", "egg"),
        with("unfilled", "env", json!({"A": "${params.a}"})),
        with("unreadable", "timeout", json!("1.2.3")),
        with("no-field", "env", json!({"A": "${sound.absent}"})),
        script("sound", "true"),
        world.resource("fixed", configured),
    ];
    namespace.apply(&suite.concat());
    await_status(&rig, "test/unfilled", "message", "${params.a} has no value");
    await_status(&rig, "test/unreadable", "message", "Its spec cannot be read");
    let ended = await_status(&rig, "test/no-field", "message", "${sound.absent} does not exist");
    assert_eq!(ended["verdict"], "other");
    let messages = || namespace.kubectl(&["get", "test/egg", "test/hen"]);
    wait_until("the cycle to show", || {
        messages().contains("Invalid") && messages().contains("cycle")
    });

    let patch = |spec| {
        let patch = json!({"spec": spec}).to_string();
        namespace
            .command()
            .args(["patch", "resource/fixed", "--type=merge", "--patch", &patch])
            .read()
    };
    for (field, spec) in [
        ("destroy", json!({"agent": {"destroy": "true"}})),
        ("configuration", json!({"agent": {"configuration": {"deep": {"size": 2}}}})),
        ("podTemplate", json!({"agent": {"podTemplate": {"spec": {"hostname": "x"}}}})),
        ("timeout", json!({"agent": {"timeout": null}})),
        ("dependsOn", json!({"dependsOn": ["other"]})),
    ] {
        let refusal = format!("{:#}", patch(spec).unwrap_err());
        assert!(refusal.contains(&format!("{field} is immutable")), "{refusal}");
    }
    patch(json!({"destructionPolicy": "onDeletion", "agent": {"keepRunning": true}})).unwrap();
    let kept = await_status(&rig, "resource/fixed", "message", "destructionPolicy is onDeletion");
    assert_eq!((&kept["observedGeneration"], namespace.list("jobs").len()), (&json!(2), 1));
    patch(json!({"destructionPolicy": "onTestCompletion", "agent": {"keepRunning": false}}))
        .unwrap();
    await_status(&rig, "resource/fixed", "phase", "destroyed");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn deletion_destroys_in_order_waits_for_tests_and_can_be_abandoned() {
    let rig = Rig::on(Backend::Controller);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let lasting = |name, agent, below: &[&str]| {
        world.resource(
            name,
            json!({"agent": agent, "dependsOn": below, "destructionPolicy": "onDeletion"}),
        )
    };
    let busy = format!(r#"{}; echo tested >> "$WORLD/log""#, gate("go"));
    let suite = [
        lasting("base", json!({}), &[]),
        lasting("used", json!({}), &["base"]),
        lasting("half-made", json!({"create": gate("never")}), &["base"]),
        lasting("stuck", json!({"destroy": "echo it is bolted down >&2; exit 1"}), &[]),
        world.test("busy", json!({"agent": {"script": busy}, "resources": ["used"]})),
    ];
    namespace.apply(&suite.concat());
    await_status(&rig, "test/busy", "phase", "testing");
    wait_until("every create to begin", || world.things().len() == 4);
    rig.testrig(["uninstall"]).finish().assert_code(2).assert_stderr_has("Resource base");

    namespace.kubectl(&["delete", "resources", "--all", "--wait=false"]);
    wait(&rig, "delete", "resource/half-made");
    await_status(&rig, "resource/used", "message", "In use by busy");
    assert_eq!(world.things(), ["base", "stuck", "used"]);
    world.put("go");
    wait(&rig, "delete", "resource/base");
    assert_eq!(world.log()[4..], ["destroy half-made", "tested", "destroy used", "destroy base"]);

    let failures =
        || namespace.get("resource/stuck")["status"]["history"]["state"]["failedDestroys"].as_u64();
    wait_until("more tries than a run would make", || failures() > Some(3));
    let stuck = await_status(&rig, "resource/stuck", "message", "it is bolted down");
    assert_eq!(stuck["conditions"][0]["reason"], "DestroyFailed");
    assert!(stuck["excerpts"]["destroy-1"].is_null() && stuck["excerpts"]["destroy-4"].is_object());
    namespace.kubectl(&["annotate", "resource/stuck", "testrig.dev/abandon=true"]);
    wait(&rig, "delete", "resource/stuck");
    assert_eq!(world.things(), ["stuck"]);
    rig.assert_nothing_left();
}

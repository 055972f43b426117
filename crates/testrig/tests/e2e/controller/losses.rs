//! Objects and evidence that go missing are never taken for good news.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig};

use super::runs::elsewhere;
use super::{PODS, await_status, restart};
use crate::engine::{World, script, test};

fn detach(rig: &Rig, suite: &str) -> String {
    rig.write("suite.yaml", suite);
    let detached = rig.testrig(["run", "suite.yaml", "--on", "controller", "--detach"]).finish();
    let id = detached.assert_code(0).stdout.trim().to_owned();
    elsewhere(rig, "watcher", &["status", &id, "--watch"]).finish();
    id
}

fn scale_to(rig: &Rig, replicas: u32) {
    let namespace = rig.namespace();
    namespace.kubectl(&[
        "scale",
        "deployment/testrig-controller",
        &format!("--replicas={replicas}"),
    ]);
    match replicas {
        0 => namespace.kubectl(&["wait", "--for=delete", "pods", PODS, "--timeout=2m"]),
        _ => namespace.kubectl(&["rollout", "status", "deployment/testrig-controller"]),
    };
}

#[test]
#[ignore = "needs node"]
fn a_deleted_test_is_other_and_a_vanished_resource_may_exist() {
    let rig = Rig::on(Backend::Controller);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let status = |id: &str| rig.testrig(["status", id, "--json"]).finish().json();

    let id = detach(&rig, &(script("good", "true") + &script("bad", "exit 1")));
    namespace.kubectl(&["delete", "test", &format!("{id}-bad")]);
    assert_eq!((&status(&id)["exitCode"], &status(&id)["tests"]["other"]), (&json!(3), &json!(1)));
    let report = elsewhere(&rig, "second", &["report", &id]).with_ctrf().finish().ctrf();
    report.assert_statuses(&[("good", "passed"), ("deleted-object-1", "other")]);

    let kept = |name| world.resource(name, json!({"destructionPolicy": "onDeletion"}));
    let id = detach(&rig, &[script("t", "true"), kept("lost"), kept("paid")].concat());
    let lost = format!("resource/{id}-lost");
    namespace.kubectl(&[
        "patch",
        &lost,
        "--type=merge",
        r#"--patch={"metadata":{"finalizers":null}}"#,
    ]);
    scale_to(&rig, 0);
    namespace.kubectl(&["delete", &lost]);
    scale_to(&rig, 1);
    let existing = |status: &Value| {
        Vec::from_iter(status["existing"].as_array().unwrap().iter().map(|it| it["name"].clone()))
    };
    assert_eq!(status(&id)["exitCode"], 3);
    assert_eq!(existing(&status(&id)), ["lost", "paid"]);
    let there = elsewhere(&rig, "second", &["status", &id, "--json"]).finish().json();
    assert_eq!(existing(&there), ["paid", "deleted-object-1"]);

    rig.testrig(["delete", &id]).finish().assert_code(3).assert_stderr_has("Still exists: lost");
    assert_eq!(world.things(), ["lost"]);
    let abandoned = rig.testrig(["delete", &id, "--abandon", "--yes"]).finish();
    abandoned.assert_code(0).assert_stderr_has("lost, because it was abandoned");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn delete_keeps_the_objects_until_their_evidence_is_fetched_or_given_up() {
    let rig = Rig::on(Backend::Controller);
    let suite = script("saves", r#"echo precious > "$TESTRIG_RESULTS/file""#);
    let (kept, given_up) = (detach(&rig, &suite), detach(&rig, &suite));
    scale_to(&rig, 0);
    for _ in 0..2 {
        rig.testrig(["delete", &kept]).finish().assert_code(3).assert_stderr_has("--abandon");
    }
    rig.testrig(["report", &kept, "--output", "out"]).finish().assert_code(3);
    rig.testrig(["delete", &given_up, "--abandon", "--yes"]).finish().assert_code(0);
    await_status(&rig, &format!("test/{kept}-saves"), "verdict", "passed");
    assert_eq!(rig.namespace().list("tests").len(), 1);

    // The new pod has a new volume, so waiting any longer would bring nothing back.
    scale_to(&rig, 1);
    rig.testrig(["delete", &kept]).finish().assert_code(0).assert_stderr_has("is gone");
    assert_eq!(rig.namespace().list("tests").len(), 0);
}

#[test]
#[ignore = "needs cluster"]
fn failures_that_an_excerpt_has_dropped_do_not_narrow_a_rerun() {
    let rig = Rig::on(Backend::Controller);
    let fails = r#"echo "narrowed: ${TESTRIG_FAILED:+yes}"
        cases=$(head -c 200000 /dev/urandom | od -An -tx8 | tr -d ' ' | sed 's,.*,<testcase name="&"><failure/></testcase>,')
        echo "<testsuite>$cases</testsuite>" > "$TESTRIG_RESULTS/cases.xml""#;
    let id =
        detach(&rig, &test("many", json!({"agent": {"script": fails}, "reports": ["cases.xml"]})));
    restart(&rig);
    rig.testrig(["rerun", &id, "--quiet"]).finish().assert_code(1);
    assert_eq!(rig.testrig(["logs", "latest", "many"]).finish().stdout, "narrowed: \n");
}

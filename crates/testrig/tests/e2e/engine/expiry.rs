//! `expiresAfter`, `extend` and `reap`. The rules are tested in the simulation.

use rustix::process::Signal;
use serde_json::json;
use testrig_testkit::{Backend, Rig, on_every_backend, wait_until};

use super::reuse::from_elsewhere;
use super::{World, needing};

on_every_backend!(what_has_expired_goes_with_all_that_stands_on_it, cluster: "needs node");
fn what_has_expired_goes_with_all_that_stands_on_it(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let tags = json!({"create": r#"echo "$TESTRIG_EXPIRES" > "$WORLD/tag""#});
    let suite = [
        world.resource("short", json!({"expiresAfter": 1})),
        world.resource("above", json!({"dependsOn": ["short"]})),
        world.resource("long", json!({"expiresAfter": "1h", "agent": tags})),
        world.test("t", json!({"resources": ["above", "long"], "agent": {"script": "sleep 1"}})),
    ];
    let run = rig.run(&suite.concat()).arg("--keep").finish().assert_code(0).ctrf();
    let on_cluster =
        |words: &[&str]| from_elsewhere(&rig, rig.testrig(words).args(["--on", backend.name()]));
    if backend != Backend::Controller {
        let listed = on_cluster(&["reap", "--dry-run"])
            .finish()
            .assert_code(0)
            .stdout
            .replace(run.run_id(), "");
        assert!(
            listed.contains(" short expired")
                && listed.contains(" above expired")
                && listed.lines().count() == 2,
            "{listed}"
        );
    }
    for reaper in [on_cluster(&["reap"]).spawn(), on_cluster(&["reap"]).spawn()] {
        reaper.finish().assert_code(0);
    }
    assert_eq!(
        (&world.log()[3..], world.things()),
        (&["destroy above".to_owned(), "destroy short".into()][..], vec!["long".to_owned()])
    );

    let tag: jiff::Timestamp = rig.read("world/tag").trim().parse().unwrap();
    let expires = || {
        let status = on_cluster(&["status", run.run_id(), "--json"]).finish().json();
        let long = status["objects"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "long")
            .unwrap()
            .clone();
        long["expires"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .duration_since(tag)
            .as_mins()
    };
    assert_eq!(expires(), 0);
    on_cluster(&["extend", run.run_id(), "4h"]).finish().assert_code(0);
    wait_until("the later expiry", || expires() == 240);
    on_cluster(&["delete", run.run_id()]).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
fn reap_pays_for_a_dead_driver_and_leaves_alone_what_is_used_or_kept() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let waits = json!({"resources": ["owed", "kept", "ever"], "agent": {"script": r#"touch "$WORLD/began"; sleep 600"#}});
    let suite = [
        world.resource("owed", json!({"expiresAfter": "1ms"})),
        world.resource("kept", json!({"destructionPolicy": "onDeletion"})),
        world.resource("ever", json!({"destructionPolicy": "never", "expiresAfter": "1ms"})),
        world.test("t", waits),
    ];
    let mut running = rig.run(&suite.concat()).spawn();
    running.wait_until("the test", |_| world.has("began"));
    rig.testrig(["reap"]).finish().assert_code(0).assert_stderr_has("is still going");
    assert_eq!(world.things(), ["ever", "kept", "owed"]);
    running.signal(Signal::KILL);
    running.finish();
    rig.testrig(["reap"]).finish().assert_code(0);
    assert_eq!(world.things(), ["ever", "kept"]);
    rig.testrig(["reap"]).finish().assert_code(0).assert_stderr_has("Nothing is due");
    rig.assert_nothing_left();
}

#[test]
fn what_cannot_be_reaped_stays_and_is_tried_again() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = world
        .resource("stuck", json!({"agent": {"destroy": r#"test -e "$WORLD/mended""#}}))
        + &needing("t", "stuck");
    rig.run(&suite)
        .args(["--keep", "--expire", "1ms"])
        .finish()
        .assert_code(0)
        .assert_stderr_has("it expired at");
    rig.testrig(["reap"]).finish().assert_code(3).assert_stderr_has("Stays: stuck");
    world.put("mended");
    rig.testrig(["reap"]).finish().assert_code(0);
    assert_eq!(rig.testrig(["status", "latest", "--json"]).finish().json()["exitCode"], 0);
    assert!(world.things().is_empty());
}

#[test]
#[ignore = "needs node"]
fn the_controller_reaps_a_run_whose_driver_has_gone_silent() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let world = World::of(&rig);
    rig.testrig(["install", "--crds-only"]).finish().assert_code(0);
    let waits = json!({"resources": ["owed", "guarded"], "agent": {"script": r#"touch "$WORLD/began"; sleep 600"#, "gracePeriod": 1}});
    let suite = world.resource("owed", json!({}))
        + &world.resource("guarded", json!({"agent": {"serviceAccountName": "default"}}))
        + &world.test("t", waits);
    let mut running = rig.run(&suite).spawn();
    running.wait_until("the test", |_| world.has("began"));
    running.signal(Signal::KILL);
    let mut controller = rig.testrig(["controller", "--reap-after", "20s"]).spawn();
    controller.wait_for_stderr("The ServiceAccount default is not allowed for steps");
    controller.wait_until("the destroy", |_| world.things() == ["guarded"]);
}

#[test]
fn a_borrower_hears_of_the_expiry_and_whose_it_is_to_move() {
    let rig = Rig::local();
    let suite = World::of(&rig).resource("db", json!({}))
        + &super::test("t", json!({"resources": ["db"], "agent": {"script": "true"}}));
    let lender = rig.run(&suite).args(["--keep", "--expire", "1ms"]).finish().ctrf();
    let (id, borrow) = (lender.run_id(), || rig.run(&suite).args(["--reuse", lender.run_id()]));
    borrow().finish().assert_code(0).assert_stderr_has("warning: db expired at");
    let refused = rig.testrig(["extend", "latest", "4h"]).finish();
    refused.assert_code(2).assert_stderr_has(&format!("`testrig extend {id} 4h`"));
    rig.testrig(["extend", id, "4h"]).finish().assert_code(0);
    assert!(!borrow().finish().assert_code(0).stderr.contains("expired"));
}

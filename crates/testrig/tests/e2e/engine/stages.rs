//! Build, then deploy: a Resource that waits for a Test, is retried, and keeps its inputs.

use std::fs;

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_every_backend};

use super::{World, needing, script};

on_every_backend!(a_destroy_gets_what_its_create_got_from_a_test);
fn a_destroy_gets_what_its_create_got_from_a_test(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let reads = r#"test "$(cat "$TESTRIG_INPUTS/build/chart")" = built"#;
    let agent = json!({"create": format!("{reads}; test $TESTRIG_ATTEMPT = 2"), "destroy": reads});
    let site = json!({
        "dependsOn": ["build"], "artifactsFrom": ["build"], "retries": 1,
        "destructionPolicy": "onDeletion", "agent": agent,
    });
    let suite = [
        script("build", r#"echo built > "$TESTRIG_RESULTS/chart""#),
        world.resource("site", site),
        needing("check", "site"),
    ];
    let run = rig.run(&suite.concat()).finish();
    let id = run.assert_code(0).ctrf().run_id().to_owned();
    assert_eq!(world.log(), ["create site", "destroy site", "create site"]);

    // A cluster has all that another machine needs.
    if backend != Backend::Local {
        fs::remove_dir_all(rig.state_dir().join("runs")).unwrap();
    }
    rig.testrig(["delete", &id, "--on", backend.name()]).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
    rig.assert_nothing_left();
}

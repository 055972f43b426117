//! What `rerun` can be asked beside a run's id.

use std::fs;

use serde_json::json;
use testrig_testkit::Rig;
use testrig_testkit::settings::checkout;

use super::{World, manifest, script, test};

#[test]
fn a_rerun_takes_other_parameters_for_the_suite_as_it_was() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let with_tag = |script: &str| json!({"script": script, "args": ["${params.tag}"]});
    let suite = [
        manifest("Suite", "s", json!({"params": {"tag": {}}})),
        world.resource("db", json!({})),
        test("build", json!({"agent": with_tag("echo built $1")})),
        script("lint", "true"),
        test(
            "api",
            json!({"dependsOn": ["build", "lint"], "resources": ["db"], "agent": with_tag("test $1 = good")}),
        ),
        script("broken", "false"),
    ];
    rig.write("suite.yaml", suite.concat());
    let first =
        rig.run_path("suite.yaml").args(["--param", "tag=bad"]).finish().assert_code(1).ctrf();
    let rerun =
        |flags: &[&str]| rig.testrig(["rerun", first.run_id()]).args(flags).with_ctrf().finish();
    rerun(&["--param", "tga=good"]).assert_code(2).assert_stderr_has("did you mean `tag`?");
    rerun(&["--only", "lint"]).assert_code(2).assert_stderr_has("to run again there is no `lint`");
    assert!(!rerun(&["--only", "api"]).assert_code(1).stderr.contains("has changed"));

    rig.write("suite.yaml", "mended since");
    let mended = rerun(&["--param", "tag=good", "--only", "api", "--no-cleanup"]);
    let report = mended.assert_code(0).assert_stderr_has("suite.yaml has changed since").ctrf();
    report.assert_statuses(&[("build", "passed"), ("api", "passed"), ("broken", "skipped")]);
    assert_eq!(
        (report.stdout("build"), world.things()),
        (vec!["built good"], vec!["db".to_owned()])
    );
    let pointer = format!("`testrig rerun {}`", first.run_id());
    rig.testrig(["rerun", "latest"]).finish().assert_code(2).assert_stderr_has(&pointer);
}

#[test]
fn a_secret_parameter_has_to_be_given_again() {
    let rig = Rig::local();
    let agent = json!({"script": "test $1 = right-token", "args": ["${params.token}"]});
    let suite = manifest("Suite", "s", json!({"params": {"token": {"secret": true}}}))
        + &test("t", json!({"agent": agent}));
    rig.run(&suite).args(["--param", "token=wrong-token"]).finish().assert_code(1);
    rig.testrig(["rerun", "latest"])
        .finish()
        .assert_code(2)
        .assert_stderr_has("--param token=VALUE");
    rig.testrig(["rerun", "latest", "--param", "token=right-token"]).finish().assert_code(0);
}

#[test]
fn version_1_of_the_copy_of_the_manifests_is_read() {
    let rig = Rig::local();
    let report = rig.run(&script("t", "false")).finish().assert_code(1).ctrf();
    let copy = rig.state_dir().join("runs").join(report.run_id()).join("source.json");
    fs::copy(checkout("crates/testrig/tests/formats/source-1.json"), copy).unwrap();
    let rerun = rig.testrig(["rerun", "latest", "--param", "b=new"]).with_ctrf().finish();
    assert_eq!(rerun.assert_code(0).ctrf().stdout("t"), ["kept new"]);
}

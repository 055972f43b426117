//! The examples that need no built-in agent.

use testrig_testkit::settings::checkout;
use testrig_testkit::{Backend, Image, Rig, on_every_backend};

on_every_backend!(the_quickstart_passes_and_leaves_nothing);
fn the_quickstart_passes_and_leaves_nothing(backend: Backend) {
    let rig = Rig::on(backend);
    let run = rig.run_path(checkout("examples/quickstart.yaml")).finish();
    let report = run.assert_code(0).ctrf();
    report.assert_statuses(&[
        ("has-an-address", "passed"),
        ("serves-a-url", "passed"),
        ("knows-its-zones", "passed"),
        ("runs-in-the-north", "passed"),
    ]);
    assert_eq!(report.stdout("has-an-address"), ["the server is at 10.42.0.7"]);
    let destroy = rig.testrig(["logs", "latest", "server", "--action", "destroy"]).finish();
    destroy.assert_stdout_has("stopping 10.42.0.7");
    rig.testrig(["results", "latest", "--output", "out"]).finish().assert_code(0);
    assert_eq!(rig.read("out/serves-a-url/url.txt"), "http://10.42.0.7/\n");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs postgresql"]
fn a_real_postgresql_is_started_tested_and_stopped() {
    let rig = Rig::local();
    let run = rig.run_path(checkout("examples/postgres.yaml")).finish();
    let report = run.assert_code(0).ctrf();
    assert_eq!(report.stdout("sums-rows"), ["24 cores"]);
    rig.testrig(["results", "latest", "postgres", "--output", "out"]).finish().assert_code(0);
    assert!(rig.read("out/destroy-1/server.log").contains("database system is shut down"));
    rig.assert_nothing_left();
}

on_every_backend!(a_pytest_project_runs_from_its_tree, local: "needs podman, pytest", cluster: "needs cluster, pytest");
fn a_pytest_project_runs_from_its_tree(backend: Backend) {
    let rig = Rig::sending(backend);
    let image = format!("--param=image={}", rig.load(Image::python()));
    let run = rig.run_path(checkout("examples/pytest")).arg(image).finish();
    let report = run.assert_code(0).ctrf();
    assert_eq!(report.entries().len(), 8);
    report.assert_entry("test_prints_the_commonest_words", "passed", "");
    rig.assert_nothing_left();
}

//! What earlier releases stored. The files in `tests/formats` never change.

use std::fs;

use serde_json::{Value, json};
use testrig_testkit::settings::checkout;
use testrig_testkit::{Backend, Rig};

/// Each record is of one suite, run to its end with both of its Resources kept.
#[track_caller]
fn assert_report(rig: &Rig, on: &str) {
    let report = rig.testrig(["report", "latest", "--on", on]).with_ctrf().finish();
    let report = report.assert_code(0).ctrf();
    let statuses =
        [("flaky", "passed"), ("case", "passed"), ("fails", "failed"), ("follows", "skipped")];
    assert_eq!(report.assert_statuses(&statuses).stdout("flaky"), ["attempt 2"]);
}

#[track_caller]
fn assert_debts_are_paid(rig: &Rig, on: &str, destroy_of_db: &str) {
    rig.testrig(["delete", "latest", "--on", on]).finish().assert_code(0);
    let destroy =
        |name| rig.testrig(["logs", "latest", name, "--action", "destroy"]).finish().stdout;
    assert_eq!([destroy("db"), destroy("network")], [destroy_of_db, "releasing 10.42\n"]);
    rig.assert_nothing_left();
}

fn stored_objects(file: &str) -> String {
    fs::read_to_string(checkout("crates/testrig/tests/formats").join(file)).unwrap()
}

#[test]
fn a_run_stored_in_format_1_opens_whole_and_its_debts_are_paid() {
    let rig = Rig::local();
    let stored = checkout("crates/testrig/tests/formats/v1");
    assert!(
        rig.command("cp").arg("-r").args([stored, rig.state_dir()]).status().unwrap().success()
    );
    assert_report(&rig, "local");
    assert_debts_are_paid(&rig, "local", "10.42 *** 16 13\n");
}

/// It names another cluster and namespace than those in which it is found.
#[test]
#[ignore = "needs cluster"]
fn the_debts_of_a_ledger_in_format_1_are_paid() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.namespace().apply(&stored_objects("cluster-v1/ledger.jsonl"));
    assert_debts_are_paid(&rig, "kubernetes", "10.42 *** 16 10\n");
}

#[test]
#[ignore = "needs cluster"]
fn custom_resources_in_format_1_open_whole_and_their_debts_are_paid() {
    let rig = Rig::on(Backend::Kubernetes);
    let namespace = rig.namespace();
    rig.testrig(["install", "--crds-only"]).finish().assert_code(0);
    // Secrets come last, and name their owners by uids, which the cluster gives anew.
    let mut uids = Vec::<[String; 2]>::new();
    for line in stored_objects("cluster-v1/controller.jsonl").lines() {
        let line = uids.iter().fold(line.to_owned(), |line, [old, new]| line.replace(old, new));
        let mut object: Value = serde_json::from_str(&line).unwrap();
        let (old_uid, status) = (object["metadata"]["uid"].take(), object["status"].take());
        object.as_object_mut().unwrap().remove("status");
        namespace.apply(&object.to_string());
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let name = format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
        if !status.is_null() {
            let patch = format!("--patch={}", json!({"status": status}));
            namespace.kubectl(&["patch", &name, "--subresource=status", "--type=merge", &patch]);
            let restored = namespace.get(&name);
            assert_eq!(restored["status"], status, "the CRD has dropped a field");
            uids.push([text(&old_uid), text(&restored["metadata"]["uid"])]);
        }
    }
    rig.testrig(["install"]).finish().assert_code(0);
    assert_report(&rig, "controller");
    assert_debts_are_paid(&rig, "controller", "10.42 *** 16 10\n");
}

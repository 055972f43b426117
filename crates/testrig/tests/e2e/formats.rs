//! What earlier releases stored. The files in `tests/formats` never change.

use std::fs;

use serde_json::{Value, json};
use testrig_testkit::settings::{self, checkout};
use testrig_testkit::{Backend, DEFAULT_IMAGE, Rig};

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

fn with_state_of(sample: &str) -> Rig {
    let rig = Rig::local();
    let stored = checkout("crates/testrig/tests/formats").join(sample);
    assert!(
        rig.command("cp").arg("-r").args([stored, rig.state_dir()]).status().unwrap().success()
    );
    rig
}

#[test]
fn a_run_stored_in_format_1_opens_whole_and_its_debts_are_paid() {
    let rig = with_state_of("v1");
    assert_report(&rig, "local");
    assert_debts_are_paid(&rig, "local", "10.42 *** 16 13\n");
}

/// It names another cluster and namespace than those in which it is found.
#[test]
#[ignore = "needs cluster"]
fn the_debts_of_a_ledger_in_format_1_are_paid() {
    let rig = Rig::with_image(Backend::Kubernetes);
    rig.namespace().apply(&stored_objects("cluster-v1/ledger.jsonl"));
    let set_format = |version: u32| {
        let annotation = format!("testrig.dev/format={version}");
        rig.namespace().kubectl(&[
            "annotate",
            "--overwrite",
            "secrets",
            "-l",
            "testrig.dev/ledger=debt",
            &annotation,
        ]);
    };
    set_format(99);
    for command in [&["reap"][..], &["delete", "--all", "--yes"]] {
        let refused = rig.testrig(command).args(["--on", "kubernetes"]).finish();
        refused.assert_code(3).assert_stderr_has("has version 99");
    }
    set_format(1);
    assert_debts_are_paid(&rig, "kubernetes", "10.42 *** 16 10\n");
}

/// Puts what a controller had stored into a namespace that has no controller yet.
fn restore(rig: &Rig, objects: &str) {
    let namespace = rig.namespace();
    rig.testrig(["install", "--crds-only"]).finish().assert_code(0);
    // Secrets and Jobs come last, and name their owners by uids, which the cluster gives anew.
    let mut uids = Vec::<[String; 2]>::new();
    for line in objects.lines() {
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
}

#[test]
#[ignore = "needs cluster"]
fn custom_resources_in_format_1_open_whole_and_their_debts_are_paid() {
    let rig = Rig::with_image(Backend::Kubernetes);
    restore(&rig, &stored_objects("cluster-v1/controller.jsonl"));
    rig.testrig(["install"]).finish().assert_code(0);
    assert_report(&rig, "controller");
    assert_debts_are_paid(&rig, "controller", "10.42 *** 16 10\n");
}

/// Release 0.1.1 was killed, or its controller stopped, in the middle of creating `db`.
const HALFWAY: &str = "halfway-v1";

#[track_caller]
fn assert_halfway_debts_are_paid(rig: &Rig, run: &str, on: &str, destroy_of_db: &str) {
    let logs = |name| rig.testrig(["logs", run, name, "--action", "destroy", "--on", on]).finish();
    assert_eq!(
        [logs("db").stdout, logs("network").stdout],
        [destroy_of_db, "releasing 10.42 *** 7\n"]
    );
}

/// The sample with this cluster's images.
fn with_todays_images(sample: &str) -> String {
    let stored = stored_objects(&format!("{HALFWAY}/{sample}"));
    stored
        .replace("localhost/testrig:0.1.1", &settings::image())
        .replace("localhost/busybox:libc", DEFAULT_IMAGE)
}

#[test]
fn a_run_that_was_killed_halfway_is_abandoned_and_its_debts_are_paid() {
    let rig = with_state_of(HALFWAY);
    assert_eq!(rig.testrig(["status", "latest", "--json"]).finish().json()["state"], "abandoned");
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_halfway_debts_are_paid(&rig, "latest", "local", "dropping 5432 of 16\n");
}

/// The create's Job is lost, and the deletion first waits for the killed driver to stay silent.
#[test]
#[ignore = "needs cluster"]
fn another_machine_pays_the_debts_of_a_ledger_that_was_left_halfway() {
    let rig = Rig::with_image(Backend::Kubernetes);
    rig.namespace().apply(&stored_objects(&format!("{HALFWAY}/ledger.jsonl")));
    rig.testrig(["delete", "latest", "--on", "kubernetes"]).finish().assert_code(0);
    assert_halfway_debts_are_paid(&rig, "latest", "kubernetes", "dropping 5432 of 16\n");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_controller_that_is_upgraded_halfway_adopts_the_running_step_and_goes_on() {
    let rig = Rig::with_image(Backend::Kubernetes);
    restore(&rig, &with_todays_images("controller.jsonl"));
    rig.testrig(["install"]).finish().assert_code(0);
    rig.testrig(["status", "latest", "--on", "controller", "--watch"]).finish();
    let report = rig.testrig(["report", "latest", "--on", "controller", "--exit-code"]).with_ctrf();
    let report = report.finish().assert_code(0).ctrf();
    report.assert_statuses(&[("first", "passed"), ("last", "passed")]);
    assert_eq!(report.stdout("last"), ["5432 *** 7"]);
    assert_halfway_debts_are_paid(&rig, "latest", "controller", "dropping 5432 of 16\n");
    rig.assert_nothing_left();
}

/// An applied object's Job is named after its uid, which is new here, so the create's Job is lost.
#[test]
#[ignore = "needs cluster"]
fn objects_that_were_applied_before_an_upgrade_are_destroyed_after_it() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let stored = with_todays_images("applied.jsonl");
    let without_jobs = stored.lines().filter(|line| !line.contains(r#""kind":"Job""#));
    restore(&rig, &Vec::from_iter(without_jobs).join("\n"));
    rig.testrig(["install"]).finish().assert_code(0);
    let destroyed = "--for=jsonpath={.status.phase}=destroyed";
    rig.namespace().kubectl(&["wait", destroyed, "resource/network", "--timeout=3m"]);
    assert_eq!(rig.namespace().get("test/last")["status"]["verdict"], "other");
    assert_halfway_debts_are_paid(&rig, "applied", "controller", "dropping 5432 of 16\n");
    rig.assert_nothing_left();
}

#[test]
fn a_destroy_of_a_run_in_format_2_gets_its_files() {
    let rig = with_state_of("v2");
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    let logs = rig.testrig(["logs", "latest", "kept", "--action", "destroy"]).finish();
    assert_eq!(logs.stdout, "5432 from a file\n");
}

/// One run has kept `db-16`, which has expired since. The other keeps `app` on top of it.
#[test]
fn a_loan_and_an_expiry_in_format_2_still_hold() {
    let (rig, lender, borrower) = (with_state_of("loan-v2"), "g7s4xpc6", "sppt9m5j");
    let destroy = |run, name| rig.testrig(["logs", run, name, "--action", "destroy"]).finish();
    rig.testrig(["reap"]).finish().assert_code(3).assert_stderr_has("borrows");
    rig.testrig(["delete", borrower]).finish().assert_code(0);
    assert_eq!(
        [destroy(borrower, "app").stdout, destroy(borrower, "db-16").stdout],
        ["leaving 5432\n", ""]
    );
    rig.testrig(["reap"]).finish().assert_code(0);
    assert_eq!(destroy(lender, "db-16").stdout, "dropping 5432 12\n");
}

/// The programs that it names are not in the namespace, so the deletion sends its own.
#[test]
#[ignore = "needs cluster"]
fn the_debts_of_a_ledger_in_format_2_are_paid() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.namespace().apply(&stored_objects("cluster-v2/ledger.jsonl"));
    rig.testrig(["delete", "latest", "--on", "kubernetes"]).finish().assert_code(0);
    let logs = rig.testrig(["logs", "latest", "kept", "--action", "destroy"]).finish();
    assert_eq!(logs.stdout, "5432\n");
    rig.assert_nothing_left();
}

#[test]
fn a_newer_journal_is_refused_by_name() {
    let rig = with_state_of("v1");
    let journal = rig.state_dir().join("runs/sw43qrcr/journal.jsonl");
    let newer =
        fs::read_to_string(&journal).unwrap().replacen(r#""version":1"#, r#""version":99"#, 1);
    fs::write(&journal, &newer).unwrap();
    let refused = rig.testrig(["delete", "latest"]).finish();
    refused.assert_code(3).assert_stderr_has("its journal has version 99");
    assert_eq!(fs::read_to_string(&journal).unwrap(), newer);
}

#[test]
#[ignore = "needs cluster"]
fn newer_objects_are_refused_by_name_and_left_alone() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let stored = with_todays_images("applied.jsonl");
    let waiting = stored.lines().find(|line| line.contains(r#""name":"last""#)).unwrap();
    restore(&rig, &waiting.replace(r#""version":1"#, r#""version":99"#));
    let before = rig.namespace().get("test/last");
    let mut controller = rig.testrig(["controller"]).spawn();
    controller.wait_for_stderr("leaving Test last alone: its status has version 99");
    let status = rig.testrig(["status", "--on", "controller"]).finish();
    status.assert_stderr_has("cannot read the Test last: its status has version 99");
    assert_eq!(rig.namespace().get("test/last"), before);
}

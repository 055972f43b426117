//! What `docs/faults.md` promises, under real faults.
//!
//! Each run holds many steps, so it also shows that one step's fault changes no other's verdict.

mod access;
mod admission;
mod credentials;
mod disruptions;
mod endings;
mod lost_node;
mod outages;
mod output;
mod platforms;
mod pods;
mod relay;
mod stalls;
mod startup;
mod suite;
mod unprivileged;
mod warm;
mod webhook;

use serde_json::{Value, json};
use testrig_testkit::{CommandExt, Ctrf, Finished, Rig, wait_until};

pub(crate) use startup::set_quota;
pub(crate) use webhook::Webhook;

/// Shell text that leaves what [`assert_evidence`] looks for.
const LEAVE_EVIDENCE: &str = r#"
echo key=value >> "$TESTRIG_OUTPUTS"
echo saved > "$TESTRIG_RESULTS/note.txt"
echo before
"#;

/// Shell text that never ends, and lets a trap run at once.
const IDLE: &str = "sleep 1000 & wait";

/// What a test or create printed and saved with [`LEAVE_EVIDENCE`] is in the run's record.
#[track_caller]
fn assert_evidence(rig: &Rig, name: &str) {
    let log = logs(rig, name);
    assert!(log.starts_with("before\n"), "{name} printed {log:?}");
    let folder = format!("results-of-{name}");
    rig.testrig(["results", "latest", name, "--output", &folder]).finish().assert_code(0);
    assert_eq!(rig.read(format!("{folder}/note.txt")), "saved\n");
}

/// The whole stdout of a test or create.
#[track_caller]
fn logs(rig: &Rig, name: &str) -> String {
    stdout_of(rig.testrig(["logs", "latest", name, "--stream", "stdout"]).finish())
}

#[track_caller]
fn destroy_logs(rig: &Rig, name: &str) -> String {
    stdout_of(rig.testrig(["logs", "latest", name, "--action", "destroy"]).finish())
}

#[track_caller]
fn stdout_of(command: Finished) -> String {
    command.assert_code(0);
    command.stdout
}

/// The entry is `other`, and its message has all of these parts.
#[track_caller]
fn assert_other(report: &Ctrf, name: &str, parts: &[&str]) {
    for part in parts {
        report.assert_entry(name, "other", part);
    }
}

/// The Job or pod of the step of a Test or Resource, among those `listed`.
#[track_caller]
fn object_of<'a>(listed: &'a [Value], name: &str) -> &'a Value {
    let found = listed.iter().find(|it| it["metadata"]["labels"]["testrig.dev/name"] == name);
    found.unwrap_or_else(|| panic!("no object is labelled with {name}"))
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Waits until `count` steps in pods have printed `line`.
#[track_caller]
fn wait_for_pods_to_print(rig: &Rig, line: &str, count: usize) {
    wait_until(&format!("{count} pods to print {line}"), || {
        let mut logs = rig.namespace().command();
        logs.args(["logs", "--selector=testrig.dev/step", "--container=agent", "--ignore-errors"]);
        logs.read().is_ok_and(|text| text.lines().filter(|&it| it == line).count() >= count)
    });
}

/// Metadata for an object outside namespaces, which has the name of the rig's and goes with it.
pub(crate) fn owned_by_namespace(rig: &Rig) -> Value {
    let name = rig.namespace().name();
    let uid = &rig.namespace().get(&format!("namespace/{name}"))["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid});
    json!({"name": name, "ownerReferences": [owner]})
}

pub(crate) fn enforce_restricted(rig: &Rig) {
    let (namespace, level) = (rig.namespace(), "pod-security.kubernetes.io/enforce=restricted");
    namespace.kubectl(&["label", "namespace", namespace.name(), level]);
}

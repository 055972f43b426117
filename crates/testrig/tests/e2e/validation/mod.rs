//! `testrig validate` and `testrig snapshot`.

mod aicr_images;
mod builtins;
mod components;
mod contract;
pub(crate) mod direct;
mod gpu;
mod lifecycle;
mod nodes;
mod offline;
mod snapshots;

use serde_json::{Value, json};
use testrig_testkit::{Cli, Ctrf, DEFAULT_IMAGE, Rig, wait_until};

const SNAPSHOT: &str = "measurements:
- type: OS
  subtypes:
  - subtype: release
    data: {ID: ubuntu, VERSION_ID: 22.10}
";

/// A validator in plain busybox, which needs nothing of testrig's.
fn shell_validator(name: &str, phase: &str, script: &str) -> Value {
    json!({
        "name": name,
        "phase": phase,
        "image": DEFAULT_IMAGE,
        "args": ["sh", "-c", script],
        "resources": {"cpu": "100m", "memory": "32Mi"},
    })
}

/// Validates with these validators alone.
fn validate_with<'a>(rig: &'a Rig, validators: &[Value]) -> Cli<'a> {
    rig.write("snapshot.yaml", SNAPSHOT);
    rig.write("catalog.json", json!({"validators": validators}).to_string());
    rig.testrig(["validate", "--no-builtin-catalog", "--catalog", "catalog.json"])
        .args(["-s", "snapshot.yaml"])
        .with_ctrf()
}

/// Validates against a recipe, with the built-in catalog.
fn validate<'a>(rig: &'a Rig, recipe: Value) -> Cli<'a> {
    rig.write("recipe.json", recipe.to_string());
    rig.write("snapshot.yaml", SNAPSHOT);
    let flags =
        ["validate", "-r", "recipe.json", "-s", "snapshot.yaml", "--keep-going", "--jobs", "3"];
    rig.testrig(flags).with_ctrf()
}

fn stored_report(rig: &Rig, run_id: &str, phase: &str) -> Ctrf {
    let config_map = rig.namespace().get(&format!("configmap/aicr-ctrf-{run_id}-{phase}"));
    Ctrf::parse(config_map["data"]["report.json"].as_str().unwrap())
}

/// What the cluster has of one run, as `kind/name`.
fn objects_of(rig: &Rig, run_id: &str) -> Vec<String> {
    let kinds = "serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,configmaps,\
                 secrets,jobs,pods,services";
    let selector = format!("testrig.dev/run={run_id}");
    let names = rig.namespace().kubectl(&["get", kinds, "-l", &selector, "-o", "name"]);
    names.lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_only_reports_remain(rig: &Rig, run_id: &str) {
    let mut objects = objects_of(rig, run_id);
    objects.retain(|name| !name.starts_with("configmap/aicr-ctrf-"));
    assert_eq!(objects, [""; 0]);
}

fn delete_run(rig: &Rig, run_id: &str) {
    rig.testrig(["delete", run_id]).finish().assert_code(0);
    wait_until("the run's objects to go", || objects_of(rig, run_id).is_empty());
}

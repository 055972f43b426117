//! The built-in validators, on a cluster that has nothing installed.

use serde_json::{Value, json};
use testrig_testkit::{Backend, DEFAULT_IMAGE, Rig, wait_for};

use super::direct::{Judged, UNDISTURBED, USER, apply, probe};
use super::{assert_only_reports_remain, validate};
use crate::faults::set_quota;

#[test]
#[ignore = "needs cluster"]
fn with_no_arguments_a_snapshot_is_taken_and_the_catalog_runs() {
    let mut rig = Rig::on(Backend::Kubernetes);
    rig.set_env("KUBECONFIG", rig.namespace().cluster().kubeconfig.clone());
    let run = rig.testrig(["validate"]).without_cluster_flags().finish();
    let report =
        rig.testrig(["report", "latest"]).without_cluster_flags().with_ctrf().finish().ctrf();
    let stored = format!("configmap/aicr-ctrf-{}-conformance", report.run_id());
    let in_default_namespace = || {
        let get = ["get", &stored, "-n", "aicr-validation"];
        rig.namespace().cluster().kubectl().args(get).output().unwrap().status.success()
    };
    let was_stored = in_default_namespace();
    rig.testrig(["delete", "latest"]).without_cluster_flags().finish().assert_code(0);

    run.assert_code(0).assert_stderr_has("Snapshot of node");
    let mut statuses = report.statuses();
    statuses.retain(|_, status| *status != "skipped");
    let passed = ["network-throughput", "nodes-ready", "pod-networking", "pod-startup-latency"];
    assert_eq!(statuses, passed.map(|name| (name, "passed")).into());
    assert_eq!(
        report.stdout("pod-networking").iter().filter(|l| l.ends_with(": reached")).count(),
        3
    );
    report.assert_entry("network-throughput", "passed", "Gbit/s");
    assert!(was_stored && !in_default_namespace());
}

#[test]
#[ignore = "needs cluster"]
fn a_recipe_that_the_cluster_cannot_meet_fails_even_in_a_restricted_namespace() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let name = rig.namespace().name();
    rig.namespace().kubectl(&[
        "label",
        "namespace",
        name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let recipe = json!({
        "criteria": {"accelerator": "h100"},
        "componentRefs": [
            {"name": "gpu-operator", "namespace": name},
            {"name": "nvidia-dra-driver-gpu", "expectedResources": [
                {"kind": "Service", "name": "kubernetes"},
            ]},
        ],
        "validation": {
            "deployment": {"checks": ["check-nvidia-smi", "expected-resources"]},
            "conformance": {"checks": ["gpu-operator-health", "dra-support"]},
            "performance": {
                "checks": ["pod-startup-latency", "network-throughput"],
                // As a version, any latency under a second would meet the first.
                "constraints": [
                    {"name": "pod-startup-latency", "value": "<= 0", "remediation": "Wait less"},
                    {"name": "network-throughput", "value": ">= 100000"},
                ],
            },
        },
    });
    let report = validate(&rig, recipe).finish().assert_code(1).ctrf();
    report
        .assert_entry("expected-resources", "passed", "")
        .assert_entry("check-nvidia-smi", "failed", "h100")
        .assert_entry("gpu-operator-health", "failed", "there is none in namespace")
        .assert_entry("dra-support", "failed", "no driver is installed")
        .assert_entry("pod-startup-latency", "failed", "does not meet `<= 0`. Wait less")
        .assert_entry("network-throughput", "failed", "does not meet `>= 100000`");
    assert_only_reports_remain(&rig, report.run_id());
}

#[test]
#[ignore = "needs cluster"]
fn an_api_error_is_never_a_skip() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let recipe = json!({"validation": {
        "deployment": {"checks": ["operator-health", "check-nvidia-smi"]},
        "conformance": {"checks": ["dra-support"]},
    }});
    let run = validate(&rig, recipe).args(["--cluster-role", "system:discovery"]).finish();
    let report = run.assert_code(1).ctrf();
    for name in ["operator-health", "check-nvidia-smi", "dra-support"] {
        report.assert_entry(name, "failed", "forbidden");
    }
}

#[test]
#[ignore = "needs cluster"]
fn probes_suit_their_namespace_and_wait_for_room_in_its_quota() {
    let rig = Rig::on(Backend::Kubernetes);
    let namespace = rig.namespace();
    let container =
        json!({"name": "a", "image": DEFAULT_IMAGE, "resources": {"limits": {"cpu": "100m"}}});
    let taker = json!({"schedulingGates": [{"name": "never"}], "containers": [container]});
    apply(
        &rig,
        [json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "taker"}, "spec": taker})],
    );
    let cli = probe(&rig, "pod-networking", &json!({}));
    let limits = json!({"limits": [{"type": "Container", "min": {"cpu": "50m"}}]});
    apply(
        &rig,
        [
            json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "least"}, "spec": limits}),
        ],
    );
    set_quota(&rig, &json!({"pods": "3", "limits.cpu": "4"}));
    let mut run = cli.spawn();
    run.wait_for_stderr("Waiting. Cannot create a Pod");
    // That may be the server, while the one of the first try still counts.
    let is_probe = |pod: &Value| pod["metadata"]["labels"]["testrig.dev/probe"].is_string();
    let server = wait_for("the server", || namespace.list("pods").into_iter().find(is_probe));
    let container = &server["spec"]["containers"][0];
    assert_eq!(container["securityContext"]["runAsUser"], USER);
    assert_eq!(container["resources"]["requests"]["cpu"], "50m");
    assert_eq!(server["metadata"]["annotations"][UNDISTURBED], "true");
    assert_eq!(server["spec"]["nodeSelector"]["kubernetes.io/os"], "linux");
    namespace.kubectl(&["delete", "pod/taker"]);
    run.finish().assert_verdict("passed", ": reached");
}

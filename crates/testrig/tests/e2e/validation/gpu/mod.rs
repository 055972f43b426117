//! The validators of a GPU cluster. This one has no GPU, so all of that is stand-ins.

mod cluster;
mod controllers;
mod faults;

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, Signal, settings};

use super::direct::{Judged, probe};
use super::snapshots::table_value;
use super::{assert_only_reports_remain, stored_report};
use cluster::{GKE_ACCELERATOR, GpuCluster};
use controllers::{Binds, Controllers};

const DEPLOYMENT: [&str; 6] = [
    "expected-resources",
    "operator-health",
    "gpu-operator-version",
    "check-nvidia-smi",
    "gke-gpu-nic-networks",
    "gke-gpu-nic-topology",
];
const CONFORMANCE: [&str; 8] = [
    "dra-support",
    "gang-scheduling",
    "accelerator-metrics",
    "secure-accelerator-access",
    "driver-runtime-management",
    "workload-sandboxing",
    "gpu-operator-health",
    "platform-health",
];

/// Has all its components in `namespace`, and is met by a [`GpuCluster`] there.
fn recipe(namespace: &str) -> Value {
    let expected = [
        ("Deployment", "gpu-operator"),
        ("DaemonSet", "nvidia-dcgm-exporter"),
        ("StatefulSet", "store"),
    ]
    .map(|(kind, name)| json!({"kind": kind, "name": name}));
    let claims = json!({"resources": {"gpus": {"enabled": true}}});
    json!({
        "constraints": [
            {"name": "GPU.smi.driver", "value": ">= 580"},
            {"name": "NodeTopology.gpu-nodes.label", "value": "kubernetes.io/os=linux"},
            {"name": format!("NodeTopology.label.{GKE_ACCELERATOR}"), "value": "nvidia-h100-mega-80gb|node-1"},
        ],
        "componentRefs": [
            {"name": "gpu-operator", "namespace": namespace, "expectedResources": expected},
            {"name": "nvidia-dra-driver-gpu", "namespace": namespace, "overrides": claims},
            {"name": "kai-scheduler", "namespace": namespace},
            {"name": "gke-nccl-tcpxo"},
        ],
        "validation": {
            "deployment": {"checks": DEPLOYMENT, "constraints": [
                {"name": "Deployment.gpu-operator.version", "value": ">= v24.6.0"},
                {"name": "Deployment.gpu-driver.version", "value": ">= 580.65"},
            ]},
            "conformance": {"checks": CONFORMANCE},
        },
    })
}

/// One test, because it has the cluster to itself and the set-up is much of its time.
#[test]
#[ignore = "needs node, exclusive"]
fn on_a_stand_in_gpu_cluster_validators_pass_and_then_find_each_fault() {
    let rig = Rig::exclusive(Backend::Kubernetes);
    let cluster = GpuCluster::pretend(&rig);
    every_validator_passes_with_the_runs_own_rights(&cluster);
    a_terminated_validator_removes_its_gpu_pod(&cluster);
    faults::find_each(&cluster);
    assert_eq!(cluster.kubectl(&["get", "pods,resourceclaims", "-l", "testrig.dev/probe"]), "");
}

fn every_validator_passes_with_the_runs_own_rights(GpuCluster { rig, images }: &GpuCluster) {
    let _controllers = Controllers::start(rig, Binds::AllOrNone);
    rig.write("recipe.json", recipe(rig.namespace().name()).to_string());
    let testrig = |args: &[&str]| rig.testrig(args).env("TESTRIG_IMAGE", settings::image());
    let unclaimed =
        testrig(&["snapshot", "--format=table", "--gpu-image", &images.two_gpus]).spawn();
    let run =
        testrig(&["validate", "-r", "recipe.json", "--jobs=4", "--gpu-image", &images.one_gpu])
            .env("AICR_DRIVER_RUNTIME_IMAGE", &images.one_gpu)
            .env("AICR_SANDBOX_PROBE_IMAGE", &images.one_gpu)
            .with_ctrf()
            .finish();
    assert_eq!(table_value(&unclaimed.finish(), "GPU.smi.gpu-count"), "2");
    let report = run.assert_code(0).assert_stderr_has("with a GPU claimed").ctrf();
    assert!(report.statuses().values().all(|it| *it == "passed"), "{run}");
    report
        .assert_entry("check-nvidia-smi", "passed", "has the driver 580.82.07")
        .assert_entry("dra-support", "passed", "got a GPU by DRA")
        .assert_entry("secure-accelerator-access", "passed", "got a GPU by DRA")
        .assert_entry("driver-runtime-management", "passed", "as driverVersion says");
    assert_eq!(
        stored_report(rig, report.run_id(), "conformance").entries().len(),
        CONFORMANCE.len()
    );
    assert_only_reports_remain(rig, report.run_id());
}

fn a_terminated_validator_removes_its_gpu_pod(cluster: &GpuCluster) {
    let cli = probe(cluster.rig, "check-nvidia-smi", &json!({}));
    let mut run = cli.env("TESTRIG_GPU_IMAGE", &cluster.images.hanging).spawn();
    let probes = || cluster.kubectl(&["get", "pods", "-l", "testrig.dev/probe", "-o", "yaml"]);
    run.wait_until("a pod with the GPU", |_| probes().contains("nvidia.com/gpu: \"1\""));
    run.signal(Signal::TERM);
    run.finish().assert_verdict("other", "SIGTERM");
    assert!(!probes().contains("nvidia.com/gpu"));
}

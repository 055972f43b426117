//! The built-in validators. The cluster has no GPU, so GPU parts are stand-ins.

use serde_json::{Value, json};
use testrig_testkit::{
    Backend, Cli, Ctrf, DEFAULT_IMAGE, Image, Namespace, Rig, Signal, wait_until,
};

use super::{SNAPSHOT, assert_only_reports_remain, delete_run, stored_report};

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
    report.assert_statuses(&[
        ("nodes-ready", "passed"),
        ("expected-resources", "skipped"),
        ("operator-health", "skipped"),
        ("gpu-operator-version", "skipped"),
        ("check-nvidia-smi", "skipped"),
        ("pod-networking", "passed"),
        ("dra-support", "skipped"),
        ("pod-startup-latency", "passed"),
        ("network-throughput", "passed"),
    ]);
    assert_eq!(
        report.stdout("pod-networking").iter().filter(|l| l.ends_with(": reached")).count(),
        3
    );
    report.assert_entry("network-throughput", "passed", "Gbit/s");
    assert!(was_stored && !in_default_namespace());
}

fn validate<'a>(rig: &'a Rig, recipe: Value) -> Cli<'a> {
    rig.write("recipe.json", recipe.to_string());
    rig.write("snapshot.yaml", SNAPSHOT);
    let flags =
        ["validate", "-r", "recipe.json", "-s", "snapshot.yaml", "--keep-going", "--jobs", "3"];
    rig.testrig(flags).with_ctrf()
}

#[test]
#[ignore = "needs cluster"]
fn a_recipe_that_the_cluster_cannot_meet_fails_even_in_a_restricted_namespace() {
    let rig = Rig::on(Backend::Kubernetes);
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
                {"kind": "Secret", "name": "key"},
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
        .assert_entry("expected-resources", "passed", "Secrets are not checked")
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

/// Makes the cluster look as if it had two GPUs and their software, until it is dropped.
struct GpuCluster<'a>(&'a Namespace);

impl<'a> GpuCluster<'a> {
    fn pretend(namespace: &'a Namespace) -> Self {
        let cluster = Self(namespace);
        cluster.advertise(json!("2"));
        let pod = |app: &str| {
            let container =
                json!({"name": "main", "image": DEFAULT_IMAGE, "args": ["sleep", "600"]});
            json!({
                "selector": {"matchLabels": {"app": app}},
                "template": {
                    "metadata": {"labels": {"app": app}},
                    "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]},
                },
            })
        };
        let object = |api_version: &str, kind: &str, name: &str, spec: Value| {
            let labels =
                json!({"stand-in": namespace.name(), "app.kubernetes.io/version": "v25.3.0"});
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec})
        };
        let slice = json!({
            "driver": "gpu.example.com", "allNodes": true, "devices": [{"name": "gpu-0"}],
            "pool": {"name": "pool", "generation": 1, "resourceSliceCount": 1},
        });
        let items = [
            object("apps/v1", "Deployment", "gpu-operator", pod("gpu-operator")),
            object("apps/v1", "DaemonSet", "driver", pod("driver")),
            object("apps/v1", "StatefulSet", "store", pod("store")),
            object("resource.k8s.io/v1", "DeviceClass", "gpu.example.com", json!({})),
            object("resource.k8s.io/v1", "ResourceSlice", "stand-in", slice),
        ];
        namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        namespace.kubectl(&[
            "rollout",
            "status",
            "deployments,daemonsets,statefulsets",
            "--timeout=3m",
        ]);
        cluster
    }

    fn advertise(&self, count: Value) {
        let gpus = json!({"nvidia.com/gpu": count});
        let patch = json!({"status": {"capacity": gpus, "allocatable": gpus}}).to_string();
        let node = self.0.kubectl(&["get", "nodes", "-l", "!stand-in", "-o", "name"]);
        self.0.kubectl(&[
            "patch",
            node.trim(),
            "--subresource=status",
            "--type=merge",
            "-p",
            &patch,
        ]);
    }

    fn break_it(&self) {
        let node = json!({"name": "no-kubelet", "labels": {"stand-in": self.0.name()}});
        self.0.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": node}).to_string());
        self.0.kubectl(&["set", "image", "deployment/gpu-operator", "main=localhost/absent:1"]);
        self.0.kubectl(&["delete", "resourceslice/stand-in", "statefulset/store"]);
        wait_until("the operator's new pod", || {
            self.0.kubectl(&["get", "pods", "-o", "yaml"]).contains("absent:1")
        });
    }
}

impl Drop for GpuCluster<'_> {
    fn drop(&mut self) {
        let kinds = "nodes,deviceclasses,resourceslices,deployments,daemonsets,statefulsets";
        self.0.kubectl(&["delete", kinds, "-l", &format!("stand-in={}", self.0.name())]);
        self.0.kubectl(&["delete", "pods", "-l", "app"]);
        self.advertise(Value::Null);
    }
}

fn gpu_image(rig: &Rig, nvidia_smi: &str) -> String {
    rig.load(
        Image::busybox().file("/usr/local/bin/nvidia-smi", format!("#!/bin/sh\n{nvidia_smi}\n")),
    )
}

const TWO_GPUS: &str = r#"case "$*" in
-L) echo 'GPU 0: NVIDIA H100 (UUID: GPU-a)'; echo 'GPU 1: NVIDIA H100 (UUID: GPU-b)' ;;
'-q -x') echo '<nvidia_smi_log><driver_version>580.82.07</driver_version><gpu></gpu>'
    yes '' | head -n 5000; echo '<gpu></gpu></nvidia_smi_log>' ;;
*) exit 2 ;;
esac"#;

fn gpu_recipe(operator_version: &str, conformance: &[&str], namespace: &str) -> Value {
    let expected =
        [("Deployment", "gpu-operator"), ("DaemonSet", "driver"), ("StatefulSet", "store")]
            .map(|(kind, name)| json!({"kind": kind, "name": name}));
    json!({
        "componentRefs": [{"name": "stack", "namespace": namespace, "expectedResources": expected}],
        "validation": {
            "deployment": {
                "checks": ["nodes-ready", "expected-resources", "operator-health", "gpu-operator-version", "check-nvidia-smi"],
                "constraints": [{"name": "Deployment.gpu-operator.version", "value": operator_version}],
            },
            "conformance": {"checks": conformance},
        },
    })
}

/// One test, because it has the cluster to itself and the set-up is most of its time.
#[test]
#[ignore = "needs cluster, node"]
fn on_a_stand_in_gpu_cluster_validators_pass_and_then_find_each_fault() {
    let rig = Rig::exclusive(Backend::Kubernetes);
    let namespace = rig.namespace();
    let cluster = GpuCluster::pretend(namespace);

    let working = gpu_image(&rig, TWO_GPUS);
    let snapshot = rig.testrig(["snapshot", "--format", "table", "--gpu-image", &working]).finish();
    let value = |path| super::snapshots::table_value(&snapshot, path);
    assert_eq!((value("GPU.smi.driver"), value("GPU.smi.gpu-count")), ("580.82.07", "2"));

    let recipe = gpu_recipe(">= v24.6.0", &["dra-support"], namespace.name());
    let report =
        validate(&rig, recipe).args(["--gpu-image", &working]).finish().assert_code(0).ctrf();
    assert_eq!(report.json["results"]["summary"]["passed"], 6, "{:?}", report.statuses());
    assert_only_reports_remain(&rig, report.run_id());

    a_terminated_validator_removes_its_gpu_pod(&rig);

    cluster.break_it();
    let node = namespace.node();
    let _no_dns = node.stop("coredns");
    rig.write(
        "impatient.yaml",
        "validators: [{name: pod-networking, phase: conformance, image: testrig, timeout: 25s}]",
    );
    let one_gpu = gpu_image(&rig, "echo 'GPU 0: NVIDIA H100 (UUID: GPU-a)'");
    let recipe = gpu_recipe(">= v25.10.0", &["dra-support", "pod-networking"], namespace.name());
    let run = validate(&rig, recipe)
        .args(["--catalog", "impatient.yaml", "--gpu-image", &one_gpu])
        .finish();
    let report: Ctrf = run.assert_code(1).ctrf();
    report
        .assert_entry("nodes-ready", "failed", "Node no-kubelet")
        .assert_entry("expected-resources", "failed", "gpu-operator: 1 pods are not updated yet")
        .assert_entry("expected-resources", "failed", "store: not found")
        .assert_entry("operator-health", "failed", "not ready")
        .assert_entry("gpu-operator-version", "failed", "v25.3.0, which does not meet")
        .assert_entry("check-nvidia-smi", "failed", "sees 1 GPUs, and 2 are advertised")
        .assert_entry("dra-support", "failed", "No DRA driver publishes a device")
        .assert_entry("pod-networking", "failed", "the name does not resolve");
    assert!(!report.message("pod-networking").contains("By address"));
    assert_eq!(stored_report(&rig, report.run_id(), "deployment").entries().len(), 5);
}

/// With `--no-cleanup` there is no sweep, so only the validator can have removed the pod.
fn a_terminated_validator_removes_its_gpu_pod(rig: &Rig) {
    let hanging = gpu_image(rig, "exec sleep 600");
    let recipe = json!({"validation": {"deployment": {"checks": ["check-nvidia-smi"]}}});
    let mut run = validate(rig, recipe).args(["--no-cleanup", "--gpu-image", &hanging]).spawn();
    let probes =
        || rig.namespace().kubectl(&["get", "pods", "-l", "testrig.dev/probe", "-o", "yaml"]);
    run.wait_until("a pod with both GPUs", |_| probes().contains("nvidia.com/gpu: \"2\""));
    run.signal(Signal::TERM);
    let report = run.finish().assert_code(130).ctrf();
    assert!(!probes().contains("nvidia.com/gpu"));
    delete_run(rig, report.run_id());
}

//! Breaks a [`GpuCluster`] bit by bit, and has each validator find its faults.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};
use testrig_testkit::{Cli, DEFAULT_IMAGE, Running, wait_until};

use super::cluster::{
    CLIQUE, DRIVER_LABEL, GKE_ACCELERATOR, GpuCluster, METRICS, NIC_INFO, REPLICAS, nic_info,
    object, slice,
};
use super::controllers::{Binds, Controllers};
use super::recipe;
use crate::faults::Webhook;
use crate::validation::direct::{Judged, TIMEOUT, check, patch, probe};
use crate::validation::nodes::readiness;

const SMI: &str = "check-nvidia-smi";
const ACCESS: &str = "secure-accelerator-access";
const RUNTIME: &str = "driver-runtime-management";
const SANDBOXING: &str = "workload-sandboxing";
const CLASS: &str = "AICR_SANDBOX_RUNTIME_CLASS";
const POLICY: &str = "TESTRIG_GPU_ALLOCATION_POLICY";
const BY_PLUGIN: &str = "device-plugin-extended-resource";

pub fn find_each(cluster: &GpuCluster) {
    let scene = Scene { cluster, recipe: recipe(cluster.rig.namespace().name()) };
    scene.of_pods_that_run();
    scene.of_isolation();
    // Neither of the next two needs the one GPU, so this pod runs meanwhile.
    let blind = scene.probe_in(SMI, &cluster.images.no_gpu).spawn();
    scene.of_the_exporters_page();
    scene.of_pod_groups();
    blind.finish().assert_verdict("failed", "sees 0 GPUs in a pod with 1");
    scene.of_dra();
    scene.of_the_advertised_driver();
    scene.of_shared_and_partitioned_gpus();
    scene.of_gpu_nodes();
    scene.of_gkes_networks();
    scene.of_the_operator();
}

struct Scene<'a> {
    cluster: &'a GpuCluster<'a>,
    recipe: Value,
}

#[track_caller]
fn assert_each<const N: usize>(cases: [(Cli, &str, &str); N]) {
    let runs: [(Running, _, _); N] = cases.map(|(cli, status, text)| (cli.spawn(), status, text));
    for (run, status, text) in runs {
        run.finish().assert_verdict(status, text);
    }
}

impl Scene<'_> {
    fn check(&self, name: &str) -> Cli<'_> {
        check(self.cluster.rig, name, &self.recipe)
    }

    /// Its pods run busybox, which has no `nvidia-smi`.
    fn probe(&self, name: &str) -> Cli<'_> {
        probe(self.cluster.rig, name, &self.recipe)
    }

    fn probe_in(&self, name: &str, image: &str) -> Cli<'_> {
        let cli = self.probe(name).env(POLICY, BY_PLUGIN);
        cli.env("TESTRIG_GPU_IMAGE", image).env("AICR_DRIVER_RUNTIME_IMAGE", image)
    }

    #[track_caller]
    fn fails(&self, name: &str, text: &str) {
        self.check(name).finish().assert_verdict("failed", text);
    }

    fn patch(&self, object: &str, change: Value) {
        patch(self.cluster.rig, object, change);
    }

    fn label(&self, key: &str, value: Value) {
        self.patch("node/node-1", json!({"metadata": {"labels": {key: value}}}));
    }

    fn of_pods_that_run(&self) {
        let GpuCluster { rig, images } = self.cluster;
        let unheard = self.probe("gang-scheduling").env(TIMEOUT, "2s").spawn();
        self.probe_in(SMI, &images.two_gpus)
            .finish()
            .assert_verdict("failed", "sees 2 GPUs in a pod with 1");
        unheard.finish().assert_verdict("failed", "A group that fits did not complete");

        let _controllers = Controllers::start(rig, Binds::ThoseThatFit);
        assert_each([
            (
                self.probe("gang-scheduling"),
                "failed",
                "of a group that does not fit: bound to node-1",
            ),
            (self.probe("dra-support"), "failed", "got a GPU by DRA, but nvidia-smi exited 127"),
            (self.probe(RUNTIME), "failed", "nvidia-smi exited 127"),
            (
                self.probe(RUNTIME).env("AICR_DRIVER_RUNTIME_IMAGE", &images.no_driver),
                "failed",
                "nvidia-smi exited 0 with ``",
            ),
            (
                self.probe(ACCESS).env("TESTRIG_GPU_IMAGE", &images.no_gpu),
                "failed",
                "got a GPU by DRA, but nvidia-smi lists none",
            ),
            (self.probe_in(ACCESS, &images.two_gpus), "failed", "by the device plugin, and sees 2"),
            (self.probe(SANDBOXING), "failed", "sees the node's kernel"),
            (self.check(SANDBOXING).env(CLASS, "kata"), "failed", "no RuntimeClass kata"),
            (
                self.check(SANDBOXING).env(CLASS, "nowhere"),
                "failed",
                "No usable node has the RuntimeClass nowhere",
            ),
        ]);
    }

    fn of_isolation(&self) {
        let GpuCluster { rig, images } = self.cluster;
        // Its pod runs while the webhook starts.
        let driverless = self.probe_in(SMI, &images.no_driver).spawn();
        self.cluster.kubectl(&["delete", "runtimeclass/gvisor"]);
        self.fails(SANDBOXING, "no RuntimeClass for gVisor or Kata");
        let webhook = Webhook::start(rig);
        driverless.finish().assert_verdict("failed", "nvidia-smi names no driver");

        webhook.break_isolation_of_probes();
        // Two classes, since a message names only the first few leaks. The image hides the kernel.
        let [processes, network] = ["host-processes", "host-network"].map(|class| {
            let cli = self.probe(SANDBOXING).env(CLASS, class);
            cli.env("AICR_SANDBOX_PROBE_IMAGE", &images.one_gpu).spawn()
        });
        self.probe_in(ACCESS, &images.one_gpu)
            .finish()
            .assert_verdict("failed", "mounts the host's /dev/null")
            .assert_verdict("failed", "Its container helper is privileged");
        processes.finish().assert_verdict("failed", "sees the node's process ");
        network
            .finish()
            .assert_verdict("failed", "sees the node's path /var/lib/kubelet")
            .assert_verdict("failed", "sees the node's interface ");
    }

    fn of_pod_groups(&self) {
        let cluster = self.cluster;
        // Any that a validator has left would go with their definition.
        assert_eq!(cluster.kubectl(&["get", "podgroups"]), "");
        cluster.kubectl(&["delete", "crd/podgroups.scheduling.run.ai"]);
        wait_until("KAI's group to go", || !cluster.kubectl(&["api-versions"]).contains("run.ai"));
        self.fails("gang-scheduling", "does not serve KAI's PodGroups");
    }

    fn of_the_exporters_page(&self) {
        let second = r#"DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-b"} 7"#;
        for (answer, text) in [
            (format!("200 OK\r\n\r\n{METRICS}{second}"), "GPU GPU-b: no DCGM_FI_DEV_FB_USED"),
            (
                format!("200 OK\r\n\r\n{}", METRICS.replace("} 0", "} NaN")),
                "no DCGM_FI_DEV_GPU_UTIL",
            ),
            ("200 OK\r\n\r\ngo_goroutines 9\n".into(), "no metric of any GPU"),
            ("503 Busy\r\n\r\n".into(), "Cannot read"),
        ] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("http://{}/metrics", listener.local_addr().unwrap());
            let cli = self.check("accelerator-metrics").env("TESTRIG_METRICS_URL", url);
            // With no time to spare, it asks once.
            let mut run = cli.env(TIMEOUT, "0s").spawn();
            listener.set_nonblocking(true).unwrap();
            run.wait_until("its request", |_| {
                let Ok((mut stream, _)) = listener.accept() else { return false };
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.0 {answer}").is_ok()
            });
            run.finish().assert_verdict("failed", text);
        }
    }

    fn of_dra(&self) {
        let cluster = self.cluster;
        let elsewhere = check(cluster.rig, "dra-support", &recipe("default")).finish();
        elsewhere.assert_verdict("failed", "-controller: not found");
        elsewhere.assert_verdict("failed", "-kubelet-plugin: not found");
        cluster.kubectl(&["cordon", "node-1"]);
        self.fails("dra-support", "1 on no Ready, uncordoned node");
        cluster.kubectl(&["uncordon", "node-1"]);
        cluster.add([slice("gpu.nvidia.com", 2)]);
        self.fails("dra-support", "1 in an incomplete pool");
        let mut newer = slice("gpu.nvidia.com", 1);
        newer["metadata"]["name"] = "newer".into();
        newer["spec"]["pool"]["generation"] = json!(2);
        newer["spec"]["devices"] = json!([]);
        cluster.add([newer]);
        self.fails("dra-support", "1 in an outdated slice");
        cluster.kubectl(&["delete", "resourceslice/gpu.nvidia.com", "resourceslice/newer"]);
        assert_each([
            (check(cluster.rig, "dra-support", &json!({})), "failed", "No DRA driver publishes"),
            (
                self.check(ACCESS)
                    .env("TESTRIG_GPU_IMAGE", DEFAULT_IMAGE)
                    .env(POLICY, "dra-resource-claim"),
                "failed",
                "offers a GPU by DRA",
            ),
        ]);
        cluster.add([slice("gpu.example.com", 1)]);
        self.fails("dra-support", "compute-domain.nvidia.com publish none");
        cluster.add([slice("compute-domain.nvidia.com", 1)]);
        self.label(CLIQUE, json!("a"));
        self.check("dra-support")
            .finish()
            .assert_verdict("passed", "none was claimed. IMEX channels");
        cluster.kubectl(&["delete", "deviceclass/gpu.nvidia.com"]);
        self.fails("dra-support", "no DeviceClass");
    }

    /// No DRA device has a version by now.
    fn of_the_advertised_driver(&self) {
        let run = || self.probe_in(RUNTIME, &self.cluster.images.one_gpu).finish();
        run()
            .assert_verdict("passed", "Warning: nvidia-smi on node-1 reports the driver 580.82.07");
        self.label(DRIVER_LABEL, json!("570.1.2"));
        run().assert_verdict("failed", "driver-version.full says 570.1.2");
    }

    fn of_shared_and_partitioned_gpus(&self) {
        self.label(REPLICAS, json!("4"));
        self.cluster.advertise([json!("4"), json!("2")]);
        let run = self.probe_in(SMI, &self.cluster.images.one_gpu).finish();
        // The shared GPU comes first, so that has passed.
        run.assert_verdict("failed", "sees 1 GPUs in a pod with 2 nvidia.com/mig-1g.5gb");
        self.label(REPLICAS, Value::Null);
        self.cluster.advertise([json!("1"), Value::Null]);
    }

    fn of_gpu_nodes(&self) {
        let cluster @ GpuCluster { rig, images } = self.cluster;
        let elsewhere = self.check(SMI).env("AICR_NODE_SELECTOR", "no=such").finish();
        elsewhere.assert_verdict("failed", "No GPU node matches --node-selector");
        let gpus = json!({"nvidia.com/gpu": "8"});
        let node = |name: &str, ready, cordoned: bool| {
            let mut node = object("v1", "Node", name, json!({"unschedulable": cordoned}));
            node["status"] = readiness(ready);
            (node["status"]["capacity"], node["status"]["allocatable"]) =
                (gpus.clone(), gpus.clone());
            node["metadata"]["labels"] = json!({GKE_ACCELERATOR: "nvidia-h100-mega-80gb"});
            node
        };
        cluster.add([node("parked", "True", true)]);
        let mut newer = self.recipe.clone();
        newer["validation"]["deployment"]["constraints"][1]["value"] = ">= 590".into();
        let outdated = probe(rig, SMI, &newer).env("TESTRIG_GPU_IMAGE", &images.one_gpu).finish();
        outdated.assert_verdict("failed", "node-1 has the driver 580.82.07, which does not meet");
        outdated.assert_verdict("failed", "Left out: parked (cordoned)");

        let container = json!({"name": "a", "image": DEFAULT_IMAGE, "args": ["sleep", "900"], "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let holder = json!({"nodeName": "node-1", "terminationGracePeriodSeconds": 0, "containers": [container]});
        cluster.add([object("v1", "Pod", "holder", holder)]);
        let smi = |recipe| check(rig, SMI, recipe).env("TESTRIG_GPU_IMAGE", DEFAULT_IMAGE).finish();
        let unconstrained = json!({});
        smi(&unconstrained).assert_verdict("skipped", "node-1 (busy with pod");
        smi(&self.recipe)
            .assert_verdict("failed", "Deployment.gpu-driver.version cannot be measured");
        let mut bare = object("v1", "Node", "bare", Value::Null);
        bare["status"] = readiness("True");
        bare["metadata"]["labels"] = json!({"nvidia.com/gpu.present": "true"});
        cluster.add([node("dead", "Unknown", false), bare]);
        self.patch("node/parked", json!({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}));
        cluster.kubectl(&["uncordon", "parked"]);
        smi(&unconstrained)
            .assert_verdict("failed", "Node bare: it is labelled as a GPU node, but advertises no")
            .assert_verdict("failed", "Node dead: it is not Ready")
            .assert_verdict("failed", "Node parked: only 7 of its 8 nvidia.com/gpu");

        let topology = "gke-gpu-nic-topology";
        let annotate =
            |node, nics| self.patch(node, json!({"metadata": {"annotations": {NIC_INFO: nics}}}));
        annotate("node/dead", nic_info(1..=8, 0));
        let crowded = nic_info(1..=8, 0).as_str().unwrap().replace("0000:08", "0000:07");
        for (nics, text) in [
            (json!(crowded), "two of its NICs share a PCI slot"),
            (nic_info(1..=9, 0), "Node parked: it has eth9"),
            (nic_info(1..=7, 0), "no PCI slot for eth8"),
            (nic_info(1..=8, 1), "Node parked: it has a NIC in the PCI slot 0000:09:00.0"),
        ] {
            annotate("node/parked", nics);
            self.fails(topology, text);
        }
        cluster.kubectl(&["delete", "node/parked", "node/dead", "node/bare"]);
        annotate("node/node-1", json!("{"));
        self.check(topology).finish().assert_verdict("skipped", "No node has a readable");
        self.label(GKE_ACCELERATOR, Value::Null);
        self.fails(topology, "which TCPXO needs");
    }

    fn of_gkes_networks(&self) {
        self.cluster.kubectl(&["delete", "network/gpu-nic-0", "gkenetworkparamset/gpu-nic-1"]);
        self.patch("network/gpu-nic-2", json!({"spec": {"parametersRef": null}}));
        self.patch("network/gpu-nic-3", json!({"status": null}));
        let run = self.check("gke-gpu-nic-networks").finish();
        for text in
            ["7 of 8", "gpu-nic-1 does not exist", "gpu-nic-2: it names no", "gpu-nic-3: not Ready"]
        {
            run.assert_verdict("failed", text);
        }
    }

    fn of_the_operator(&self) {
        let (cluster, health) = (self.cluster, "gpu-operator-health");
        self.patch("clusterpolicy/cluster-policy", json!({"status": {"state": "notReady"}}));
        self.fails(health, "its state is notReady");
        cluster.kubectl(&[
            "delete",
            "clusterpolicy/cluster-policy",
            "daemonset/nvidia-dcgm-exporter",
        ]);
        let nowhere = json!({"nodeSelector": {"no": "such"}});
        self.patch("deployment/gpu-operator", json!({"spec": {"template": {"spec": nowhere}}}));
        wait_until("the operator's new pod", || {
            cluster.kubectl(&["get", "deployment/gpu-operator", "-o=jsonpath={.status.replicas}"])
                == "2"
        });
        let run = self.check(health).finish();
        for text in
            ["not updated yet", "cluster-policy: not found", "nvidia-dcgm-exporter: not found"]
        {
            run.assert_verdict("failed", text);
        }
        let mut newer = self.recipe.clone();
        newer["validation"]["deployment"]["constraints"][0]["value"] = ">= v25.10.0".into();
        let on_openshift =
            json!({"componentRefs": [{"name": "gpu-operator-ocp", "namespace": "default"}]});
        assert_each([
            (self.check("operator-health"), "failed", "not ready"),
            (self.check("gang-scheduling"), "failed", "not updated yet"),
            (
                check(cluster.rig, "gang-scheduling", &recipe("default")),
                "failed",
                "default has no Deployment",
            ),
            (
                check(cluster.rig, "gpu-operator-version", &newer),
                "failed",
                "v25.3.0, which does not meet",
            ),
            (
                check(cluster.rig, health, &on_openshift),
                "failed",
                "there is none in namespace default",
            ),
        ]);
        let unlabelled = json!({"labels": {"app.kubernetes.io/version": null}});
        self.patch(
            "deployment/gpu-operator",
            json!({"metadata": unlabelled, "spec": {"replicas": 0}}),
        );
        cluster.advertise(Default::default());
        wait_until("the operator's pods to go", || {
            cluster.kubectl(&["get", "pods", "-l", "app=gpu-operator"]).is_empty()
        });
        assert_each([
            (self.check("operator-health"), "failed", "Deployment has no pod"),
            (self.check("gpu-operator-version"), "failed", "nor a tagged image"),
            (check(cluster.rig, SMI, &on_openshift), "failed", "has gpu-operator-ocp, and no node"),
        ]);
    }
}

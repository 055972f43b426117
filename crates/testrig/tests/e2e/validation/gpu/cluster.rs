//! Makes the cluster look as if it had a GPU and NVIDIA's software.

use serde_json::{Value, json};
use testrig_testkit::{Image, Rig};

use crate::validation::direct::{apply, definition, patch, workload};

pub const GKE_ACCELERATOR: &str = "cloud.google.com/gke-accelerator";
pub const NIC_INFO: &str = "networking.gke.io/nic-info";
pub const DRIVER_LABEL: &str = "nvidia.com/cuda.driver-version.full";
pub const CLIQUE: &str = "nvidia.com/gpu.clique";
pub const REPLICAS: &str = "nvidia.com/gpu.replicas";
pub const METRICS: &str = r#"# TYPE DCGM_FI_DEV_GPU_UTIL gauge
DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a"} 0
DCGM_FI_DEV_FB_USED{gpu="0",UUID="GPU-a"} 512
"#;
const OWN: &str = "stand-in";
const IDLE: &str = "exec sleep 900";

/// Images with stand-ins for `nvidia-smi`.
pub struct Images {
    /// As on GKE: the driver is off the image's paths, and works only in a pod that claims a GPU.
    pub one_gpu: String,
    pub two_gpus: String,
    pub no_gpu: String,
    /// Lists one GPU, and answers nothing else.
    pub no_driver: String,
    pub hanging: String,
}

impl Images {
    fn load(rig: &Rig) -> Self {
        let smi = |gpus: usize, first: &str| {
            format!(
                r#"#!/bin/sh
{first}
case "$*" in
-L) for n in $(seq {gpus}); do echo "GPU $n: NVIDIA H100 (UUID: GPU-$n)"; done ;;
'-q -x') echo '<nvidia_smi_log><driver_version>580.82.07</driver_version>'
    yes '' | head -n 5000; yes '<gpu></gpu>' | head -n {gpus}; echo '</nvidia_smi_log>' ;;
'--query-gpu=driver_version --format=csv,noheader') yes 580.82.07 | head -n {gpus} ;;
*) exit 2 ;;
esac"#
            )
        };
        let as_on_gke = r#"[ "$LD_LIBRARY_PATH,$NVIDIA_VISIBLE_DEVICES" = /usr/local/nvidia/lib64, ] || exit 9"#;
        // Each pod of this image names another kernel, as if it were in a sandbox.
        let sandbox = "#!/bin/sh\nexec /bin/sh -ec 'uname() { hostname; }; '\"$2\"";
        let one = Image::busybox().file("/usr/local/nvidia/bin/nvidia-smi", smi(1, as_on_gke));
        let on_path = |script| rig.load(Image::busybox().file("/usr/local/bin/nvidia-smi", script));
        Self {
            one_gpu: rig.load(one.file("/usr/local/bin/sh", sandbox)),
            two_gpus: on_path(smi(2, "")),
            no_gpu: on_path(smi(0, "")),
            no_driver: on_path(smi(1, r#"[ "$1" = -L ] || exit 0"#)),
            hanging: on_path(smi(1, IDLE)),
        }
    }
}

/// Dropping it restores the cluster.
pub struct GpuCluster<'a> {
    pub rig: &'a Rig,
    pub images: Images,
}

impl<'a> GpuCluster<'a> {
    pub fn pretend(rig: &'a Rig) -> Self {
        let cluster = Self { rig, images: Images::load(rig) };
        let serve = format!("cd /tmp; echo '{METRICS}' >metrics; exec httpd -f -p 9400");
        let mut operator = workload("Deployment", "gpu-operator", IDLE);
        operator["metadata"]["labels"] = json!({"app.kubernetes.io/version": "v25.3.0"});
        let service =
            json!({"selector": {"app": "nvidia-dcgm-exporter"}, "ports": [{"port": 9400}]});
        let never = json!({"selectors": [{"cel": {"expression": "false"}}]});
        let mut nowhere = runtime_class("nowhere");
        nowhere["scheduling"] = json!({"nodeSelector": {"no": "such"}});
        cluster.add([
            operator,
            workload("DaemonSet", "nvidia-dcgm-exporter", &serve),
            object("v1", "Service", "nvidia-dcgm-exporter", service),
            workload("Deployment", "nvidia-dra-driver-gpu-controller", IDLE),
            workload("DaemonSet", "nvidia-dra-driver-gpu-kubelet-plugin", IDLE),
            workload("StatefulSet", "store", IDLE),
            definition("nvidia.com/v1", "ClusterPolicy", "clusterpolicies", "Cluster"),
            definition(GKE, "Network", "networks", "Cluster"),
            definition(GKE, "GKENetworkParamSet", "gkenetworkparamsets", "Cluster"),
            definition("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups", "Namespaced"),
            // No kubelet plugin could prepare a device, so claims are left to `Controllers`.
            object(DRA, "DeviceClass", "gpu.nvidia.com", never),
            slice("gpu.nvidia.com", 1),
            runtime_class("gvisor"),
            // `Webhook` gives their pods what their names say.
            runtime_class("host-processes"),
            runtime_class("host-network"),
            nowhere,
        ]);
        cluster.kubectl(&["wait", "--for=condition=Established", "crds", "-l", OWN]);
        let mut policy = object("nvidia.com/v1", "ClusterPolicy", "cluster-policy", Value::Null);
        policy["status"] = json!({"state": "ready"});
        cluster.add((0..8).flat_map(network).chain([policy]));
        cluster.describe_node(json!("1"), json!("nvidia-h100-mega-80gb"), nic_info(1..=8, 0));
        cluster.kubectl(&[
            "rollout",
            "status",
            "deployments,daemonsets,statefulsets",
            "--timeout=3m",
        ]);
        cluster
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.rig.namespace().kubectl(args)
    }

    /// Objects that go when this is dropped.
    pub fn add(&self, objects: impl IntoIterator<Item = Value>) {
        let own = |mut object: Value| {
            object["metadata"]["labels"][OWN] = "true".into();
            object.as_object_mut().unwrap().retain(|_, it| !it.is_null());
            object
        };
        apply(self.rig, objects.into_iter().map(own));
    }

    pub fn advertise(&self, [whole, parts]: [Value; 2]) {
        let gpus = json!({"nvidia.com/gpu": whole, "nvidia.com/mig-1g.5gb": parts});
        let status = json!({"capacity": gpus, "allocatable": gpus});
        patch(self.rig, "node/node-1", json!({"status": status}));
    }

    fn describe_node(&self, gpus: Value, accelerator: Value, nics: Value) {
        self.advertise([gpus, Value::Null]);
        let labels =
            json!({GKE_ACCELERATOR: accelerator, DRIVER_LABEL: null, CLIQUE: null, REPLICAS: null});
        let metadata = json!({"labels": labels, "annotations": {NIC_INFO: nics}});
        patch(
            self.rig,
            "node/node-1",
            json!({"metadata": metadata, "spec": {"unschedulable": null}}),
        );
    }
}

impl Drop for GpuCluster<'_> {
    fn drop(&mut self) {
        let kinds = "nodes,crds,deviceclasses,resourceslices,runtimeclasses,deployments,daemonsets,statefulsets,pods";
        self.kubectl(&["delete", kinds, "-l", OWN]);
        self.describe_node(Value::Null, Value::Null, Value::Null);
    }
}

const GKE: &str = "networking.gke.io/v1";
const DRA: &str = "resource.k8s.io/v1";

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// One device, in a pool that is to have `slices`.
pub fn slice(driver: &str, slices: u32) -> Value {
    let device = json!({"name": "gpu-0", "attributes": {"driverVersion": {"version": "580.82.7"}}});
    let pool = json!({"name": "node-1", "generation": 1, "resourceSliceCount": slices});
    let spec = json!({"driver": driver, "nodeName": "node-1", "devices": [device], "pool": pool});
    object(DRA, "ResourceSlice", driver, spec)
}

fn runtime_class(name: &str) -> Value {
    let mut class = object("node.k8s.io/v1", "RuntimeClass", name, Value::Null);
    class["handler"] = "runc".into();
    class
}

fn network(number: u32) -> [Value; 2] {
    let name = format!("gpu-nic-{number}");
    let reference = json!({"parametersRef": {"kind": "GKENetworkParamSet", "name": name}});
    let mut network = object(GKE, "Network", &name, reference);
    network["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    [network, object(GKE, "GKENetworkParamSet", &name, Value::Null)]
}

/// `eth0`, and these interfaces, whose PCI slots are moved by `shift`.
pub fn nic_info(numbers: impl Iterator<Item = u32>, shift: u32) -> Value {
    let nic = |n| json!({"birthName": format!("eth{n}"), "pciAddress": format!("0000:{:02x}:00.0", n + shift)});
    Value::from_iter([0].into_iter().chain(numbers).map(nic)).to_string().into()
}

//! The agent's fields, and the configuration for EKS Anywhere that they become.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_core::names::is_dns_label;

use crate::agents::shared::anywhere::{API_VERSION, ClusterConfig};
use crate::agents::shared::aws::CreationPolicy;
use crate::agents::shared::config::{Fields, Given};
use crate::agents::shared::values::{Base64, Version};
use crate::agents::shared::vcenter::{Ova, Site};

/// The one group of workers. EKS Anywhere demands it, and the agent empties it.
pub const WORKERS: &str = "md-0";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub name: String,
    pub control_plane_endpoint_ip: String,
    version: Option<Version>,
    pub creation_policy: Option<CreationPolicy>,
    pub kubeconfig_base64: Option<Base64>,
    pub mgmt_cluster_kubeconfig_base64: Option<Base64>,
    pub eks_a_release_manifest_url: Option<String>,
    #[serde(flatten)]
    pub ova: Ova,
    #[serde(flatten)]
    pub site: Site,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        Ova::rules(given);
        if given.get("name").as_str().is_some_and(|it| !it.contains("${") && !is_dns_label(it)) {
            given.refuse("name", "must have only lower-case letters, digits and `-`");
        }
        if given.is("creationPolicy", "never") {
            if !given.has("kubeconfigBase64") {
                given.require("mgmtClusterKubeconfigBase64", "unless `kubeconfigBase64` is given");
            }
            return;
        }
        let image = if given.has("ova") { "ova" } else { "ovaName" };
        for field in [
            "version",
            "mgmtClusterKubeconfigBase64",
            image,
            "vcenterDatacenter",
            "vcenterDatastore",
            "vcenterNetwork",
            "vcenterResourcePool",
            "vcenterWorkloadFolder",
        ] {
            given.require(field, "unless `creationPolicy` is `never`");
        }
    }
}

/// What only vCenter and the management cluster can tell.
#[derive(Default)]
pub struct Surroundings {
    pub management_name: String,
    pub server: String,
    pub thumbprint: String,
    pub template: String,
}

impl Config {
    pub fn version(&self) -> String {
        self.version.as_ref().map(Version::without_patch).unwrap_or_default()
    }

    /// The cluster has the size of TestSys's.
    pub fn for_eksctl(&self, around: &Surroundings) -> ClusterConfig {
        let (name, site) = (&self.name, &self.site);
        let machine_name = format!("{name}-node");
        let machines = json!({"kind": "VSphereMachineConfig", "name": machine_name});
        let cluster = json!({
            "kubernetesVersion": self.version(),
            "managementCluster": {"name": around.management_name},
            "datacenterRef": {"kind": "VSphereDatacenterConfig", "name": name},
            "clusterNetwork": {
                "cniConfig": {"cilium": {}},
                "pods": {"cidrBlocks": ["192.168.0.0/16"]},
                "services": {"cidrBlocks": ["10.96.0.0/12"]},
            },
            "controlPlaneConfiguration": {
                "count": 2, "endpoint": {"host": self.control_plane_endpoint_ip}, "machineGroupRef": machines,
            },
            "externalEtcdConfiguration": {"count": 3, "machineGroupRef": machines},
            "workerNodeGroupConfigurations": [{"name": WORKERS, "count": 1, "machineGroupRef": machines}],
        });
        let datacenter = json!({
            "server": around.server, "thumbprint": around.thumbprint, "insecure": false,
            "datacenter": site.vcenter_datacenter, "network": site.vcenter_network,
        });
        let machine = json!({
            "osFamily": "bottlerocket", "template": around.template,
            "numCPUs": 2, "memoryMiB": 8192, "diskGiB": 25,
            "datastore": site.vcenter_datastore, "folder": site.vcenter_workload_folder,
            "resourcePool": site.vcenter_resource_pool,
        });
        let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
        let objects = vec![
            object("Cluster", name, cluster),
            object("VSphereDatacenterConfig", name, datacenter),
            object("VSphereMachineConfig", &machine_name, machine),
        ];
        ClusterConfig { name: name.clone(), objects }
    }
}

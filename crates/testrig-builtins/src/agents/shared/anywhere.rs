//! Workload clusters of EKS Anywhere, which `eksctl anywhere` has a management cluster make.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;
use testrig_agent::Context;
use testrig_core::names::is_dns_label;
use testrig_core::yaml;

use super::findings::Findings;
use super::kubernetes::{self, Kube, NODES, is_ready, name_of, ours, within};
use super::scratch::Scratch;
use super::tool::{Tool, announce, log};
use super::values::Base64;
use super::wait::{Seen, until_none, wait_for};
use super::{items, survey, text_of};

pub const API_VERSION: &str = "anywhere.eks.amazonaws.com/v1alpha1";
/// Where the management cluster keeps what it derives from a `Cluster`.
const SYSTEM_NAMESPACE: &str = "eksa-system";
/// eksctl marks the validations that fail with this.
const FAILURE_MARK: &str = "❌";
const READY_LIMIT: Duration = Duration::from_mins(15);
const DELETION_LIMIT: Duration = Duration::from_mins(30);

/// The objects of a cluster's configuration file. As a field, it is that file as base64.
pub struct ClusterConfig {
    pub name: String,
    pub objects: Vec<Value>,
}

impl ClusterConfig {
    pub fn parse(value: &Value) -> Result<Self> {
        const FILE: &str = "its text";
        let mut objects = Vec::new();
        for document in yaml::parse(FILE, &Base64::parse(value)?.0)? {
            let object =
                document.read::<Value>(FILE).ok().filter(|it| it["metadata"]["name"].is_string());
            let mut object =
                object.context("must hold only objects that have a `metadata.name`")?;
            // As a number, 1.30 would become 1.3.
            if let Some(version) =
                document.get("spec").and_then(|it| it.get("kubernetesVersion")?.text())
            {
                object["spec"]["kubernetesVersion"] = version.into();
            }
            objects.push(object);
        }
        let cluster = objects.iter().find(|it| it["kind"] == "Cluster");
        let name = name_of(cluster.context("must hold a `Cluster`")?).to_owned();
        ensure!(is_dns_label(&name), "must hold a `Cluster` whose name is a DNS label");
        Ok(Self { name, objects })
    }
}

pub struct Management<'a> {
    pub kube: Kube<'a>,
    pub eksctl: Tool<'a>,
    /// The flag that names its kubeconfig.
    flag: String,
    scratch: &'a Scratch,
    context: &'a Context,
}

impl<'a> Management<'a> {
    pub fn new(kubeconfig: &Base64, scratch: &'a Scratch, context: &'a Context) -> Result<Self> {
        let eksctl = Tool::find(&["eksctl"], context)?
            .in_folder(scratch.path(""))
            .envs([("KUBECONFIG", None)]);
        let kube = Kube::new(&kubeconfig.0, "mgmtClusterKubeconfigBase64", None)?;
        let flag =
            format!("--kubeconfig={}", scratch.write("management.kubeconfig", &kubeconfig.0)?);
        Ok(Self { kube, eksctl, flag, scratch, context })
    }

    /// Its objects of one of EKS Anywhere's kinds.
    pub fn list(&self, plural: &str, labels: &str) -> Result<Vec<Value>> {
        self.kube.list(&format!("/apis/{API_VERSION}/{plural}"), labels)
    }

    /// The collection of one of Cluster API's kinds, whose version changes between releases.
    pub fn derived(&self, group: &str, plural: &str) -> Result<String> {
        let served = self.kube.get("/apis", group)?.unwrap_or_default();
        for version in items(&served["versions"]).map(|it| text_of(&it["version"])) {
            let kinds = self.kube.get(&format!("/apis/{group}"), version)?.unwrap_or_default();
            if items(&kinds["resources"]).any(|it| it["name"] == plural) {
                return Ok(format!(
                    "/apis/{group}/{version}/namespaces/{SYSTEM_NAMESPACE}/{plural}"
                ));
            }
        }
        bail!("the management cluster does not serve {plural}.{group}")
    }

    pub fn has_cluster(&self, name: &str) -> Result<bool> {
        Ok(self.list("clusters", "")?.iter().any(|it| name_of(it) == name))
    }

    pub fn has_our_cluster(&self) -> Result<bool> {
        Ok(!self.list("clusters", &ours(self.context))?.is_empty())
    }

    /// Makes the cluster, and gives its kubeconfig.
    pub fn create(&self, config: &ClusterConfig, flags: &[&str]) -> Result<Vec<u8>> {
        let mut objects = config.objects.clone();
        for object in objects.iter_mut().filter(|it| it["apiVersion"] == API_VERSION) {
            // One that is already there is shared with other clusters, and stays.
            if self.kube.get(&collection_of(object), name_of(object))?.is_none() {
                kubernetes::claim(object, self.context);
            }
        }
        announce(self.context, format!("Creating the cluster {}", config.name));
        let file = self.file_flag(&objects)?;
        let args = [&["anywhere", "create", "cluster", &file, &self.flag], flags].concat();
        self.eksctl.run_quoting(FAILURE_MARK, &args)?;
        self.required_kubeconfig(&config.name)
    }

    /// The private key that `create` leaves, unless the configuration has keys of its own.
    pub fn ssh_key(&self, cluster: &str) -> PathBuf {
        self.scratch.path(cluster).join("eks-a-id_rsa")
    }

    pub fn required_kubeconfig(&self, cluster: &str) -> Result<Vec<u8>> {
        self.kubeconfig(cluster)?.with_context(|| {
            format!("the management cluster has no Secret {SYSTEM_NAMESPACE}/{cluster}-kubeconfig")
        })
    }

    /// Removes the cluster if it is ours, and then the objects of its configuration that are.
    pub fn delete(&self, config: &ClusterConfig) -> Result<()> {
        let mut deletion = Ok(());
        // eksctl wants the cluster's kubeconfig, which one that was cut short may never have had.
        if self.has_our_cluster()?
            && let Some(kubeconfig) = self.kubeconfig(&config.name)?
        {
            announce(self.context, format!("Deleting the cluster {}", config.name));
            let own =
                format!("--w-config={}", self.scratch.write("workload.kubeconfig", kubeconfig)?);
            let file = self.file_flag(&config.objects)?;
            deletion = self.eksctl.run_quoting(
                FAILURE_MARK,
                &["anywhere", "delete", "cluster", &file, &own, &self.flag],
            );
        }
        // The management cluster does the work, once the `Cluster` is deleted by whomever.
        let mut objects =
            Vec::from_iter(config.objects.iter().filter(|it| it["apiVersion"] == API_VERSION));
        objects.sort_by_key(|object| object["kind"] != "Cluster");
        let removed = objects.into_iter().try_for_each(|object| {
            let (collection, labels) = (collection_of(object), ours(self.context));
            self.kube.delete_all(&collection, &labels)?;
            let what = format!("the {} to go", text_of(&object["kind"]));
            wait_for(self.context, &what, DELETION_LIMIT, || {
                until_none("left is", self.kube.list(&collection, &labels)?.iter().map(name_of))
            })
        });
        match deletion {
            Err(error) if removed.is_err() => removed.context(format!("{error:#}; and then")),
            Err(error) => {
                log(format!("{error:#}\nThe management cluster has removed it all the same"));
                Ok(())
            }
            Ok(()) => removed,
        }
    }

    /// The cluster's conditions as the management cluster has them, and its own state.
    pub fn diagnose(&self, name: &str, findings: &mut Findings) {
        let describe = |clusters: Vec<Value>| {
            let status =
                &clusters.iter().find(|it| name_of(it) == name).unwrap_or_default()["status"];
            let line = |it: &Value| {
                ["type", "status", "reason", "message"].map(|key| text_of(&it[key])).join("  ")
                    + "\n"
            };
            String::from_iter(items(&status["conditions"]).map(line))
                + text_of(&status["failureMessage"])
        };
        findings.show("conditions.txt", self.list("clusters", "").map(describe));
        let kube = self.required_kubeconfig(name).and_then(|it| Kube::new(&it, "its Secret", None));
        if let Some(kube) = findings.tried("the cluster's state", kube) {
            survey::cluster(&kube, findings);
        }
    }

    fn kubeconfig(&self, cluster: &str) -> Result<Option<Vec<u8>>> {
        let secret = self
            .kube
            .get(&within(SYSTEM_NAMESPACE, "secrets"), &format!("{cluster}-kubeconfig"))?;
        let value = secret.map(|secret| Base64::parse(&secret["data"]["value"]).map(|it| it.0));
        value.transpose().context("the `value` of the cluster's kubeconfig Secret")
    }

    fn file_flag(&self, objects: &[Value]) -> Result<String> {
        let text = Vec::from_iter(objects.iter().map(Value::to_string)).join("\n---\n");
        Ok(format!("--filename={}", self.scratch.write("cluster.yaml", text)?))
    }
}

/// Waits until there are Nodes with these labels and all are Ready, and gives them.
pub fn ready_nodes(kubeconfig: &[u8], labels: &str, context: &Context) -> Result<Vec<Value>> {
    let kube = Kube::new(kubeconfig, "the cluster's kubeconfig", None)?;
    wait_for(context, "the nodes to be Ready", READY_LIMIT, || {
        let nodes = kube.list(NODES, labels)?;
        let late = Vec::from_iter(nodes.iter().filter(|it| !is_ready(it)).map(name_of)).join(", ");
        Ok(match (nodes.is_empty(), late.is_empty()) {
            (true, _) => Seen::Still("there is none".into()),
            (_, false) => Seen::Still(format!("not Ready are {late}")),
            _ => Seen::Done(nodes),
        })
    })
}

/// Tools come from `PATH`, so TestSys's field for downloading this one does nothing.
pub fn warn_of_manifest_url(url: Option<&str>) {
    if url.is_some() {
        log("Warning: `eksAReleaseManifestUrl` is ignored, and eksctl-anywhere is taken from PATH");
    }
}

fn collection_of(object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    format!(
        "/apis/{API_VERSION}/namespaces/{namespace}/{}s",
        text_of(&object["kind"]).to_lowercase()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::shared::values::encode;

    #[test]
    fn a_configuration_reads_the_same_however_it_was_saved() {
        let clean = "kind: A\nmetadata: {name: a}\n---\nkind: Cluster\nmetadata: {name: c}\nspec: {kubernetesVersion: 1.30}\n";
        let saved = format!("\u{feff}---\n# note\n{clean}---\n").replace('\n', "\r\n");
        let [clean, saved] =
            [clean, &saved].map(|it| ClusterConfig::parse(&encode(it).into()).unwrap());
        assert_eq!((&clean.name, &clean.objects), (&saved.name, &saved.objects));
        assert_eq!(
            (clean.name.as_str(), &clean.objects[1]["spec"]["kubernetesVersion"]),
            ("c", &"1.30".into())
        );
    }
}

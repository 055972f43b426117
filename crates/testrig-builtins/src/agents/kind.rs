//! `kind`: a Kubernetes cluster whose nodes are containers.

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::shared::config::{Checked, Fields};
use super::shared::findings::Findings;
use super::shared::kubernetes::Kube;
use super::shared::scratch::Scratch;
use super::shared::tool::{Tool, announce};
use super::shared::values::{Document, encode};
use super::shared::{EXPIRY_TAG, items, survey, unique_name};

const HOST_NAME_LIMIT: usize = 63;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    node_image: Option<String>,
    #[schemars(range(max = 100))]
    workers: Option<u32>,
    config: Option<Document>,
}

impl Fields for Config {}

impl Config {
    /// kind's `Cluster`, with `workers` added to its nodes.
    fn for_kind(&self, context: &Context) -> Result<Value> {
        let mut all = self.config.as_ref().map(|given| given.0.clone()).unwrap_or_default();
        all.entry("kind").or_insert("Cluster".into());
        all.entry("apiVersion").or_insert("kind.x-k8s.io/v1alpha4".into());
        let nodes = all.entry("nodes").or_insert(json!([{"role": "control-plane"}]));
        let nodes = nodes.as_array_mut().context("config: `nodes` must be a list")?;
        nodes.extend((0..self.workers.unwrap_or(0)).map(|_| json!({"role": "worker"})));
        if let Some(time) = context.expires().and_then(|it| it.parse::<jiff::Timestamp>().ok()) {
            // A label's value cannot have colons.
            let time = time.strftime("%Y%m%dT%H%M%SZ").to_string();
            for node in nodes.iter_mut().filter_map(Value::as_object_mut) {
                let labels = node.entry("labels").or_insert(json!({})).as_object_mut();
                labels
                    .context("config: a node's `labels` must be a map")?
                    .insert(EXPIRY_TAG.into(), json!(time));
            }
        }
        Ok(all.into())
    }

    /// kind adds a node's role to this name, and the result must be a host name.
    fn cluster_name(&self, context: &Context) -> String {
        let nodes = self.config.as_ref().and_then(|given| given.0.get("nodes")).unwrap_or_default();
        let longest_role = match items(nodes).filter(|node| node["role"] != "worker").count() {
            0 | 1 => "-control-plane",
            _ => "-external-load-balancer",
        };
        unique_name("", context, HOST_NAME_LIMIT - longest_role.len())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    cluster_name: String,
    encoded_kubeconfig: String,
}

#[derive(Default)]
pub struct Kind;

impl Create for Kind {
    type Config = Checked<Config>;
    /// The cluster's name.
    type Memo = String;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<String>,
        context: &Context,
    ) -> Result<Outputs> {
        let kind = Tool::find(&["kind"], context)?;
        let cluster_name = config.cluster_name(context);
        // This also fails, before anything is owed, when no container engine runs.
        ensure!(!exists(&kind, &cluster_name)?, "the kind cluster {cluster_name} already exists");
        let scratch = Scratch::new(context)?;
        let file = scratch.write("kind.json", config.for_kind(context)?.to_string())?;
        let mut args = cluster_args("create", &cluster_name, &scratch);
        // Nodes that fail to start are retained for the diagnose, and the destroy removes them.
        args.extend([format!("--config={file}"), "--wait=5m".into(), "--retain".into()]);
        args.extend(config.node_image.map(|image| format!("--image={image}")));

        memo.save(&cluster_name)?;
        announce(context, format!("Creating the kind cluster {cluster_name}"));
        kind.run(&args)?;
        let kubeconfig = kind.capture(&["get", "kubeconfig", &format!("--name={cluster_name}")])?;
        Ok(Outputs { cluster_name, encoded_kubeconfig: encode(kubeconfig) })
    }
}

impl Destroy for Kind {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        name: Option<String>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let kind = Tool::find(&["kind"], context)?;
        let name = name.unwrap_or_else(|| config.cluster_name(context));
        let scratch = Scratch::new(context)?;
        announce(context, format!("Deleting the kind cluster {name}"));
        kind.run(&cluster_args("delete", &name, &scratch))?;
        ensure!(!exists(&kind, &name)?, "the kind cluster {name} still exists");
        Ok(())
    }
}

impl Diagnose for Kind {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        name: Option<String>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let kind = Tool::find(&["kind"], context)?;
        let name = format!("--name={}", name.unwrap_or_else(|| config.cluster_name(context)));
        let mut findings = Findings::new(context);
        let kubeconfig = kind.capture(&["get", "kubeconfig", &name]);
        let kube = kubeconfig.and_then(|it| Kube::new(it.as_bytes(), "kind's answer", None));
        if let Some(kube) = findings.tried("the cluster's state", kube) {
            survey::cluster(&kube, &mut findings);
        }
        let folder = context.results_dir().join("kind").display().to_string();
        findings.tried("the nodes' logs", kind.run(&["export", "logs", &name, &folder]));
        findings.conclude()
    }
}

/// With a kubeconfig of its own, kind leaves the user's alone.
fn cluster_args(verb: &str, name: &str, scratch: &Scratch) -> Vec<String> {
    let kubeconfig = format!("--kubeconfig={}", scratch.path("kubeconfig").display());
    vec![verb.into(), "cluster".into(), format!("--name={name}"), kubeconfig]
}

fn exists(kind: &Tool, name: &str) -> Result<bool> {
    Ok(kind.capture(&["get", "clusters"])?.lines().any(|cluster| cluster == name))
}

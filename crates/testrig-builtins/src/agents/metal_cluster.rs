//! `metal-cluster`: an EKS Anywhere cluster on bare metal, whose machines Systems Manager reaches.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::shared::anywhere::{self, ClusterConfig, Management};
use super::shared::aws::{Access, Aws, Place};
use super::shared::bottlerocket::{self, UserData};
use super::shared::config::{Checked, Fields};
use super::shared::findings::Findings;
use super::shared::kubernetes::{addresses_of, name_of};
use super::shared::scratch::Scratch;
use super::shared::ssm::{self, Activation};
use super::shared::text_of;
use super::shared::tool::{Failure, Tool, announce};
use super::shared::values::{Base64, encode};
use super::shared::wait::retry;

/// How long a node that is Ready may take to start its admin container, which answers SSH.
const SSH_LIMIT: Duration = Duration::from_mins(5);
/// ssh's own failure, as opposed to the command's.
const NO_CONNECTION: i32 = 255;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    mgmt_cluster_kubeconfig_base64: Base64,
    cluster_config_base64: ClusterConfig,
    hardware_csv_base64: Base64,
    custom_user_data: Option<UserData>,
    eks_a_release_manifest_url: Option<String>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {}

#[derive(Serialize, Deserialize)]
pub struct Note {
    /// The management cluster's server.
    management: String,
    aws: Place,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    encoded_kubeconfig: String,
    instance_ids: Vec<String>,
}

#[derive(Default)]
pub struct MetalCluster;

impl Create for MetalCluster {
    type Config = Checked<Config>;
    type Memo = Note;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Note>,
        context: &Context,
    ) -> Result<Outputs> {
        anywhere::warn_of_manifest_url(config.eks_a_release_manifest_url.as_deref());
        let (scratch, cluster) = (Scratch::new(context)?, &config.cluster_config_base64);
        let management =
            Management::new(&config.mgmt_cluster_kubeconfig_base64, &scratch, context)?;
        let (ssh, aws) = (Tool::find(&["ssh"], context)?, Aws::new(&config.access, context)?);
        let with_custom =
            |settings| bottlerocket::merged(settings, config.custom_user_data.as_ref());
        // Bad user data is refused while nothing is owed.
        with_custom(json!({}))?;
        ensure!(
            !management.has_cluster(&cluster.name)?,
            "the cluster {} already exists",
            cluster.name
        );
        let hardware = scratch.write("hardware.csv", &config.hardware_csv_base64.0)?;

        memo.save(&Note { management: management.kube.server(), aws: aws.place()? })?;
        let kubeconfig = management
            .create(cluster, &[&format!("--hardware-csv={hardware}"), "--skip-ip-check"])?;
        let nodes = anywhere::ready_nodes(&kubeconfig, "", context)?;
        let addresses = nodes.iter().map(internal_address).collect::<Result<Vec<_>>>()?;
        let key = management.ssh_key(&cluster.name);
        ensure!(
            key.exists(),
            "eksctl made no SSH key; leave `sshAuthorizedKeys` out of the configuration"
        );

        let activation = Activation::create(&aws, addresses.len())?;
        let settings = serde_json::to_value(with_custom(activation.settings.clone())?)?;
        let settings = scratch.write("settings.json", settings["settings"].to_string())?;
        addresses
            .iter()
            .try_for_each(|address| configure(&ssh, &key, address, &settings, context))?;
        let instance_ids = activation.managed_ids(&addresses)?;
        Ok(Outputs { encoded_kubeconfig: encode(kubeconfig), instance_ids })
    }
}

impl Destroy for MetalCluster {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let scratch = Scratch::new(context)?;
        let management =
            Management::new(&config.mgmt_cluster_kubeconfig_base64, &scratch, context)?;
        management.kube.ensure_is_at(note.as_ref().map(|it| it.management.as_str()))?;
        management.delete(&config.cluster_config_base64)?;
        ssm::remove(&Aws::back_at(note.as_ref().map(|it| &it.aws), &config.access, context)?)
    }
}

impl Diagnose for MetalCluster {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        _: Option<Note>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let (scratch, mut findings) = (Scratch::new(context)?, Findings::new(context));
        let management =
            Management::new(&config.mgmt_cluster_kubeconfig_base64, &scratch, context)?;
        management.diagnose(&config.cluster_config_base64.name, &mut findings);
        findings.conclude()
    }
}

fn internal_address(node: &Value) -> Result<String> {
    let address = addresses_of(node).find(|it| it["type"] == "InternalIP");
    let address =
        address.with_context(|| format!("the node {} has no InternalIP", name_of(node)))?;
    Ok(text_of(&address["address"]).to_owned())
}

/// The settings go as input, since others could read their activation code in a command line.
fn configure(
    ssh: &Tool,
    key: &Path,
    address: &str,
    settings: &str,
    context: &Context,
) -> Result<()> {
    announce(context, format!("Configuring {address}"));
    let args = [
        "-F/dev/null",
        &format!("-i{}", key.display()),
        "-oBatchMode=yes",
        "-oIdentitiesOnly=yes",
        "-oConnectTimeout=10",
        // The machine was installed minutes ago, so nobody knows its key.
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
        &format!("ec2-user@{address}"),
        r#"apiclient set --json "$(cat)""#,
    ];
    let is_unreachable = |error: &anyhow::Error| {
        error.downcast_ref::<Failure>().is_some_and(|it| it.status.code() == Some(NO_CONNECTION))
    };
    let configured =
        retry(context, address, SSH_LIMIT, is_unreachable, || ssh.feed(&args, settings));
    configured.with_context(|| format!("cannot configure {address}"))
}

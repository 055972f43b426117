//! `aws-karpenter`: nodes of an EKS cluster that Karpenter launches from a Bottlerocket image.

mod documents;
mod removal;

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::aws_eks::{self, FAILURE_MARK};
use super::shared::aws::{Access, Aws, Place, text};
use super::shared::bottlerocket::UserData;
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::Findings;
use super::shared::helm::{Chart, Release};
use super::shared::kubernetes::{Kube, NODES, is_ready, name_of, within};
use super::shared::scratch::Scratch;
use super::shared::tool::{Tool, announce};
use super::shared::values::KarpenterVersion;
use super::shared::wait::{until, wait_for};
use super::shared::{iam, instances, stacks, survey, text_of, unique_name};

const CHART: &str = "oci://public.ecr.aws/karpenter/karpenter";
const DEFAULT_VERSION: &str = "1.14.1";
const NAMESPACE: &str = "kube-system";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";
const POOLS: &str = "/apis/karpenter.sh/v1/nodepools";
const CLASSES: &str = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses";
const POOL_LABEL: &str = "karpenter.sh/nodepool";
const CONTROLLER_LABEL: &str = "app.kubernetes.io/name=karpenter";
const READY_LIMIT: Duration = Duration::from_mins(15);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    node_ami: String,
    cluster_name: String,
    subnet_ids: Vec<String>,
    cluster_sg: String,
    endpoint: Option<String>,
    karpenter_version: Option<KarpenterVersion>,
    #[serde(default)]
    instance_types: Vec<String>,
    custom_user_data: Option<UserData>,
    #[serde(default)]
    device_mappings: Vec<DeviceMapping>,
    #[serde(flatten)]
    access: Access,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DeviceMapping {
    name: String,
    volume_type: String,
    #[schemars(range(min = 1))]
    volume_size: u32,
    delete_on_termination: bool,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        given.not_empty("subnetIds");
    }
}

#[derive(Serialize, Deserialize)]
pub struct Note {
    place: Place,
    /// The ARN of the cluster's OIDC provider, which is ours if it has the owner's tag.
    provider: String,
}

struct Names {
    /// Of the stack, the node group, the release, the pool and the class.
    own: String,
    pause: String,
    node_role: String,
    controller_role: String,
}

impl Names {
    fn new(context: &Context) -> Self {
        Self {
            // eksctl makes the name of a stack out of this and the cluster's.
            own: unique_name("karpenter-", context, 30),
            pause: unique_name("pause-", context, 50),
            node_role: unique_name("karpenter-node-", context, 64),
            controller_role: unique_name("karpenter-controller-", context, 64),
        }
    }

    /// Those of the roles and of the node group, as far as they exist.
    fn stacks(&self, aws: &Aws, cluster: &str) -> Result<Vec<Value>> {
        let group = format!("eksctl-{cluster}-nodegroup-{}", self.own);
        stacks::find(aws, |stack| stack["StackName"] == self.own || stack["StackName"] == group)
    }
}

/// The cluster, and the tools that act on it.
struct Site<'a> {
    aws: &'a Aws<'a>,
    kube: Kube<'a>,
    release: Release<'a>,
    eksctl: Tool<'a>,
    cluster_flag: String,
    issuer: String,
    provider: String,
}

impl<'a> Site<'a> {
    /// Nothing if there is no such cluster.
    fn find(
        aws: &'a Aws<'a>,
        name: &str,
        names: &Names,
        scratch: &'a Scratch,
    ) -> Result<Option<Self>> {
        let context = aws.context;
        let Some(cluster) = aws_eks::describe(aws, name)? else { return Ok(None) };
        let kubeconfig = aws_eks::kubeconfig(aws, name, scratch)?;
        let release = [names.own.clone(), NAMESPACE.into()];
        Ok(Some(Self {
            aws,
            kube: Kube::new(&kubeconfig, "aws's answer", Some(aws))?,
            release: Release::new(release, &kubeconfig, Some(aws), scratch, context)?,
            eksctl: Tool::find(&["eksctl"], context)?,
            cluster_flag: format!("--cluster={name}"),
            issuer: text(&cluster, "/identity/oidc/issuer")?,
            provider: iam::oidc_provider_of(&cluster).context("the cluster has no OIDC issuer")?,
        }))
    }

    /// Lets the controller act in the account, and its nodes join the cluster.
    fn grant_rights(&self, names: &Names) -> Result<()> {
        let Self { aws, provider, .. } = self;
        if iam::oidc_provider(aws, provider)?.is_none() {
            let input = json!({"Url": self.issuer, "ClientIDList": ["sts.amazonaws.com"], "Tags": aws.tags()});
            aws.call("iam", "create-open-id-connect-provider", input)?;
        }
        stacks::create(aws, &names.own, &documents::stack(names, provider, aws.context))?;
        let args = [
            "create",
            "iamidentitymapping",
            &self.cluster_flag,
            &format!("--arn={}", documents::role_arn(&names.node_role, provider)),
            "--username=system:node:{{EC2PrivateDNSName}}",
            "--group=system:bootstrappers,system:nodes",
        ];
        aws.equip(&self.eksctl)?.run_quoting(FAILURE_MARK, &args)
    }

    /// A rise in the number of nodes would also come from the controller's own group.
    fn wait_for_node(&self, ami: &str, names: &Names) -> Result<()> {
        wait_for(self.aws.context, "a Ready node of the pool", READY_LIMIT, || {
            let nodes = self.kube.list(NODES, &format!("{POOL_LABEL}={}", names.own))?;
            let instances = instances::ours(self.aws)?;
            let mut has_one = false;
            for node in nodes.iter().filter(|it| is_ready(it)) {
                let id =
                    text_of(&node["spec"]["providerID"]).rsplit('/').next().unwrap_or_default();
                let Some(image) = instances.get(id).map(|it| text_of(&it["ImageId"])) else {
                    continue;
                };
                ensure!(image == ami, "the node {} runs {image}, not {ami}", name_of(node));
                has_one = true;
            }
            until(
                has_one,
                format!("it has {} instances and {} nodes", instances.len(), nodes.len()),
            )
        })
    }
}

#[derive(Default)]
pub struct AwsKarpenter;

impl Create for AwsKarpenter {
    type Config = Checked<Config>;
    type Memo = Note;
    type Outputs = ();
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Note>,
        context: &Context,
    ) -> Result<()> {
        let (aws, scratch) = (Aws::new(&config.access, context)?, Scratch::new(context)?);
        let (names, cluster) = (Names::new(context), &config.cluster_name);
        let class = documents::node_class(&config, &names, context)?;
        let site = Site::find(&aws, cluster, &names, &scratch)?;
        let site = site.with_context(|| format!("{} has no EKS cluster {cluster}", aws.region))?;
        let others = site.kube.list("/apis/apps/v1/deployments", CONTROLLER_LABEL)?;
        ensure!(
            others.is_empty(),
            "the cluster {cluster} already has a Karpenter, and can have only one"
        );

        memo.save(&Note { place: aws.place()?, provider: site.provider.clone() })?;
        site.grant_rights(&names)?;
        announce(context, "Creating the controller's node group");
        let group = documents::node_group(&config, &aws.region, &names, context).to_string();
        let file = format!("--config-file={}", scratch.write("node-group.json", group)?);
        aws.equip(&site.eksctl)?.run_quoting(FAILURE_MARK, &["create", "nodegroup", &file])?;
        let chart = Chart {
            reference: CHART,
            repository: None,
            version: Some(config.karpenter_version.as_ref().map_or(DEFAULT_VERSION, |it| &it.0)),
            values: documents::values(&config, &names, &site.provider),
        };
        site.release.install(&chart, READY_LIMIT)?;
        site.kube.create(CLASSES, &class)?;
        site.kube.create(POOLS, &documents::node_pool(&config, &names, context))?;
        site.kube.create(DEPLOYMENTS, &documents::pause_pods(&names, context))?;
        site.wait_for_node(&config.node_ami, &names)
    }
}

impl Destroy for AwsKarpenter {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<()>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(note.as_ref().map(|it| &it.place), &config.access, context)?;
        let (names, scratch) = (Names::new(context), Scratch::new(context)?);
        let site = Site::find(&aws, &config.cluster_name, &names, &scratch)?;
        // A cluster that cannot be reached must not keep the instances running.
        let left_the_cluster =
            site.as_ref().map_or(Ok(()), |site| removal::from_cluster(site, &names));
        let provider = note.map(|it| it.provider).or(site.map(|it| it.provider));
        left_the_cluster.and(removal::from_account(
            &aws,
            &config.cluster_name,
            &names,
            provider.as_deref(),
        ))
    }
}

impl Diagnose for AwsKarpenter {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<()>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(note.as_ref().map(|it| &it.place), &config.access, context)?;
        let (names, scratch, mut findings) =
            (Names::new(context), Scratch::new(context)?, Findings::new(context));
        stacks::diagnose(&aws, names.stacks(&aws, &config.cluster_name), &mut findings);
        instances::diagnose(&aws, &mut findings);
        let site = Site::find(&aws, &config.cluster_name, &names, &scratch);
        if let Some(Site { kube, .. }) = findings.tried("the cluster", site).flatten() {
            survey::cluster(&kube, &mut findings);
            let controllers = kube.list(&within(NAMESPACE, "pods"), CONTROLLER_LABEL);
            for pod in findings.tried("Karpenter's log", controllers).unwrap_or_default() {
                findings
                    .show(&format!("{}.log", name_of(&pod)), kube.log(&pod, "controller", false));
            }
        }
        findings.conclude()
    }
}

//! `aws-eks`: an EKS cluster, made by eksctl, that machines can join.

mod removal;

use std::fs;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use self::removal::Note;
use super::shared::aws::{Access, Aws, CreationPolicy, Subnets, text, unless_absent};
use super::shared::config::{Checked, Fields};
use super::shared::findings::Findings;
use super::shared::kubernetes::Kube;
use super::shared::scratch::Scratch;
use super::shared::tool::{Tool, announce, log};
use super::shared::values::{EncodedDocument, Version, encode};
use super::shared::wait::{Seen, wait_for};
use super::shared::{items, stacks, survey, tags, text_of, unique_name};

/// eksctl ends with only "failed to create cluster". The causes are on stdout, marked with this.
pub const FAILURE_MARK: &str = "[✖]";
const STATE_CHANGE_LIMIT: Duration = Duration::from_mins(40);
/// eksctl puts the cluster's name under this tag on each of its CloudFormation stacks.
const CLUSTER_TAG: &str = "alpha.eksctl.io/cluster-name";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    cluster_name: Option<String>,
    zones: Option<Vec<String>>,
    version: Option<Version>,
    encoded_config: Option<EncodedDocument>,
    creation_policy: Option<CreationPolicy>,
    eks_service_endpoint: Option<String>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {}

impl Config {
    fn metadata(&self, key: &str) -> Option<String> {
        Some(self.encoded_config.as_ref()?.0.get("metadata")?.get(key)?.as_str()?.to_owned())
    }

    fn cluster_name(&self, context: &Context) -> String {
        // eksctl wants a letter first, and room for the names of its stacks.
        let unique = || unique_name("testrig-", context, 71);
        self.cluster_name.clone().or_else(|| self.metadata("name")).unwrap_or_else(unique)
    }

    /// At the place of the create, if that has left a note.
    fn aws<'a>(&self, note: Option<&Note>, context: &'a Context) -> Result<Aws<'a>> {
        let region = self.access.region.clone().or_else(|| self.metadata("region"));
        let access = Access { region, ..self.access.clone() };
        let aws = Aws::back_at(note.map(|note| &note.place), &access, context)?;
        Ok(aws.with_eks_at(self.eks_service_endpoint.as_deref()))
    }

    /// eksctl's `ClusterConfig`, with the other fields and the owner's tag laid over it.
    fn for_eksctl(&self, region: &str, context: &Context) -> Result<Value> {
        let mut all = match &self.encoded_config {
            Some(given) => given.0.clone(),
            // An empty node group brings the instance profile, and its right to join the cluster.
            None => {
                let group =
                    json!({"name": "nodes", "desiredCapacity": 0, "minSize": 0, "maxSize": 1});
                Map::from_iter([("nodeGroups".into(), json!([group]))])
            }
        };
        all.entry("apiVersion").or_insert("eksctl.io/v1alpha5".into());
        all.entry("kind").or_insert("ClusterConfig".into());
        let mut all = Value::Object(all);
        let is_map = |value: &Value| value.is_object() || value.is_null();
        ensure!(
            is_map(&all["metadata"]) && is_map(&all["metadata"]["tags"]),
            "encodedConfig: `metadata` and its `tags` must be maps"
        );
        all["metadata"]["name"] = self.cluster_name(context).into();
        all["metadata"]["region"] = region.into();
        for (key, value) in tags(context) {
            all["metadata"]["tags"][key] = value.into();
        }
        if let Some(version) = &self.version {
            all["metadata"]["version"] = version.without_patch().into();
        }
        if let Some(zones) = &self.zones {
            all["availabilityZones"] = json!(zones);
        }
        Ok(all)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    cluster_name: String,
    region: String,
    endpoint: String,
    certificate: String,
    cluster_dns_ip: String,
    #[serde(flatten)]
    subnets: Subnets,
    security_groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_sg: Option<String>,
    /// The same, under the name that TestSys's Karpenter sample reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    clustershared_sg: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    iam_instance_profile_arn: Option<String>,
    encoded_kubeconfig: String,
}

#[derive(Default)]
pub struct AwsEks;

impl Create for AwsEks {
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
        let aws = config.aws(None, context)?;
        let scratch = Scratch::new(context)?;
        let name = config.cluster_name(context);
        let what = format!("the EKS cluster {name}");
        let policy = config.creation_policy.unwrap_or(CreationPolicy::Create);
        if policy.should_create(&what, describe(&aws, &name)?.is_some())? {
            let eksctl = Tool::find(&["eksctl"], context)?;
            let file = config.for_eksctl(&aws.region, context)?.to_string();
            let file = format!("--config-file={}", scratch.write("cluster.json", file)?);
            memo.save(&Note::at(aws.place()?))?;
            announce(context, format!("Creating {what}"));
            let args = ["create", "cluster", &file, "--write-kubeconfig=false"];
            let created = aws.equip(&eksctl)?.run_quoting(FAILURE_MARK, &args);
            created.map_err(|error| with_failed_events(error, &aws, &name))?;
        } else {
            log(format!("Using {what}, which was already there and will stay"));
        }

        let cluster = wait_for(context, "the cluster to be active", STATE_CHANGE_LIMIT, || {
            let cluster = describe(&aws, &name)?.with_context(|| format!("{what} has gone"))?;
            match cluster["status"].as_str().unwrap_or_default() {
                "ACTIVE" | "UPDATING" => Ok(Seen::Done(cluster)),
                status @ ("CREATING" | "PENDING") => Ok(Seen::Still(status.into())),
                status => bail!("{what} is {status}"),
            }
        })?;
        let network = &cluster["resourcesVpcConfig"];
        let own_group = network["clusterSecurityGroupId"].as_str();
        let added_groups = items(&network["securityGroupIds"]).filter_map(Value::as_str);
        let security_groups = own_group.map_or_else(|| added_groups.collect(), |it| vec![it]);
        Ok(Outputs {
            region: aws.region.clone(),
            endpoint: text(&cluster, "/endpoint")?,
            certificate: text(&cluster, "/certificateAuthority/data")?,
            cluster_dns_ip: dns_address(&cluster["kubernetesNetworkConfig"])?.to_string(),
            subnets: aws.subnets(json!({"SubnetIds": network["subnetIds"]}))?,
            security_groups: security_groups.into_iter().map(str::to_owned).collect(),
            cluster_sg: own_group.map(String::from),
            clustershared_sg: own_group.map(String::from),
            iam_instance_profile_arn: node_profile(&aws, &name)?,
            encoded_kubeconfig: encode(kubeconfig(&aws, &name, &scratch)?),
            cluster_name: name,
        })
    }
}

impl Destroy for AwsEks {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        outputs: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        if note.is_none() && outputs.is_some() {
            // The create used a cluster that was already there.
            return Ok(());
        }
        let aws = config.aws(note.as_ref(), context)?;
        removal::remove(&aws, &config.cluster_name(context), note)
    }
}

impl Diagnose for AwsEks {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = config.aws(note.as_ref(), context)?;
        let name = config.cluster_name(context);
        let mut findings = Findings::new(context);
        stacks::diagnose(&aws, stacks_of(&aws, &name), &mut findings);
        if let Some(cluster) = findings.tried("the cluster", describe(&aws, &name)).flatten() {
            log(format!("The cluster is {}", text_of(&cluster["status"])));
            items(&cluster["health"]["issues"]).for_each(|issue| log(text_of(&issue["message"])));
            let kubeconfig = kubeconfig(&aws, &name, &Scratch::new(context)?);
            let kube = kubeconfig.and_then(|it| Kube::new(&it, "aws's answer", Some(&aws)));
            if let Some(kube) = findings.tried("the cluster's state", kube) {
                survey::cluster(&kube, &mut findings);
            }
        }
        findings.conclude()
    }
}

pub fn describe(aws: &Aws, name: &str) -> Result<Option<Value>> {
    let reply = aws.call("eks", "describe-cluster", json!({"name": name}));
    Ok(unless_absent("ResourceNotFoundException", reply)?.map(|mut it| it["cluster"].take()))
}

/// The stacks that eksctl keeps for a cluster, whoever ran it.
fn stacks_of(aws: &Aws, cluster: &str) -> Result<Vec<Value>> {
    let tag = json!({"Key": CLUSTER_TAG, "Value": cluster});
    stacks::find(aws, |stack| items(&stack["Tags"]).any(|it| *it == tag))
}

fn with_failed_events(error: anyhow::Error, aws: &Aws, cluster: &str) -> anyhow::Error {
    let stacks = stacks_of(aws, cluster).unwrap_or_default();
    let events = stacks.iter().filter_map(|stack| stacks::failed_events(aws, stack).ok());
    anyhow!(
        events
            .filter(|it| !it.is_empty())
            .fold(format!("{error:#}"), |all, more| all + "\n" + &more)
    )
}

/// An instance profile whose machines the cluster admits: that of a self-managed node group, or
/// else of a managed one.
fn node_profile(aws: &Aws, cluster: &str) -> Result<Option<String>> {
    let stacks = stacks_of(aws, cluster)?;
    let mut outputs = stacks.iter().flat_map(|stack| items(&stack["Outputs"]));
    if let Some(output) = outputs.find(|output| output["OutputKey"] == "InstanceProfileARN") {
        return text(output, "/OutputValue").map(Some);
    }
    let groups = aws.call("eks", "list-nodegroups", json!({"clusterName": cluster}))?;
    let Some(group) = items(&groups["nodegroups"]).next() else { return Ok(None) };
    let input = json!({"clusterName": cluster, "nodegroupName": group});
    let role = text(&aws.call("eks", "describe-nodegroup", input)?, "/nodegroup/nodeRole")?;
    let input = json!({"RoleName": role.rsplit('/').next()});
    let profiles = aws.call("iam", "list-instance-profiles-for-role", input)?;
    Ok(text(&profiles, "/InstanceProfiles/0/Arn").ok())
}

/// Written by `aws`, so that it gets its tokens from `aws eks get-token` and needs no other tool.
pub fn kubeconfig(aws: &Aws, cluster: &str, scratch: &Scratch) -> Result<Vec<u8>> {
    let path = scratch.path("kubeconfig");
    let (name, file) = (format!("--name={cluster}"), format!("--kubeconfig={}", path.display()));
    aws.cli()?.capture(&["eks", "update-kubeconfig", &name, &file])?;
    fs::read(path).context("`aws eks update-kubeconfig` wrote no file")
}

/// EKS puts its DNS service at the tenth address of the services' range.
fn dns_address(network: &Value) -> Result<IpAddr> {
    let range = match network["ipFamily"].as_str() {
        Some("ipv6") => text(network, "/serviceIpv6Cidr")?,
        _ => text(network, "/serviceIpv4Cidr")?,
    };
    let first = range.split('/').next().unwrap_or_default().parse();
    Ok(
        match first.with_context(|| format!("the cluster's service range {range} is malformed"))? {
            IpAddr::V4(first) => IpAddr::V4((first.to_bits() | 10).into()),
            IpAddr::V6(first) => IpAddr::V6((first.to_bits() | 10).into()),
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dns_is_the_tenth_address_of_either_family() {
        let address = |network| dns_address(&network).unwrap().to_string();
        assert_eq!(address(json!({"serviceIpv4Cidr": "172.20.0.0/16"})), "172.20.0.10");
        let ipv6 = json!({"ipFamily": "ipv6", "serviceIpv6Cidr": "fd12:3456::/108"});
        assert_eq!(address(ipv6), "fd12:3456::a");
    }
}

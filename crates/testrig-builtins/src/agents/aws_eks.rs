//! `aws-eks`: an EKS cluster, made by eksctl, that machines can join.

use std::fs;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::shared::aws::{Access, Aws, CreationPolicy, Place, Subnets, text, unless_absent};
use super::shared::config::{Checked, Fields};
use super::shared::findings::Findings;
use super::shared::kubernetes::Kube;
use super::shared::scratch::Scratch;
use super::shared::tool::{Tool, announce, log};
use super::shared::values::{EncodedDocument, Version, encode};
use super::shared::wait::wait_for;
use super::shared::{OWNER_TAG, items, survey, text_of, unique_name};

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

    fn access(&self) -> Access {
        let region = self.access.region.clone().or_else(|| self.metadata("region"));
        Access { region, ..self.access.clone() }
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
        all["metadata"]["tags"][OWNER_TAG] = context.id().into();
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
    iam_instance_profile_arn: Option<String>,
    encoded_kubeconfig: String,
}

#[derive(Default)]
pub struct AwsEks;

impl Create for AwsEks {
    type Config = Checked<Config>;
    type Memo = Place;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Place>,
        context: &Context,
    ) -> Result<Outputs> {
        let aws = Aws::new(&config.access(), context)?;
        let scratch = Scratch::new(context)?;
        let name = config.cluster_name(context);
        let what = format!("the EKS cluster {name}");
        let policy = config.creation_policy.unwrap_or(CreationPolicy::Create);
        if policy.should_create(&what, describe(&aws, &name)?.is_some())? {
            let eksctl = Tool::find(&["eksctl"], context)?;
            let file = config.for_eksctl(&aws.region, context)?.to_string();
            let file = format!("--config-file={}", scratch.write("cluster.json", file)?);
            memo.save(&aws.place()?)?;
            announce(context, format!("Creating {what}"));
            aws.equip(&eksctl)?.run(&["create", "cluster", &file, "--write-kubeconfig=false"])?;
        } else {
            log(format!("Using {what}, which was already there and will stay"));
        }

        let cluster = wait_for(context, "the cluster to be active", STATE_CHANGE_LIMIT, || {
            let cluster = describe(&aws, &name)?.with_context(|| format!("{what} has gone"))?;
            match cluster["status"].as_str().unwrap_or_default() {
                "ACTIVE" | "UPDATING" => Ok(Some(cluster)),
                "CREATING" | "PENDING" => Ok(None),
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
        place: Option<Place>,
        outputs: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        if place.is_none() && outputs.is_some() {
            // The create used a cluster that was already there.
            return Ok(());
        }
        let aws = Aws::back_at(place.as_ref(), &config.access(), context)?;
        let scratch = Scratch::new(context)?;
        let name = config.cluster_name(context);
        let our_stacks = || -> Result<Vec<Value>> {
            Ok(stacks(&aws, &name)?.into_iter().filter(|it| aws.is_ours(&it["Tags"])).collect())
        };
        let mut remaining = our_stacks()?;
        let made_the_cluster =
            remaining.iter().any(|stack| stack["StackName"] == format!("eksctl-{name}-cluster"));
        let has_our_cluster = || -> Result<bool> {
            let cluster = describe(&aws, &name)?;
            Ok(cluster.is_some_and(|it| made_the_cluster || it["tags"][OWNER_TAG] == context.id()))
        };
        let had_cluster = has_our_cluster()?;

        let mut deletion = Ok(());
        if had_cluster {
            announce(context, format!("Deleting the EKS cluster {name}"));
            // eksctl would otherwise edit the user's own kubeconfig.
            let kubeconfig = scratch.path("kubeconfig").display().to_string();
            let eksctl = Tool::find(&["eksctl"], context)?.env("KUBECONFIG", kubeconfig);
            let (name, region) = (format!("--name={name}"), format!("--region={}", aws.region));
            let options = ["--wait", "--disable-nodegroup-eviction"];
            let args = [&["delete", "cluster", &name, &region], &options[..]].concat();
            deletion = aws.equip(&eksctl)?.run(&args);
            remaining = our_stacks()?;
        }
        // eksctl leaves the stacks of a cluster that it did not finish. The newest depends on the rest.
        remaining.sort_by_key(|stack| text(stack, "/CreationTime").unwrap_or_default());
        for stack in remaining.iter().rev() {
            delete_stack(&aws, stack, context)?;
        }
        if had_cluster && has_our_cluster()? {
            deletion?;
            bail!("the EKS cluster {name} still exists");
        }
        Ok(())
    }
}

impl Diagnose for AwsEks {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        place: Option<Place>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(place.as_ref(), &config.access(), context)?;
        let name = config.cluster_name(context);
        let mut findings = Findings::new(context);
        for stack in findings.tried("the stacks", stacks(&aws, &name)).unwrap_or_default() {
            let state = failed_events(&aws, &stack)
                .map(|it| format!("{}\n{it}", text_of(&stack["StackStatus"])));
            findings.show(&format!("stacks/{}.txt", text_of(&stack["StackName"])), state);
        }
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

fn describe(aws: &Aws, name: &str) -> Result<Option<Value>> {
    let reply = aws.call("eks", "describe-cluster", json!({"name": name}));
    Ok(unless_absent("ResourceNotFoundException", reply)?.map(|mut it| it["cluster"].take()))
}

/// The stacks that eksctl keeps for a cluster, whoever ran it.
fn stacks(aws: &Aws, cluster: &str) -> Result<Vec<Value>> {
    let reply = aws.call("cloudformation", "describe-stacks", json!({}))?;
    let tag = json!({"Key": CLUSTER_TAG, "Value": cluster});
    let stacks = items(&reply["Stacks"]).filter(|stack| stack["StackStatus"] != "DELETE_COMPLETE");
    Ok(stacks.filter(|stack| items(&stack["Tags"]).any(|it| *it == tag)).cloned().collect())
}

/// What went wrong in a stack, a line for each resource, oldest first.
fn failed_events(aws: &Aws, stack: &Value) -> Result<String> {
    let reply = aws.call(
        "cloudformation",
        "describe-stack-events",
        json!({"StackName": stack["StackId"]}),
    )?;
    let failed = items(&reply["StackEvents"])
        .filter(|it| text_of(&it["ResourceStatus"]).ends_with("_FAILED"));
    let line = |event: &Value| {
        ["LogicalResourceId", "ResourceStatus", "ResourceStatusReason"]
            .map(|it| text_of(&event[it]))
            .join(": ")
    };
    let mut lines = Vec::from_iter(failed.map(line));
    lines.reverse();
    Ok(lines.join("\n"))
}

fn delete_stack(aws: &Aws, stack: &Value, context: &Context) -> Result<()> {
    let name = text(stack, "/StackName")?;
    announce(context, format!("Deleting the stack {name}"));
    // By its id, a stack can still be described once it is deleted.
    let by_id = json!({"StackName": stack["StackId"]});
    let describe = || -> Result<Value> {
        Ok(aws.call("cloudformation", "describe-stacks", by_id.clone())?["Stacks"][0].take())
    };
    // A listing leaves this field out.
    if describe()?["EnableTerminationProtection"] == true {
        let input = json!({"StackName": stack["StackId"], "EnableTerminationProtection": false});
        aws.call("cloudformation", "update-termination-protection", input)?;
    }
    aws.call("cloudformation", "delete-stack", by_id.clone())?;
    wait_for(context, &format!("the stack {name} to go"), STATE_CHANGE_LIMIT, || {
        let stack = describe()?;
        let reason = stack["StackStatusReason"].as_str().unwrap_or_default();
        ensure!(
            stack["StackStatus"] != "DELETE_FAILED",
            "cannot delete the stack {name}: {reason}"
        );
        Ok((stack["StackStatus"] == "DELETE_COMPLETE").then_some(()))
    })
}

/// An instance profile whose machines the cluster admits: that of a self-managed node group, or
/// else of a managed one.
fn node_profile(aws: &Aws, cluster: &str) -> Result<Option<String>> {
    let stacks = stacks(aws, cluster)?;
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
fn kubeconfig(aws: &Aws, cluster: &str, scratch: &Scratch) -> Result<Vec<u8>> {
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

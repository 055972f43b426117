//! `aws-ec2`: instances, which may join an EKS or ECS cluster as Bottlerocket nodes.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::shared::aws::{Access, Aws, Place, refused_with, text};
use super::shared::bottlerocket::{self, UserData};
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::Findings;
use super::shared::instances::{self, STATE_CHANGE_LIMIT, state};
use super::shared::items;
use super::shared::tool::{announce, log};
use super::shared::wait::{retry, until_none, wait_for};

/// How long what was just made may stay unknown to EC2's other calls.
const PROPAGATION: Duration = Duration::from_mins(1);
/// The wait for instances of a launch whose answer was lost.
const LOST_LAUNCH_WAIT: Duration = Duration::from_secs(10);
/// Refusals that another instance type or subnet may not get.
const NO_ROOM: [&str; 3] =
    ["InsufficientInstanceCapacity", "InsufficientFreeAddressesInSubnet", "Unsupported"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    node_ami: String,
    #[schemars(range(min = 1, max = 1000))]
    instance_count: Option<u32>,
    #[serde(default)]
    instance_types: Vec<String>,
    #[serde(default)]
    subnet_ids: Vec<String>,
    #[serde(default)]
    security_groups: Vec<String>,
    instance_profile_arn: Option<String>,
    custom_user_data: Option<UserData>,
    cluster_type: Option<ClusterType>,
    cluster_name: Option<String>,
    endpoint: Option<String>,
    certificate: Option<String>,
    cluster_dns_ip: Option<String>,
    #[serde(flatten)]
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ClusterType {
    Eks,
    Ecs,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        if given.has("clusterType") {
            given.require("clusterName", "with `clusterType`");
        } else if ["clusterName", "endpoint", "certificate"].iter().any(|it| given.has(it)) {
            given.require("clusterType", "to join a cluster: `eks` or `ecs`");
        }
        if given.is("clusterType", "eks") {
            given.require("endpoint", "to join an EKS cluster");
            given.require("certificate", "to join an EKS cluster");
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    place: Place,
    /// `None` until EC2 has answered.
    ids: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Outputs {
    ids: Vec<String>,
}

#[derive(Default)]
pub struct AwsEc2;

impl Create for AwsEc2 {
    type Config = Checked<Config>;
    type Memo = Launch;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Launch>,
        context: &Context,
    ) -> Result<Outputs> {
        let aws = Aws::new(&config.access, context)?;
        let requests = requests(&config, &aws, context)?;
        let place = aws.place()?;
        memo.save(&Launch { place: place.clone(), ids: None })?;
        let ids = launch(requests, &aws, context)?;
        memo.save(&Launch { place, ids: Some(ids.clone()) })?;

        wait_for(context, "the instances to run", STATE_CHANGE_LIMIT, || {
            let instances = instances::ours(&aws)?;
            let state_of = |id: &String| instances.get(id).map_or("pending", state);
            if let Some(id) = ids.iter().find(|id| !["pending", "running"].contains(&state_of(id)))
            {
                let reason = text(&instances[id], "/StateReason/Message").unwrap_or_default();
                bail!("the instance {id} is {}: {reason}", state_of(id));
            }
            until_none("pending are", ids.iter().filter(|id| state_of(id) != "running"))
        })?;
        log(format!("Running: {}", ids.join(" ")));
        Ok(Outputs { ids })
    }
}

impl Destroy for AwsEc2 {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        launch: Option<Launch>,
        outputs: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(launch.as_ref().map(|it| &it.place), &config.access, context)?;
        if outputs.is_none() && instances::ours(&aws)?.is_empty() {
            // A launch that was cut short may not be listed yet.
            let was_answered = launch.is_some_and(|launch| launch.ids.is_some());
            context.sleep(if was_answered { PROPAGATION } else { LOST_LAUNCH_WAIT })?;
        }
        instances::terminate(&aws)
    }
}

impl Diagnose for AwsEc2 {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        launch: Option<Launch>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(launch.as_ref().map(|it| &it.place), &config.access, context)?;
        let mut findings = Findings::new(context);
        instances::diagnose(&aws, &mut findings);
        findings.conclude()
    }
}

/// The `RunInstances` inputs to try in turn: each instance type in each subnet.
fn requests(config: &Config, aws: &Aws, context: &Context) -> Result<Vec<Value>> {
    let count = config.instance_count.unwrap_or(2);
    let tag = |key: &str, value: &str| json!({"Key": key, "Value": value});
    let mut tags = aws.tags();
    tags.push(tag("Name", context.id()));
    if let (Some(ClusterType::Eks), Some(name)) = (config.cluster_type, &config.cluster_name) {
        tags.push(tag(&format!("kubernetes.io/cluster/{name}"), "owned"));
    }
    let mut request = json!({
        "ImageId": config.node_ami,
        "MinCount": count,
        "MaxCount": count,
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": tags},
            {"ResourceType": "volume", "Tags": aws.tags()},
        ],
    });
    if !config.security_groups.is_empty() {
        request["SecurityGroupIds"] = json!(config.security_groups);
    }
    if let Some(arn) = &config.instance_profile_arn {
        request["IamInstanceProfile"] = json!({"Arn": arn});
    }
    if let Some(text) =
        bottlerocket::user_data(join_settings(config), config.custom_user_data.as_ref())?
    {
        // The aws command does the base64 encoding.
        request["UserData"] = text.into();
    }

    let types = match config.instance_types.as_slice() {
        [] => vec![default_type(&config.node_ami, aws)?.to_owned()],
        types => types.to_vec(),
    };
    let mut requests = Vec::new();
    for instance_type in types {
        request["InstanceType"] = instance_type.into();
        if config.subnet_ids.is_empty() {
            requests.push(request.clone());
        }
        for subnet in &config.subnet_ids {
            request["SubnetId"] = json!(subnet);
            requests.push(request.clone());
        }
    }
    Ok(requests)
}

fn join_settings(config: &Config) -> Option<Value> {
    Some(match config.cluster_type? {
        ClusterType::Ecs => json!({"ecs": {"cluster": config.cluster_name}}),
        ClusterType::Eks => {
            let mut kubernetes = json!({
                "cluster-name": config.cluster_name,
                "api-server": config.endpoint,
                "cluster-certificate": config.certificate,
            });
            if let Some(address) = &config.cluster_dns_ip {
                kubernetes["cluster-dns-ip"] = json!(address);
            }
            json!({"kubernetes": kubernetes})
        }
    })
}

fn default_type(ami: &str, aws: &Aws) -> Result<&'static str> {
    let reply = aws.call("ec2", "describe-images", json!({"ImageIds": [ami]}))?;
    Ok(if reply["Images"][0]["Architecture"] == "arm64" { "m6g.large" } else { "m5.large" })
}

fn launch(requests: Vec<Value>, aws: &Aws, context: &Context) -> Result<Vec<String>> {
    let is_profile_unknown_yet = |error: &anyhow::Error| {
        refused_with(error, &["InvalidParameterValue"])
            && error.to_string().contains("iamInstanceProfile")
    };
    let mut refusal = anyhow!("there is nothing to launch");
    for request in requests {
        announce(
            context,
            format!("Launching {} of {}", request["MaxCount"], request["InstanceType"]),
        );
        let run = || aws.call("ec2", "run-instances", request.clone());
        match retry(context, "the instance profile", PROPAGATION, is_profile_unknown_yet, run) {
            Ok(reply) => {
                return items(&reply["Instances"]).map(|it| text(it, "/InstanceId")).collect();
            }
            Err(error) if refused_with(&error, &NO_ROOM) => {
                log(&error);
                refusal = error;
            }
            Err(error) => return Err(error),
        }
    }
    Err(refusal.context("no instance type has room in any subnet"))
}

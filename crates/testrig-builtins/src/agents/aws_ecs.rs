//! `aws-ecs`: an ECS cluster, and an instance profile with which machines can join it.

use std::time::Duration;

use anyhow::{Context as _, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use super::shared::aws::{Access, Aws, CreationPolicy, Place, Subnets, refused_with, text};
use super::shared::config::{Checked, Fields};
use super::shared::findings::Findings;
use super::shared::tool::{announce, log};
use super::shared::wait::{retry, until, wait_for};
use super::shared::{iam, items, text_of, unique_name};

const DELETION_LIMIT: Duration = Duration::from_mins(10);
/// The most that one call describes.
const DESCRIBE_LIMIT: usize = 100;
const POLICY_NAME: &str = "join-ecs";

/// What the ECS agent on an instance needs, to join and to run tasks.
const INSTANCE_ACTIONS: [&str; 15] = [
    "ec2:DescribeTags",
    "ecr:BatchCheckLayerAvailability",
    "ecr:BatchGetImage",
    "ecr:GetAuthorizationToken",
    "ecr:GetDownloadUrlForLayer",
    "ecs:DeregisterContainerInstance",
    "ecs:DiscoverPollEndpoint",
    "ecs:Poll",
    "ecs:RegisterContainerInstance",
    "ecs:StartTelemetrySession",
    "ecs:Submit*",
    "ecs:TagResource",
    "ecs:UpdateContainerInstancesState",
    "logs:CreateLogStream",
    "logs:PutLogEvents",
];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    cluster_name: Option<String>,
    vpc: Option<String>,
    iam_instance_profile_name: Option<String>,
    creation_policy: Option<CreationPolicy>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {}

impl Config {
    fn cluster_name(&self, context: &Context) -> String {
        self.cluster_name.clone().unwrap_or_else(|| context.id().to_owned())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    cluster_name: String,
    region: String,
    iam_instance_profile_arn: String,
    #[serde(flatten)]
    subnets: Subnets,
}

#[derive(Default)]
pub struct AwsEcs;

impl Create for AwsEcs {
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
        let aws = Aws::new(&config.access, context)?;
        let cluster_name = config.cluster_name(context);
        let what = format!("the ECS cluster {cluster_name}");
        // TestSys's agent uses a cluster that is already there.
        let policy = config.creation_policy.unwrap_or(CreationPolicy::IfNotExists);
        let is_new = policy.should_create(&what, describe(&aws, &cluster_name)?.is_some())?;
        let subnets = subnets(&aws, config.vpc.as_deref())?;
        let given_profile = (config.iam_instance_profile_name.as_ref())
            .map(|name| {
                aws.call("iam", "get-instance-profile", json!({"InstanceProfileName": name}))
            })
            .transpose()?;

        memo.save(&aws.place()?)?;
        if is_new {
            announce(context, format!("Creating {what}"));
            let tags = aws.ecs_tags();
            aws.call("ecs", "create-cluster", json!({"clusterName": cluster_name, "tags": tags}))?;
        } else {
            log(format!("Using {what}, which was already there and will stay"));
        }
        let profile = given_profile.map_or_else(|| create_profile(&aws, context), Ok)?;
        let iam_instance_profile_arn = text(&profile, "/InstanceProfile/Arn")?;
        Ok(Outputs { cluster_name, region: aws.region, iam_instance_profile_arn, subnets })
    }
}

impl Destroy for AwsEcs {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        place: Option<Place>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(place.as_ref(), &config.access, context)?;
        let name = config.cluster_name(context);
        if describe(&aws, &name)?.is_some_and(|cluster| aws.is_ours(&cluster["tags"])) {
            delete_cluster(&aws, &name, context)?;
        }
        if config.iam_instance_profile_name.is_none() {
            delete_profile(&aws, context)?;
        }
        Ok(())
    }
}

impl Diagnose for AwsEcs {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        place: Option<Place>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::back_at(place.as_ref(), &config.access, context)?;
        let name = config.cluster_name(context);
        let mut findings = Findings::new(context);
        findings.show("instances.txt", describe_members(&aws, &name));
        findings.show("stopped-tasks.txt", describe_stopped_tasks(&aws, &name));
        findings.conclude()
    }
}

/// The cluster, unless it is absent. ECS goes on listing a deleted one as `INACTIVE`.
pub fn describe(aws: &Aws, name: &str) -> Result<Option<Value>> {
    let input = json!({"clusters": [name], "include": ["TAGS"]});
    let reply = aws.call("ecs", "describe-clusters", input)?;
    Ok(items(&reply["clusters"]).find(|cluster| cluster["status"] != "INACTIVE").cloned())
}

fn describe_members(aws: &Aws, cluster: &str) -> Result<String> {
    let listed = aws.call("ecs", "list-container-instances", json!({"cluster": cluster}))?;
    let arns = Vec::from_iter(items(&listed["containerInstanceArns"]).take(DESCRIBE_LIMIT));
    if arns.is_empty() {
        return Ok("No instance has joined\n".into());
    }
    let input = json!({"cluster": cluster, "containerInstances": arns});
    let reply = aws.call("ecs", "describe-container-instances", input)?;
    let line = |it: &Value| {
        let agent = if it["agentConnected"] == true { "connected" } else { "disconnected" };
        let (id, status) = (text_of(&it["ec2InstanceId"]), text_of(&it["status"]));
        format!("{id}  {status}  agent {agent}  {} tasks running\n", it["runningTasksCount"])
    };
    Ok(items(&reply["containerInstances"]).map(line).collect())
}

fn describe_stopped_tasks(aws: &Aws, cluster: &str) -> Result<String> {
    let listed =
        aws.call("ecs", "list-tasks", json!({"cluster": cluster, "desiredStatus": "STOPPED"}))?;
    let arns = Vec::from_iter(items(&listed["taskArns"]).take(DESCRIBE_LIMIT));
    if arns.is_empty() {
        return Ok("No task has stopped\n".into());
    }
    let reply = aws.call("ecs", "describe-tasks", json!({"cluster": cluster, "tasks": arns}))?;
    let line = |task: &Value| format!("{}  {}\n", text_of(&task["taskArn"]), why_stopped(task));
    Ok(items(&reply["tasks"]).map(line).collect())
}

/// The task's own reason, and those of its containers.
pub fn why_stopped(task: &Value) -> String {
    let of_container =
        |it: &Value| Some(format!("; {}: {}", text_of(&it["name"]), it["reason"].as_str()?));
    let containers = String::from_iter(items(&task["containers"]).filter_map(of_container));
    format!("{}{containers}", text_of(&task["stoppedReason"]))
}

fn subnets(aws: &Aws, vpc: Option<&str>) -> Result<Subnets> {
    let query = match vpc {
        Some(id) => json!({"VpcIds": [id]}),
        None => json!({"Filters": [{"Name": "is-default", "Values": ["true"]}]}),
    };
    let vpc = text(&aws.call("ec2", "describe-vpcs", query)?, "/Vpcs/0/VpcId").ok();
    let vpc = vpc.with_context(|| format!("{} has no default VPC; give `vpc`", aws.region))?;
    aws.subnets(json!({"Filters": [{"Name": "vpc-id", "Values": [vpc]}]}))
}

fn delete_cluster(aws: &Aws, name: &str, context: &Context) -> Result<()> {
    announce(context, format!("Deleting the ECS cluster {name}"));
    let is_busy = |error: &anyhow::Error| {
        let codes = [
            "ClusterContainsContainerInstancesException",
            "ClusterContainsTasksException",
            "UpdateInProgressException",
        ];
        refused_with(error, &codes)
    };
    retry(context, "the cluster to empty", DELETION_LIMIT, is_busy, || {
        let members = aws.call("ecs", "list-container-instances", json!({"cluster": name}))?;
        for member in items(&members["containerInstanceArns"]) {
            let input = json!({"cluster": name, "containerInstance": member, "force": true});
            // A terminated instance may be leaving by itself; the deletion says if one stayed.
            if let Err(error) = aws.call("ecs", "deregister-container-instance", input) {
                log(error);
            }
        }
        aws.call("ecs", "delete-cluster", json!({"cluster": name}))
    })?;
    wait_for(context, "the cluster to go", DELETION_LIMIT, || {
        let cluster = describe(aws, name)?.unwrap_or_default();
        until(cluster.is_null(), text_of(&cluster["status"]))
    })
}

/// The name of both the role and the instance profile.
fn profile_name(context: &Context) -> String {
    unique_name("", context, 64)
}

fn create_profile(aws: &Aws, context: &Context) -> Result<Value> {
    let name = profile_name(context);
    announce(context, format!("Creating the role and instance profile {name}"));
    iam::create_machine_role(aws, &name, "ec2")?;
    let call = |operation, input| aws.call("iam", operation, input);
    let rights =
        iam::policy(json!([{"Effect": "Allow", "Action": INSTANCE_ACTIONS, "Resource": "*"}]));
    call(
        "put-role-policy",
        json!({"RoleName": name, "PolicyName": POLICY_NAME, "PolicyDocument": rights.to_string()}),
    )?;
    let profile =
        call("create-instance-profile", json!({"InstanceProfileName": name, "Tags": aws.tags()}))?;
    call("add-role-to-instance-profile", json!({"InstanceProfileName": name, "RoleName": name}))?;
    Ok(profile)
}

fn delete_profile(aws: &Aws, context: &Context) -> Result<()> {
    let name = profile_name(context);
    // The role is made first and deleted last, so without it there is nothing else.
    let Some(role) = iam::role(aws, &name)? else { return Ok(()) };
    if let Some(reply) =
        iam::if_there(aws, "get-instance-profile", json!({"InstanceProfileName": name}))?
    {
        iam::delete_profile(aws, &reply["InstanceProfile"])?;
    }
    iam::if_there(aws, "delete-role-policy", json!({"RoleName": name, "PolicyName": POLICY_NAME}))?;
    iam::delete_machine_role(aws, &role)
}

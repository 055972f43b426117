//! CloudFormation stacks, each as `describe-stacks` gives it.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::aws::{Aws, text};
use super::findings::Findings;
use super::tool::announce;
use super::wait::{Seen, wait_for};
use super::{items, text_of};

const STATE_CHANGE_LIMIT: Duration = Duration::from_mins(40);
const DELETION_TRIES: usize = 3;

/// The stacks that exist and are `wanted`, newest first, since that one depends on the rest.
pub fn find(aws: &Aws, wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
    let reply = aws.call("cloudformation", "describe-stacks", json!({}))?;
    let live = items(&reply["Stacks"]).filter(|stack| stack["StackStatus"] != "DELETE_COMPLETE");
    let mut stacks = Vec::from_iter(live.filter(|stack| wanted(stack)).cloned());
    stacks.sort_by(|a, b| text_of(&b["CreationTime"]).cmp(text_of(&a["CreationTime"])));
    Ok(stacks)
}

/// Makes a stack of IAM resources, and waits for it.
pub fn create(aws: &Aws, name: &str, template: &Value) -> Result<()> {
    announce(aws.context, format!("Creating the stack {name}"));
    let input = json!({
        "StackName": name, "TemplateBody": template.to_string(), "Tags": aws.tags(),
        "Capabilities": ["CAPABILITY_NAMED_IAM"],
    });
    let stack = settled(aws, &aws.call("cloudformation", "create-stack", input)?, name)?;
    if stack["StackStatus"] != "CREATE_COMPLETE" {
        bail!("cannot create the stack {name}: {}", failure(aws, &stack));
    }
    Ok(())
}

/// Deletes them in turn.
pub fn delete(aws: &Aws, stacks: &[Value]) -> Result<()> {
    for (position, stack) in stacks.iter().enumerate() {
        let name = text(stack, "/StackName")?;
        announce(aws.context, format!("Deleting the stack {name}"));
        // A listing leaves this field out.
        if describe(aws, stack)?["EnableTerminationProtection"] == true {
            let input =
                json!({"StackName": stack["StackId"], "EnableTerminationProtection": false});
            aws.call("cloudformation", "update-termination-protection", input)?;
        }
        for tries in 1.. {
            aws.call("cloudformation", "delete-stack", by_id(stack))?;
            let stack = settled(aws, stack, &name)?;
            if stack["StackStatus"] == "DELETE_COMPLETE" {
                break;
            } else if tries == DELETION_TRIES || !free_interfaces(aws, &stacks[position..])? {
                bail!("cannot delete the stack {name}: {}", failure(aws, &stack));
            }
        }
    }
    Ok(())
}

/// What went wrong in a stack, a line for each resource, oldest first.
pub fn failed_events(aws: &Aws, stack: &Value) -> Result<String> {
    let reply = aws.call("cloudformation", "describe-stack-events", by_id(stack))?;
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

pub fn diagnose(aws: &Aws, stacks: Result<Vec<Value>>, findings: &mut Findings) {
    for stack in findings.tried("the stacks", stacks).unwrap_or_default() {
        let state = failed_events(aws, &stack)
            .map(|it| format!("{}\n{it}", text_of(&stack["StackStatus"])));
        findings.show(&format!("stacks/{}.txt", text_of(&stack["StackName"])), state);
    }
}

/// By its id, a stack can still be described once it is deleted.
fn by_id(stack: &Value) -> Value {
    json!({"StackName": stack["StackId"]})
}

fn describe(aws: &Aws, stack: &Value) -> Result<Value> {
    let reply = aws.call("cloudformation", "describe-stacks", by_id(stack))?;
    Ok(reply["Stacks"][0].clone())
}

fn settled(aws: &Aws, stack: &Value, name: &str) -> Result<Value> {
    wait_for(aws.context, &format!("the stack {name}"), STATE_CHANGE_LIMIT, || {
        let stack = describe(aws, stack)?;
        let status = text(&stack, "/StackStatus")?;
        Ok(if status.ends_with("_IN_PROGRESS") { Seen::Still(status) } else { Seen::Done(stack) })
    })
}

fn failure(aws: &Aws, stack: &Value) -> String {
    let events = failed_events(aws, stack).unwrap_or_default();
    format!("{}\n{events}", text_of(&stack["StackStatusReason"])).trim().to_owned()
}

/// Deletes the interfaces that the CNI has left in a VPC that one of these stacks made, since
/// they hold its subnets and groups. Says whether there were any.
fn free_interfaces(aws: &Aws, stacks: &[Value]) -> Result<bool> {
    let mut has_freed = false;
    for stack in stacks {
        let reply = aws.call("cloudformation", "describe-stack-resources", by_id(stack))?;
        let vpcs =
            items(&reply["StackResources"]).filter(|it| it["ResourceType"] == "AWS::EC2::VPC");
        for vpc in vpcs.filter_map(|it| it["PhysicalResourceId"].as_str()) {
            let filters = json!([{"Name": "vpc-id", "Values": [vpc]}, {"Name": "status", "Values": ["available"]}]);
            let reply =
                aws.call("ec2", "describe-network-interfaces", json!({"Filters": filters}))?;
            for interface in items(&reply["NetworkInterfaces"]) {
                let id = text(interface, "/NetworkInterfaceId")?;
                announce(aws.context, format!("Deleting the unattached interface {id}"));
                aws.call("ec2", "delete-network-interface", json!({"NetworkInterfaceId": id}))?;
                has_freed = true;
            }
        }
    }
    Ok(has_freed)
}

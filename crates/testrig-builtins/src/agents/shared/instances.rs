//! The EC2 instances that carry the owner's tag.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::aws::{Aws, refused_with, text};
use super::findings::Findings;
use super::tool::announce;
use super::wait::{until_none, wait_for};
use super::{items, text_of};

pub const STATE_CHANGE_LIMIT: Duration = Duration::from_mins(15);

/// More would outlast a diagnose, and say the same.
const CONSOLES: usize = 20;

/// The instances tagged with `TESTRIG_ID`, by their own ids.
pub fn ours(aws: &Aws) -> Result<BTreeMap<String, Value>> {
    let reply = aws.call("ec2", "describe-instances", json!({"Filters": [aws.owner_filter()]}))?;
    items(&reply["Reservations"])
        .flat_map(|reservation| items(&reservation["Instances"]))
        .map(|instance| Ok((text(instance, "/InstanceId")?, instance.clone())))
        .collect()
}

pub fn state(instance: &Value) -> &str {
    text_of(&instance["State"]["Name"])
}

/// Terminates them all, and waits until they are gone.
pub fn terminate(aws: &Aws) -> Result<()> {
    wait_for(aws.context, "the instances to terminate", STATE_CHANGE_LIMIT, || {
        let mut instances = ours(aws)?;
        instances.retain(|_, it| state(it) != "terminated");
        let alive = Vec::from_iter(
            instances.iter().filter(|it| state(it.1) != "shutting-down").map(|it| it.0.as_str()),
        );
        if !alive.is_empty() {
            announce(aws.context, format!("Terminating {}", alive.join(" ")));
            aws.call("ec2", "terminate-instances", json!({"InstanceIds": alive}))?;
        }
        until_none("left are", instances.keys())
    })
}

/// Their states and consoles.
pub fn diagnose(aws: &Aws, findings: &mut Findings) {
    let Some(instances) = findings.tried("the instances", ours(aws)) else { return };
    let line = |(id, instance): (&String, &Value)| {
        let facts = ["/InstanceType", "/ImageId", "/PrivateIpAddress", "/StateReason/Message"];
        let facts = Vec::from_iter(facts.iter().filter_map(|it| text(instance, it).ok()));
        format!("{id}  {}  {}\n", state(instance), facts.join("  "))
    };
    findings.show("instances.txt", Ok(instances.iter().map(line).collect()));
    for id in instances.keys().take(CONSOLES) {
        findings.show(&format!("console/{id}.log"), console(aws, id));
    }
}

/// The `aws` command does the base64 decoding.
fn console(aws: &Aws, id: &str) -> Result<String> {
    let read =
        |latest| aws.call("ec2", "get-console-output", json!({"InstanceId": id, "Latest": latest}));
    let reply = match read(true) {
        // Only Nitro instances have the latest output.
        Err(error) if refused_with(&error, &["UnsupportedOperation"]) => read(false),
        reply => reply,
    };
    Ok(text_of(&reply?["Output"]).to_owned())
}

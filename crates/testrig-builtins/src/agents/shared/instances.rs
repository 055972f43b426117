//! The EC2 instances that carry the owner's tag.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::aws::{Aws, refused_with, text};
use super::findings::Findings;
use super::{OWNER_TAG, items, text_of};

/// More would outlast a diagnose, and say the same.
const CONSOLES: usize = 20;

/// The instances tagged with `TESTRIG_ID`, by their own ids.
pub fn ours(aws: &Aws) -> Result<BTreeMap<String, Value>> {
    let filter = json!({"Name": format!("tag:{OWNER_TAG}"), "Values": [aws.context.id()]});
    let reply = aws.call("ec2", "describe-instances", json!({"Filters": [filter]}))?;
    items(&reply["Reservations"])
        .flat_map(|reservation| items(&reservation["Instances"]))
        .map(|instance| Ok((text(instance, "/InstanceId")?, instance.clone())))
        .collect()
}

pub fn state(instance: &Value) -> &str {
    text_of(&instance["State"]["Name"])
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

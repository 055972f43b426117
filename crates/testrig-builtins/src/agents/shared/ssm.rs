//! Registers Bottlerocket machines outside EC2 with Systems Manager, which can then run commands
//! on them.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::aws::{Aws, refused_with, text, unless_absent};
use super::tool::announce;
use super::values::encode;
use super::wait::{Seen, retry, wait_for};
use super::{iam, items, unique_name};

/// How long a new role may stay unknown to Systems Manager.
const PROPAGATION: Duration = Duration::from_mins(2);
const REGISTRATION_LIMIT: Duration = Duration::from_mins(10);

pub struct Activation<'a> {
    aws: &'a Aws<'a>,
    id: String,
    /// The Bottlerocket settings with which a machine registers. They hold a secret.
    pub settings: Value,
}

impl<'a> Activation<'a> {
    pub fn create(aws: &'a Aws<'a>, machines: usize) -> Result<Self> {
        announce(aws.context, "Creating an activation in Systems Manager");
        let role = role_name(aws);
        iam::create_machine_role(aws, &role, "ssm")?;
        let input = json!({"IamRole": role, "RegistrationLimit": machines, "Tags": aws.tags()});
        let is_role_unknown_yet = |error: &anyhow::Error| {
            refused_with(error, &["ValidationException"]) && error.to_string().contains("role")
        };
        let create = || aws.call("ssm", "create-activation", input.clone());
        let reply = retry(aws.context, "the role", PROPAGATION, is_role_unknown_yet, create)?;
        let (id, code) = (text(&reply, "/ActivationId")?, text(&reply, "/ActivationCode")?);
        let data =
            json!({"ssm": {"activation-id": id, "activation-code": code, "region": aws.region}});
        let control = json!({"enabled": true, "user-data": encode(data.to_string())});
        Ok(Self { aws, id, settings: json!({"host-containers": {"control": control}}) })
    }

    /// The managed ids of the machines at these addresses, once all have registered.
    pub fn managed_ids(&self, addresses: &[String]) -> Result<Vec<String>> {
        wait_for(
            self.aws.context,
            "the machines to register with Systems Manager",
            REGISTRATION_LIMIT,
            || {
                let registered = registered(self.aws, &self.id)?;
                let id_at = |address: &String| {
                    text(registered.iter().find(|it| it["IPAddress"] == *address)?, "/InstanceId")
                        .ok()
                };
                let missing =
                    Vec::from_iter(addresses.iter().filter(|it| id_at(it).is_none()).cloned());
                Ok(match missing.is_empty() {
                    true => Seen::Done(addresses.iter().filter_map(id_at).collect()),
                    false => Seen::Still(format!("missing are {}", missing.join(", "))),
                })
            },
        )
    }
}

/// Undoes any part of an activation. Its machines must be gone, or one could still register.
pub fn remove(aws: &Aws) -> Result<()> {
    let name = role_name(aws);
    let reply = aws.call("ssm", "describe-activations", json!({}))?;
    // A listing need not have the tags.
    let is_ours = |it: &&Value| aws.is_ours(&it["Tags"]) || it["IamRole"] == name;
    for activation in items(&reply["ActivationList"]).filter(is_ours) {
        let id = text(activation, "/ActivationId")?;
        announce(aws.context, format!("Deleting the activation {id}"));
        for machine in registered(aws, &id)? {
            let input = json!({"InstanceId": machine["InstanceId"]});
            unless_absent(
                "InvalidInstanceId",
                aws.call("ssm", "deregister-managed-instance", input),
            )?;
        }
        aws.call("ssm", "delete-activation", json!({"ActivationId": id}))?;
    }
    iam::role(aws, &name)?.map_or(Ok(()), |role| iam::delete_machine_role(aws, &role))
}

/// What Systems Manager knows of the machines whose `key` has this value.
pub fn machines(aws: &Aws, key: &str, value: &str) -> Result<Vec<Value>> {
    let input = json!({"Filters": [{"Key": key, "Values": [value]}]});
    let reply = aws.call("ssm", "describe-instance-information", input)?;
    Ok(items(&reply["InstanceInformationList"]).cloned().collect())
}

fn registered(aws: &Aws, activation: &str) -> Result<Vec<Value>> {
    machines(aws, "ActivationIds", activation)
}

fn role_name(aws: &Aws) -> String {
    unique_name("ssm-", aws.context, 64)
}

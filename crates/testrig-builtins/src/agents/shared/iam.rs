//! Roles, instance profiles and OIDC providers.

use anyhow::Result;
use serde_json::{Value, json};

use super::aws::{Aws, text, unless_absent};
use super::tool::announce;
use super::{items, text_of};

/// The managed policy with which Systems Manager can run commands on a machine.
pub const SSM_POLICY: &str = "AmazonSSMManagedInstanceCore";

pub fn policy(statements: Value) -> Value {
    json!({"Version": "2012-10-17", "Statement": statements})
}

/// The policy that lets a service, such as `ec2`, assume a role.
pub fn trust_in(service: &str) -> Value {
    let principal = json!({"Service": format!("{service}.amazonaws.com")});
    policy(json!([{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]))
}

/// One of AWS's own policies, in the partition that `neighbour`, an ARN, is in.
pub fn managed_policy(name: &str, neighbour: &str) -> String {
    format!("arn:{}:iam::aws:policy/{name}", neighbour.split(':').nth(1).unwrap_or("aws"))
}

/// A role for machines that Systems Manager manages, which `service` assumes for them.
pub fn create_machine_role(aws: &Aws, name: &str, service: &str) -> Result<()> {
    let trust = trust_in(service).to_string();
    let input = json!({"RoleName": name, "AssumeRolePolicyDocument": trust, "Tags": aws.tags()});
    let arn = text(&aws.call("iam", "create-role", input)?, "/Role/Arn")?;
    let input = json!({"RoleName": name, "PolicyArn": managed_policy(SSM_POLICY, &arn)});
    aws.call("iam", "attach-role-policy", input).map(drop)
}

/// Undoes any part of [`create_machine_role`], on a role that is as `get-role` gave it.
pub fn delete_machine_role(aws: &Aws, role: &Value) -> Result<()> {
    let name = text_of(&role["RoleName"]);
    announce(aws.context, format!("Deleting the role {name}"));
    let policy = managed_policy(SSM_POLICY, text_of(&role["Arn"]));
    if_there(aws, "detach-role-policy", json!({"RoleName": name, "PolicyArn": policy}))?;
    if_there(aws, "delete-role", json!({"RoleName": name})).map(drop)
}

pub fn role(aws: &Aws, name: &str) -> Result<Option<Value>> {
    Ok(if_there(aws, "get-role", json!({"RoleName": name}))?.map(|mut it| it["Role"].take()))
}

/// Deletes an instance profile that is as IAM described it.
pub fn delete_profile(aws: &Aws, profile: &Value) -> Result<()> {
    let name = &profile["InstanceProfileName"];
    for role in items(&profile["Roles"]) {
        let input = json!({"InstanceProfileName": name, "RoleName": role["RoleName"]});
        if_there(aws, "remove-role-from-instance-profile", input)?;
    }
    if_there(aws, "delete-instance-profile", json!({"InstanceProfileName": name})).map(drop)
}

/// The ARN that the OIDC provider of an EKS cluster has, or would have.
pub fn oidc_provider_of(cluster: &Value) -> Option<String> {
    let issuer = cluster["identity"]["oidc"]["issuer"].as_str()?.trim_start_matches("https://");
    let arn = Vec::from_iter(cluster["arn"].as_str()?.split(':'));
    Some(format!("arn:{}:iam::{}:oidc-provider/{issuer}", arn.get(1)?, arn.get(4)?))
}

pub fn oidc_provider(aws: &Aws, arn: &str) -> Result<Option<Value>> {
    if_there(aws, "get-open-id-connect-provider", json!({"OpenIDConnectProviderArn": arn}))
}

pub fn delete_oidc_provider(aws: &Aws, arn: &str) -> Result<()> {
    if_there(aws, "delete-open-id-connect-provider", json!({"OpenIDConnectProviderArn": arn}))
        .map(drop)
}

/// Calls IAM about something that may not exist.
pub fn if_there(aws: &Aws, operation: &str, input: Value) -> Result<Option<Value>> {
    unless_absent("NoSuchEntity", aws.call("iam", operation, input))
}

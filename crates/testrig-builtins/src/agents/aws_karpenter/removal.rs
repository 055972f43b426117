//! Undoes any part of a create, in the order that lets each piece clean up after itself.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{CLASSES, CONTROLLER_LABEL, DEPLOYMENTS, Names, POOL_LABEL, POOLS, Site, documents};
use crate::agents::aws_eks::FAILURE_MARK;
use crate::agents::shared::aws::Aws;
use crate::agents::shared::kubernetes::{NODES, name_of, ours, within};
use crate::agents::shared::tool::{announce, log};
use crate::agents::shared::wait::{until_none, wait_for};
use crate::agents::shared::{iam, instances, items, stacks, text_of};

const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
/// How long Karpenter gets to remove its own, before the agent does.
const KARPENTER_LIMIT: Duration = Duration::from_mins(10);

pub fn from_cluster(site: &Site, names: &Names) -> Result<()> {
    let Site { aws, kube, .. } = site;
    let context = aws.context;
    let (ours, of_pool) = (ours(context), format!("{POOL_LABEL}={}", names.own));
    announce(context, "Deleting the node pool");
    kube.delete(DEPLOYMENTS, &names.pause)?;
    let controllers = kube.list(DEPLOYMENTS, CONTROLLER_LABEL)?;
    let is_running = controllers.iter().any(|it| it["status"]["readyReplicas"].as_u64() > Some(0));
    let kinds = [(POOLS, &ours), (CLAIMS, &of_pool), (CLASSES, &ours)];
    for (collection, labels) in kinds {
        kube.delete_all(collection, labels)?;
        let look = || until_none("left are", kube.list(collection, labels)?.iter().map(name_of));
        if is_running
            && let Err(error) = wait_for(context, "Karpenter to clean up", KARPENTER_LIMIT, look)
        {
            context.check_cancelled()?;
            log(format!("{error:#}"));
            break;
        }
    }
    instances::terminate(aws)?;
    // Their finalizers wait for a Karpenter that has not done its part, and is about to go.
    for (collection, labels) in kinds.into_iter().chain([(NODES, &of_pool)]) {
        for object in kube.list(collection, labels)? {
            kube.delete(collection, name_of(&object))?;
            kube.patch(collection, name_of(&object), &json!({"metadata": {"finalizers": null}}))?;
        }
    }
    site.release.uninstall()?;

    let role = documents::role_arn(&names.node_role, &site.provider);
    let mappings = kube.get(&within("kube-system", "configmaps"), "aws-auth")?.unwrap_or_default();
    if text_of(&mappings["data"]["mapRoles"]).contains(&role) {
        let args =
            ["delete", "iamidentitymapping", &site.cluster_flag, &format!("--arn={role}"), "--all"];
        aws.equip(&site.eksctl)?.run_quoting(FAILURE_MARK, &args)?;
    }
    Ok(())
}

/// What is outside the cluster, which may have gone already.
pub fn from_account(aws: &Aws, cluster: &str, names: &Names, provider: Option<&str>) -> Result<()> {
    instances::terminate(aws)?;
    let reply =
        aws.call("ec2", "describe-launch-templates", json!({"Filters": [aws.owner_filter()]}))?;
    for template in items(&reply["LaunchTemplates"]) {
        aws.call(
            "ec2",
            "delete-launch-template",
            json!({"LaunchTemplateId": template["LaunchTemplateId"]}),
        )?;
    }
    // Karpenter's instance profile would keep the stack from deleting the role.
    let profiles = iam::if_there(
        aws,
        "list-instance-profiles-for-role",
        json!({"RoleName": names.node_role}),
    )?;
    items(&profiles.unwrap_or_default()["InstanceProfiles"])
        .try_for_each(|it| iam::delete_profile(aws, it))?;
    stacks::delete(aws, &names.stacks(aws, cluster)?)?;
    if let Some(arn) = provider
        && iam::oidc_provider(aws, arn)?.is_some_and(|it| aws.is_ours(&it["Tags"]))
    {
        iam::delete_oidc_provider(aws, arn)?;
    }
    Ok(())
}

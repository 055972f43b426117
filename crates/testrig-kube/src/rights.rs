//! The rights that running steps takes, and whether the user has them.

use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, ResourceRule, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
    SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use crate::connection::Connection;
use crate::requests::failed_to;

const CHECK_TIMEOUT: Duration = Duration::from_secs(8);

/// Some verbs on one resource, as in a rule of a Role.
#[derive(Clone, Copy)]
pub struct Right {
    pub group: &'static str,
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
}

/// All that the executor and the ledger need, in one namespace.
pub const STEPS: &[Right] = &[
    Right {
        group: "batch",
        resource: "jobs",
        verbs: &["create", "get", "list", "watch", "delete", "deletecollection"],
    },
    Right { group: "", resource: "pods", verbs: &["list", "watch", "patch", "deletecollection"] },
    Right { group: "", resource: "pods/exec", verbs: &["create", "get"] },
    Right { group: "", resource: "pods/log", verbs: &["get"] },
    Right {
        group: "",
        resource: "secrets",
        verbs: &["create", "get", "list", "patch", "delete", "deletecollection"],
    },
    Right { group: "", resource: "events", verbs: &["list", "watch"] },
];

/// With these, steps start with less work for the node, and fit the namespace's [`crate::tenancy`].
pub const OPTIONAL: &[Right] = &[
    Right { group: "", resource: "pods/portforward", verbs: &["create", "get"] },
    Right { group: "", resource: "limitranges", verbs: &["list"] },
    Right { group: "", resource: "namespaces", verbs: &["get"] },
];

/// Fails, naming every missing verb, unless the user has all of `rights` in the namespace.
pub async fn check(connection: &Connection, rights: &[Right]) -> anyhow::Result<()> {
    let server = &connection.cluster.server;
    let missing = missing(connection, rights).await?;
    ensure!(
        missing.is_empty(),
        "you lack rights in the namespace {} at {server}: {}; the Role in docs/kubernetes.md has \
         all that testrig needs",
        connection.namespace(),
        missing.join("; ")
    );
    Ok(())
}

/// The verbs that the user lacks, in words, by resource.
pub async fn missing(connection: &Connection, rights: &[Right]) -> anyhow::Result<Vec<String>> {
    let server = &connection.cluster.server;
    tokio::time::timeout(CHECK_TIMEOUT, review(connection, rights))
        .await
        .with_context(|| format!("the cluster at {server} does not answer"))?
        .map_err(failed_to(format!("check your rights on the cluster at {server}")))
}

async fn review(connection: &Connection, rights: &[Right]) -> kube::Result<Vec<String>> {
    // One request usually settles it. Only RBAC lists its rules, so the rest is asked verb by verb.
    let spec = SelfSubjectRulesReviewSpec { namespace: Some(connection.namespace().into()) };
    let review = SelfSubjectRulesReview { spec, ..Default::default() };
    let review =
        Api::all(connection.client.clone()).create(&PostParams::default(), &review).await?;
    let rules = review.status.map(|status| status.resource_rules).unwrap_or_default();
    let rules = &rules;
    let lacking = rights.iter().map(|right| async move {
        let unlisted =
            right.verbs.iter().filter(|verb| !rules.iter().any(|it| grants(it, right, verb)));
        let answers = unlisted.map(|&verb| async move {
            Ok::<_, kube::Error>((!is_allowed(connection, right, verb).await?).then_some(verb))
        });
        let verbs =
            Vec::from_iter(futures::future::try_join_all(answers).await?.into_iter().flatten());
        let described = format!("{} on {}", verbs.join(", "), right.resource);
        Ok::<_, kube::Error>((!verbs.is_empty()).then_some(described))
    });
    Ok(futures::future::try_join_all(lacking).await?.into_iter().flatten().collect())
}

fn grants(rule: &ResourceRule, right: &Right, verb: &str) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|it| it == "*" || it == wanted);
    has(&rule.verbs, verb)
        && has(rule.api_groups.as_deref().unwrap_or_default(), right.group)
        && has(rule.resources.as_deref().unwrap_or_default(), right.resource)
        && rule.resource_names.as_ref().is_none_or(Vec::is_empty)
}

async fn is_allowed(connection: &Connection, right: &Right, verb: &str) -> kube::Result<bool> {
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
    let attributes = ResourceAttributes {
        namespace: Some(connection.namespace().into()),
        group: Some(right.group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        verb: Some(verb.into()),
        ..Default::default()
    };
    let spec =
        SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let review =
        Api::all(connection.client.clone()).create(&PostParams::default(), &review).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

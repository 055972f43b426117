//! Deletes a cluster, and makes up for an eksctl that fails or was cut short.

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::MEMO_KEY;

use super::{FAILURE_MARK, describe, stacks_of};
use crate::agents::shared::aws::{Aws, Place};
use crate::agents::shared::scratch::Scratch;
use crate::agents::shared::tool::{Tool, announce, log};
use crate::agents::shared::{OWNER_TAG, iam, items, stacks, text_of};

/// The most load balancers that one call gives the tags of.
const TAGS_AT_ONCE: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Note {
    #[serde(flatten)]
    pub place: Place,
    /// Set while eksctl has begun a deletion and not finished it. It outlives the cluster, so that
    /// a further destroy still looks for what no stack holds.
    unfinished: Option<Unfinished>,
}

#[derive(Serialize, Deserialize)]
struct Unfinished {
    oidc_provider: Option<String>,
    /// What eksctl said.
    failure: Option<String>,
}

impl Note {
    pub fn at(place: Place) -> Self {
        Self { place, unfinished: None }
    }
}

pub fn remove(aws: &Aws, name: &str, note: Option<Note>) -> Result<()> {
    let context = aws.context;
    let scratch = Scratch::new(context)?;
    let mut note = note.map_or_else(|| aws.place().map(Note::at), Ok)?;
    let our_stacks = || -> Result<Vec<Value>> {
        Ok(stacks_of(aws, name)?.into_iter().filter(|it| aws.is_ours(&it["Tags"])).collect())
    };
    let mut remaining = our_stacks()?;
    let made_the_cluster =
        remaining.iter().any(|stack| stack["StackName"] == format!("eksctl-{name}-cluster"));
    let our_cluster = || -> Result<Option<Value>> {
        Ok(describe(aws, name)?
            .filter(|it| made_the_cluster || it["tags"][OWNER_TAG] == context.id()))
    };

    let cluster = our_cluster()?;
    if let Some(cluster) = &cluster {
        announce(context, format!("Deleting the EKS cluster {name}"));
        let unfinished =
            |failure| Unfinished { oidc_provider: iam::oidc_provider_of(cluster), failure };
        note.unfinished = Some(unfinished(None));
        context.set_output(MEMO_KEY, &note)?;
        // eksctl would otherwise edit the user's own kubeconfig.
        let kubeconfig = scratch.path("kubeconfig").display().to_string();
        let eksctl = Tool::find(&["eksctl"], context)?.env("KUBECONFIG", kubeconfig);
        let (name, region) = (format!("--name={name}"), format!("--region={}", aws.region));
        let args = ["delete", "cluster", &name, &region, "--wait", "--disable-nodegroup-eviction"];
        let deletion = aws.equip(&eksctl)?.run_quoting(FAILURE_MARK, &args);
        note.unfinished = deletion.err().map(|error| unfinished(Some(format!("{error:#}"))));
        context.set_output(MEMO_KEY, &note)?;
        remaining = our_stacks()?;
    }

    let finish = || -> Result<()> {
        // eksctl also leaves the stacks of a cluster that it did not finish making.
        stacks::delete(aws, &remaining)?;
        ensure!(
            cluster.is_none() || our_cluster()?.is_none(),
            "the EKS cluster {name} still exists"
        );
        let Some(unfinished) = &note.unfinished else { return Ok(()) };
        unfinished.oidc_provider.iter().try_for_each(|arn| iam::delete_oidc_provider(aws, arn))?;
        let balancers = load_balancers(aws, name)?;
        ensure!(
            balancers.is_empty(),
            "the cluster's load balancers {} still exist; delete them",
            balancers.join(", ")
        );
        log("eksctl did not finish, but nothing of the cluster is left");
        Ok(())
    };
    match note.unfinished.as_ref().and_then(|it| it.failure.as_ref()) {
        Some(failure) => finish().with_context(|| format!("{failure}\nAnd then")),
        None => finish(),
    }
}

/// Those that the cluster's Services and Ingresses made, of both generations.
fn load_balancers(aws: &Aws, cluster: &str) -> Result<Vec<String>> {
    let marks = [
        json!({"Key": format!("kubernetes.io/cluster/{cluster}"), "Value": "owned"}),
        json!({"Key": "elbv2.k8s.aws/cluster", "Value": cluster}),
    ];
    let mut found = Vec::new();
    for (service, list, id, asked_by, answered_by) in [
        (
            "elb",
            "LoadBalancerDescriptions",
            "LoadBalancerName",
            "LoadBalancerNames",
            "LoadBalancerName",
        ),
        ("elbv2", "LoadBalancers", "LoadBalancerArn", "ResourceArns", "ResourceArn"),
    ] {
        let all = aws.call(service, "describe-load-balancers", json!({}))?;
        for ids in Vec::from_iter(items(&all[list]).map(|it| &it[id])).chunks(TAGS_AT_ONCE) {
            let reply = aws.call(service, "describe-tags", json!({asked_by: ids}))?;
            let marked = items(&reply["TagDescriptions"])
                .filter(|it| items(&it["Tags"]).any(|tag| marks.contains(tag)));
            found.extend(marked.map(|it| text_of(&it[answered_by]).to_owned()));
        }
    }
    Ok(found)
}

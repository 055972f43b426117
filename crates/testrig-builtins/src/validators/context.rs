//! What a built-in validator is given.

use std::env;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use testrig_core::outcome::Verdict;
use testrig_validation::contract::{self, DataFile};
use testrig_validation::{Answer, GpuAllocation, Placement, Recipe, Threshold};

use super::workloads::Workloads;
use super::{Finding, worst};
use crate::cluster::request;
use crate::nodes;

pub(super) struct Context {
    pub client: Client,
    pub recipe: Recipe,
    pub placement: Placement,
    pub gpu_allocation: Option<GpuAllocation>,
    pub workloads: Workloads,
}

impl Context {
    pub async fn from_environment() -> Result<Self> {
        let path = required(DataFile::RECIPE.variable)?;
        let bytes = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        let recipe = Recipe::parse_mounted(&path, bytes)?;
        let placement = Placement::from_variables(
            &optional(contract::env::NODE_SELECTOR).unwrap_or_default(),
            &optional(contract::env::TOLERATIONS).unwrap_or_default(),
        )
        .map_err(|error| anyhow!(error))?;
        let gpu_allocation = optional(contract::env::GPU_ALLOCATION).map(|text| text.parse());
        let gpu_allocation = gpu_allocation.transpose().map_err(|error: String| anyhow!(error))?;
        let timeout: jiff::SignedDuration = required(contract::env::TIMEOUT)?.parse()?;
        let client = Client::try_default().await.context("cannot reach the Kubernetes API")?;
        let workloads = Workloads::new(
            client.clone(),
            required(contract::env::NAMESPACE)?,
            required(contract::env::RUN_ID)?,
            placement.clone(),
            Duration::try_from(timeout)?,
        );
        Ok(Self { client, recipe, placement, gpu_allocation, workloads })
    }

    /// Without a namespace, for all of them.
    pub fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    /// What `judge` finds of an object. One that is missing is a fault.
    pub async fn inspect<K>(
        &self,
        namespace: &str,
        name: &str,
        judge: fn(K) -> Finding,
    ) -> Result<Finding>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        let action = format!("get {} {namespace}/{name}", K::kind(&()));
        let object = request(&action, self.api::<K>(Some(namespace)).get_opt(name)).await?;
        Ok(object.map_or(Err("not found".into()), judge))
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        nodes::list(&self.client).await
    }

    /// The nodes on which the validator may start pods, untainted ones first. Never empty.
    pub async fn usable_nodes(&self) -> Result<Vec<Node>> {
        let mut usable = self.nodes().await?;
        usable.retain(|node| {
            nodes::takes_pods(node)
                && self.placement.selects(node.labels())
                && nodes::blocking_taints(node)
                    .all(|taint| nodes::is_allowed(taint, &self.placement))
        });
        anyhow::ensure!(
            !usable.is_empty(),
            "No Ready, uncordoned Linux node matches --node-selector and --toleration"
        );
        usable.sort_by_key(|node| nodes::blocking_taints(node).count());
        Ok(usable)
    }

    /// Those of them on which testrig's own probes can run. Never empty.
    pub async fn probe_nodes(&self) -> Result<Vec<Node>> {
        let mut able = Vec::new();
        for node in self.usable_nodes().await? {
            if self.workloads.can_probe(&node).await? {
                able.push(node);
            } else {
                println!("Node {}: left out, since testrig has no program for it", node.name_any());
            }
        }
        anyhow::ensure!(
            !able.is_empty(),
            "testrig has no program for these nodes; pass --testrig-image"
        );
        Ok(able)
    }

    /// Holds `actual` against the recipe's constraint, if it has one. `finding` says it in words.
    pub fn judge(&self, threshold: Threshold, actual: &str, finding: String) -> Result<Verdict> {
        let mut verdicts = Vec::new();
        for constraint in self.recipe.constraints_for(threshold) {
            let answer = threshold.expression(constraint).map_err(|e| anyhow!(e))?.evaluate(actual);
            let relation = match answer {
                Answer::Met => continue,
                Answer::Unmet => "does not meet",
                Answer::Incomparable => "cannot be compared with",
            };
            let message = format!("{finding}, which {relation} `{}`", constraint.value);
            verdicts.push(constraint.weigh(Verdict::failed(message)));
        }
        Ok(worst(verdicts).unwrap_or(Verdict { message: finding, ..Verdict::passed() }))
    }
}

pub(super) fn optional(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}

pub(super) fn required(variable: &str) -> Result<String> {
    env::var(variable).with_context(|| format!("{variable} is not set; use `testrig validate`"))
}

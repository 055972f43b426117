//! What a built-in validator is given.

use std::env;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use testrig_core::outcome::Verdict;
use testrig_validation::contract::{self, DataFile};
use testrig_validation::{Answer, Placement, Recipe, Threshold};

use super::workloads::Workloads;
use super::worst;
use crate::cluster;

pub(super) struct Context {
    pub client: Client,
    pub recipe: Recipe,
    pub placement: Placement,
    pub workloads: Workloads,
}

impl Context {
    pub async fn from_environment() -> Result<Self> {
        let optional = |name| env::var(name).unwrap_or_default();
        let path = required(DataFile::RECIPE.variable)?;
        let bytes = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        let recipe = Recipe::parse_mounted(&path, bytes)?;
        let placement = Placement::from_variables(
            &optional(contract::env::NODE_SELECTOR),
            &optional(contract::env::TOLERATIONS),
        )
        .map_err(|error| anyhow!(error))?;
        let timeout: jiff::SignedDuration = required(contract::env::TIMEOUT)?.parse()?;
        let client = Client::try_default().await.context("cannot reach the Kubernetes API")?;
        let workloads = Workloads::new(
            client.clone(),
            required(contract::env::NAMESPACE)?,
            required(contract::env::RUN_ID)?,
            placement.effective_tolerations(),
            Duration::try_from(timeout)?,
        );
        Ok(Self { client, recipe, placement, workloads })
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        cluster::list(&Api::all(self.client.clone()), ListParams::default()).await
    }

    /// The names of the nodes on which the validator may start pods, untainted ones first.
    /// Never empty.
    pub async fn usable_nodes(&self) -> Result<Vec<String>> {
        let tolerations = self.placement.effective_tolerations();
        let mut nodes = self.nodes().await?;
        nodes.retain(|node| {
            cluster::takes_pods(node)
                && self.placement.selects(node.labels())
                && cluster::blocking_taints(node).all(|taint| {
                    let value = taint.value.as_deref().unwrap_or_default();
                    tolerations.iter().any(|own| own.tolerates(&taint.key, value, &taint.effect))
                })
        });
        anyhow::ensure!(
            !nodes.is_empty(),
            "No Ready, uncordoned Linux node matches --node-selector and --toleration"
        );
        nodes.sort_by_key(|node| cluster::blocking_taints(node).count());
        Ok(nodes.iter().map(ResourceExt::name_any).collect())
    }

    /// A node for a server and one for its client, which differ where the cluster allows.
    pub async fn node_pair(&self) -> Result<(String, String)> {
        let nodes = self.usable_nodes().await?;
        Ok((nodes[0].clone(), nodes.get(1).unwrap_or(&nodes[0]).clone()))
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

pub(super) fn required(variable: &str) -> Result<String> {
    env::var(variable).with_context(|| format!("{variable} is not set; use `testrig validate`"))
}

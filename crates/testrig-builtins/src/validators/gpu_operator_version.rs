//! `gpu-operator-version`: the operator's version meets the recipe's constraint.

use anyhow::{Context as _, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;
use testrig_validation::Threshold;
use testrig_validation::image::Reference;

use super::{Context, gpu_operator, worst};
use crate::cluster;

const VERSION_LABEL: &str = "app.kubernetes.io/version";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let threshold = Threshold::GPU_OPERATOR_VERSION;
    let constrained = context.recipe.constraints_for(threshold).next().is_some();
    let deployments = gpu_operator::deployments(context).await?;
    let mut verdicts = Vec::new();
    for deployment in &deployments {
        let name = cluster::full_name(deployment);
        let version = version(deployment);
        println!("Deployment {name}: version {}", version.unwrap_or("unknown"));
        if !constrained {
            verdicts.push(Verdict::skipped(format!("No {} is required", threshold.constraint)));
            continue;
        }
        let version = version.with_context(|| {
            format!("Deployment {name} has neither the label {VERSION_LABEL} nor a tagged image")
        })?;
        let finding = format!("The GPU operator is at {version}");
        verdicts.push(context.judge(threshold, version, finding)?);
    }
    Ok(worst(verdicts).unwrap_or_else(|| gpu_operator::absent(context, constrained)))
}

/// The label that its Helm chart sets, else its image's tag.
fn version(deployment: &Deployment) -> Option<&str> {
    deployment.labels().get(VERSION_LABEL).map(String::as_str).or_else(|| {
        let containers = &deployment.spec.as_ref()?.template.spec.as_ref()?.containers;
        let images = containers.iter().filter_map(|container| container.image.as_deref());
        images
            .map(Reference::parse)
            .find(|image| image.repository.contains(gpu_operator::NAME))?
            .tag
    })
}

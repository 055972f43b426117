//! Finding NVIDIA's GPU operator, for the two validators that look at it.

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use testrig_core::outcome::Verdict;
use testrig_validation::Component;

use super::Context;
use crate::cluster;

pub(super) const NAME: &str = "gpu-operator";

fn component(context: &Context) -> Option<&Component> {
    context.recipe.components().find(|component| component.name == NAME)
}

/// Where the recipe puts the operator. If it does not say, any namespace will do.
fn namespace(context: &Context) -> Option<&str> {
    component(context).map(|component| component.namespace.as_str()).filter(|name| !name.is_empty())
}

pub(super) fn api<K>(context: &Context) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace(context) {
        Some(namespace) => Api::namespaced(context.client.clone(), namespace),
        None => Api::all(context.client.clone()),
    }
}

pub(super) async fn deployments(context: &Context) -> Result<Vec<Deployment>> {
    let mut found = Vec::new();
    cluster::for_each(&api::<Deployment>(context), ListParams::default(), |deployment| {
        let labelled = |key| deployment.labels().get(key).is_some_and(|value| value == NAME);
        if [NAME, "nvidia-gpu-operator"].contains(&deployment.name_any().as_str())
            || labelled("app")
            || labelled("app.kubernetes.io/component")
        {
            found.push(deployment);
        }
    })
    .await?;
    Ok(found)
}

/// The verdict on a cluster without the operator. `constrained`: a constraint is about it.
pub(super) fn absent(context: &Context, constrained: bool) -> Verdict {
    if component(context).is_none() && !constrained {
        return Verdict::skipped("Neither the recipe nor the cluster has a GPU operator");
    }
    let place = namespace(context).map_or("the cluster".into(), |name| format!("namespace {name}"));
    Verdict::failed(format!("The recipe needs the GPU operator, and there is none in {place}"))
}

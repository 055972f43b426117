//! `expected-resources` and `platform-health`: the recipe's components are there, and healthy.

use std::fmt::Debug;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use testrig_core::outcome::Verdict;
use testrig_report::text;
use testrig_validation::{Component, ExpectedResource};

use super::health_check::{self, Health};
use super::rollout::{of_daemon_set, of_deployment, of_stateful_set};
use super::{BYTES_EACH, Context, Finding, note, summarize, verdict_from};
use crate::cluster::request;

const ADVICE: &str = "Install what is missing, or see `kubectl describe`";
const WAY_OUT: &str = "To leave it to AICR's image, pass AICR's --catalog";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    examine_all(context, true).await
}

pub(super) async fn check_without_asserts(context: &Context) -> Result<Verdict> {
    examine_all(context, false).await
}

/// What was found of one component, each by its subject.
#[derive(Default)]
struct Findings {
    known: Vec<(String, Finding)>,
    unknown: Vec<String>,
}

async fn examine_all(context: &Context, with_asserts: bool) -> Result<Verdict> {
    let examinations = context.recipe.components().map(|it| examine(context, it, with_asserts));
    let (mut faults, mut unknowns, mut checked) = (Vec::new(), Vec::new(), 0);
    let mut unevaluated = Vec::new();
    let findings = try_join_all(examinations).await?;
    for (component, Findings { known, unknown }) in context.recipe.components().zip(findings) {
        checked += known.len();
        known.into_iter().for_each(|(subject, finding)| note(&mut faults, &subject, finding));
        unknown.iter().for_each(|line| println!("{line}"));
        if !unknown.is_empty() {
            unevaluated.push(component.name.as_str());
        }
        unknowns.extend(unknown);
    }
    Ok(match (faults.is_empty(), unknowns.is_empty()) {
        (true, true) if checked == 0 => Verdict::skipped(
            "No recipe lists a namespace or a resource, so there is nothing to check",
        ),
        (true, false) => Verdict::other(summarize(&unknowns, WAY_OUT)),
        (false, false) => fail_and_name(&faults, &unevaluated),
        _ => verdict_from(&faults, ADVICE),
    })
}

/// However many `faults` there are, the message names the components of which nothing is known.
fn fail_and_name(faults: &[String], unevaluated: &[&str]) -> Verdict {
    let (found, names) = (summarize(faults, ADVICE), unevaluated.join(", "));
    let names = text::one_line(&names, BYTES_EACH);
    Verdict::failed(format!(
        "{found}. The health check of {names} cannot be evaluated; the output says why. {WAY_OUT}"
    ))
}

async fn examine(context: &Context, component: &Component, with_asserts: bool) -> Result<Findings> {
    let (mut findings, name) = (Findings::default(), &component.name);
    let mut is_installed = true;
    if let Some(namespace) = component.place() {
        let finding = of_namespace(context, namespace).await?;
        is_installed = finding.is_ok();
        findings.known.push((format!("Namespace {namespace} of {name}"), finding));
    }
    if let Some(check) = component.health_check().filter(|_| with_asserts) {
        let Health { held, faults, unknown } = match check {
            Ok(check) => health_check::await_health(context, component, &check, is_installed).await,
            Err(flaw) => Health { unknown: vec![flaw], ..Health::default() },
        };
        let subject = format!("Health check of {name}");
        if faults.is_empty() && unknown.is_empty() {
            findings.known.push((subject.clone(), Ok(format!("{held} of {held} operations hold"))));
        }
        findings.known.extend(faults.into_iter().map(|fault| (subject.clone(), Err(fault))));
        findings
            .unknown
            .extend(unknown.iter().map(|why| format!("{subject} cannot be evaluated: {why}")));
    }
    for expected in &component.expected_resources {
        let namespace = component.place_of(expected);
        let subject = format!("{} {namespace}/{}", expected.kind, expected.name);
        findings.known.push((subject, of_expected(context, namespace, expected).await?));
    }
    Ok(findings)
}

async fn of_namespace(context: &Context, name: &str) -> Result<Finding> {
    let api = Api::<Namespace>::all(context.client.clone());
    let namespace = request(&format!("get namespace {name}"), api.get_opt(name)).await?;
    Ok(match namespace.and_then(|it| it.status?.phase) {
        Some(phase) if phase == "Active" => Ok(phase),
        phase => Err(phase.unwrap_or("not found".into())),
    })
}

async fn of_expected(context: &Context, namespace: &str, it: &ExpectedResource) -> Result<Finding> {
    let name = &it.name;
    match it.kind.as_str() {
        "Deployment" => context.inspect(namespace, name, of_deployment).await,
        "DaemonSet" => context.inspect(namespace, name, of_daemon_set).await,
        "StatefulSet" => context.inspect(namespace, name, of_stateful_set).await,
        "Service" => existence::<Service>(context, namespace, name).await,
        "ConfigMap" => existence::<ConfigMap>(context, namespace, name).await,
        "Secret" => existence::<Secret>(context, namespace, name).await,
        _ => Ok(Err(
            "the kind is not a Deployment, DaemonSet, StatefulSet, Service, ConfigMap or Secret"
                .into(),
        )),
    }
}

/// The object's data is not fetched.
async fn existence<K>(context: &Context, namespace: &str, name: &str) -> Result<Finding>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug,
{
    // The run could not be given a right in such a namespace.
    if let Err(state) = of_namespace(context, namespace).await? {
        return Ok(Err(format!("its namespace is {state}")));
    }
    let api = Api::<K>::namespaced(context.client.clone(), namespace);
    let action = format!("get {} {namespace}/{name}", K::kind(&()));
    let found = request(&action, api.get_metadata_opt(name)).await?;
    Ok(found.map(|_| "exists".into()).ok_or("not found".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_faults_hide_no_health_check_that_cannot_be_evaluated() {
        let faults = vec!["not found".to_owned(); 12];
        let message = fail_and_name(&faults, &["db", "queue"]).message;
        assert!(message.contains("and 7 more") && message.ends_with(WAY_OUT), "{message}");
        assert!(message.contains("of db, queue cannot be evaluated"), "{message}");
    }
}

//! Holds a component's `healthCheckAsserts` against the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams, TypeMeta};
use serde_json::json;
use testrig_validation::{Assertion, Comparison, Component, HealthCheck, Kind};
use tokio::time::{Instant, sleep};

use super::Context;
use crate::cluster::{self, request};
use crate::discovery::{self, Served};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// Kubernetes's own groups that have a dot. The ending does not tell: CRDs use `k8s.io` too.
const OWN_GROUPS: [&str; 19] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "internal.apiserver.k8s.io",
    "lifecycle.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "storagemigration.k8s.io",
];

/// What one round through the operations came to.
#[derive(Default)]
pub(super) struct Health {
    pub held: usize,
    pub faults: Vec<String>,
    /// Why operations could not be evaluated.
    pub unknown: Vec<String>,
}

/// All operations must hold in one round: that no pod is failing means little before any exists.
pub(super) async fn await_health(
    context: &Context,
    component: &Component,
    check: &HealthCheck,
    is_worth_waiting: bool,
) -> Health {
    let latest = context.workloads.deadline;
    let deadline = check.timeout.map_or(latest, |limit| latest.min(Instant::now() + limit));
    let mut examiner = Examiner { context, component, served: BTreeMap::new() };
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let health = examiner.round(check).await;
        let Some(trouble) = health.faults.first().or(health.unknown.first()) else { return health };
        // The last round has to end in time too.
        let spare = deadline.saturating_duration_since(Instant::now() + began.elapsed());
        if !is_worth_waiting || spare.is_zero() {
            return health;
        }
        if pause == FIRST_PAUSE {
            eprintln!("Waiting for {}: {trouble}", component.name);
        }
        sleep(pause.min(spare)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

struct Examiner<'a> {
    context: &'a Context,
    component: &'a Component,
    served: BTreeMap<Kind, Served>,
}

impl Examiner<'_> {
    async fn round(&mut self, check: &HealthCheck) -> Health {
        let mut health = Health::default();
        for assertion in &check.assertions {
            let kind = &assertion.kind.name;
            let Found { matching, unknown, differing } = match self.search(assertion).await {
                Ok(found) => found,
                Err(error) => Found { unknown: Some(format!("{error:#}")), ..Found::default() },
            };
            match (matching, unknown) {
                (Some(_), _) if assertion.needs_match => health.held += 1,
                (Some(name), _) => health.faults.push(match &assertion.summary {
                    Some(summary) => format!("{kind} {name} must not match {summary}"),
                    None => format!("{kind} {name} must not exist"),
                }),
                (None, Some(why)) => health.unknown.push(why),
                (None, None) if assertion.needs_match => {
                    let which = assertion.name.as_ref().unwrap_or(&assertion.selector);
                    let absence = format!("there is no {kind} {which}").trim_end().to_owned();
                    health.faults.push(differing.unwrap_or(absence));
                }
                (None, None) => health.held += 1,
            }
        }
        health
    }

    async fn search(&mut self, assertion: &Assertion) -> Result<Found> {
        let (client, kind, mut found) = (&self.context.client, &assertion.kind, Found::default());
        let Some(served) = self.discover(kind).await? else {
            let versions = discovery::served_versions(client, &kind.group).await?;
            accept_absence(kind, !versions.is_empty())?;
            return Ok(found);
        };
        let types =
            TypeMeta { api_version: served.resource.api_version.clone(), kind: kind.name.clone() };
        // The items of a list lack their `apiVersion` and `kind`.
        let mut visit =
            |object| found.add(assertion, DynamicObject { types: Some(types.clone()), ..object });
        let namespace = assertion.namespace.as_deref();
        if let Some(name) = &assertion.name {
            let api = served.api(client, namespace.or(self.component.place()).or(Some("default")));
            let object = request(&format!("get {} {name}", kind.name), api.get_opt(name)).await?;
            object.into_iter().for_each(&mut visit);
        } else {
            let which = ListParams::default().labels(&assertion.selector);
            cluster::for_each(&served.api(client, namespace), which, visit).await?;
        }
        Ok(found)
    }

    async fn discover(&mut self, kind: &Kind) -> Result<Option<Served>> {
        if !self.served.contains_key(kind)
            && let Some(served) = discovery::find(&self.context.client, kind).await?
        {
            let (name, version) = (&kind.name, &served.resource.version);
            ensure!(
                *version == kind.version,
                "{name} is served as {version}, not {}",
                kind.version
            );
            self.served.insert(kind.clone(), served);
        }
        Ok(self.served.get(kind).cloned())
    }
}

/// A kind that is not served has no objects, unless it may be a typo, which no `error` would match.
fn accept_absence(kind: &Kind, is_group_served: bool) -> Result<()> {
    let Kind { group, name, .. } = kind;
    // A CRD's group has a dot.
    ensure!(group.contains('.'), "Kubernetes has no kind {name}");
    ensure!(
        !is_group_served || !OWN_GROUPS.contains(&group.as_str()),
        "The cluster has no kind {name} in Kubernetes's group {group}"
    );
    Ok(())
}

/// The first object of each sort, in words.
#[derive(Default)]
struct Found {
    matching: Option<String>,
    unknown: Option<String>,
    differing: Option<String>,
}

impl Found {
    fn add(&mut self, assertion: &Assertion, mut object: DynamicObject) {
        let name = object.namespace().map_or(object.name_any(), |_| cluster::full_name(&object));
        // As kubectl does, disregard a namespace that is given for a kind without any.
        object.metadata.namespace = object.namespace().or(assertion.namespace.clone());
        let about = |what| format!("{} {name}: {what}", assertion.kind.name);
        match assertion.pattern.compare(&json!(object)) {
            Comparison::Matches => self.matching.get_or_insert(name.clone()),
            Comparison::Unknown(why) => self.unknown.get_or_insert(about(why)),
            Comparison::Differs(how) => self.differing.get_or_insert(about(how)),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_that_one_of_kubernetess_own_groups_lacks_is_not_taken_for_absent() {
        for (api_version, name, is_group_served, is_absent) in [
            ("v1", "Nodee", true, false),
            ("app/v1", "Deployment", false, false),
            ("networking.k8s.io/v1", "Ingres", true, false),
            ("rbac.authorization.k8s.io/v1", "Roles", true, false),
            ("resource.k8s.io/v1", "ResourceClaim", false, true),
            ("gateway.networking.k8s.io/v1", "GRPCRoute", true, true),
            ("snapshot.storage.k8s.io/v1", "VolumeSnapshot", false, true),
            ("nvidia.com/v1", "ClusterPolicy", true, true),
        ] {
            let answer = accept_absence(&Kind::new(api_version, name), is_group_served);
            assert_eq!(answer.is_ok(), is_absent, "{api_version} {name}: {answer:?}");
        }
    }
}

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
            // A CRD's group has a dot. In any other, this is a typo, and no `error` would match it.
            ensure!(kind.group.contains('.'), "Kubernetes has no kind {}", kind.name);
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

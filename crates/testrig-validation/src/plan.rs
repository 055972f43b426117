//! A validation as a plan for the engine: a Test per constraint and per validator, and a stage
//! per phase.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use testrig_core::delivery::TESTRIG;
use testrig_core::duration::Period;
use testrig_core::manifest::{Agent, PodTemplate, PullPolicy, TestSpec};
use testrig_core::names::{self, LABEL_LIMIT};
use testrig_core::object::{Object, Profile, ReportAs, Spec};
use testrig_core::outcome::{Status, Verdict};
use testrig_core::plan::Plan;
use testrig_core::problem::Problem;
use testrig_core::quantity::Amount;
use testrig_core::record::OwedNamespace;
use testrig_core::sparse::Sparse;
use testrig_core::template;

use crate::contract::{self, APP_LABEL, DataFile, GPU_LABEL, RUN_LABEL, TESTRIG_BINARY, env};
use crate::dependencies::pod_affinity;
use crate::forwarded::{NO_CLEANUP, TOKEN};
use crate::image::{Overrides, Reference};
use crate::readiness::{Finding, Readiness};
use crate::{
    Constraint, Data, Entry, Forwarded, Kind, Phase, Placement, Selection, Snapshot, Toleration,
};

/// AICR's images keep their own time. They get this much more to give a verdict, and as much
/// again to clean up.
const AICR_MARGIN: Duration = Duration::from_secs(60);

/// Everything that is settled before a validation starts.
#[derive(Clone, Copy)]
pub struct Validation<'a> {
    pub selection: &'a Selection,
    pub snapshot: &'a Snapshot,
    pub data: &'a Data,
    pub run_id: &'a str,
    pub namespace: &'a str,
    pub no_cluster: bool,
    /// Bound in place of the run's own ClusterRole.
    pub cluster_role: Option<&'a str>,
    pub pull_secrets: &'a [String],
    pub placement: &'a Placement,
    /// Of the validators' own pods.
    pub tolerations: &'a [Toleration],
    /// The API's names for [`Selection::kinds_read`].
    pub plurals: &'a BTreeMap<Kind, String>,
    pub overrides: &'a Overrides,
    pub pull_policy: Option<PullPolicy>,
    pub forwarded: &'a Forwarded,
    /// Without one, testrig sends itself and runs in `default_image`.
    pub testrig_image: Option<&'a str>,
    pub default_image: &'a str,
    pub gpu_image: &'a str,
}

impl Validation<'_> {
    /// The validators, as Tests.
    pub fn plan(&self) -> Result<Plan, Vec<Problem>> {
        let Selection { constraints, validators, .. } = self.selection;
        let readiness = Readiness::new(self.snapshot);
        let findings = constraints.iter().enumerate().map(|(position, constraint)| {
            self.constraint_test(position, constraint, readiness.evaluate(constraint))
        });
        let tests = validators.iter().map(|entry| self.validator_test(entry));
        let (plan, flaws) = Plan::new(findings.chain(tests).collect());
        let problems: Vec<_> = flaws
            .iter()
            .map(|flaw| match flaw.object.checked_sub(constraints.len()) {
                Some(place) => validators[place].problem(&flaw.message),
                None => Problem::in_file(&constraints[flaw.object].name, &flaw.message),
            })
            .collect();
        if problems.is_empty() { Ok(plan) } else { Err(problems) }
    }

    /// Those that AICR's benchmarks make, and leave behind with their GPUs if they are killed.
    pub fn owed_namespaces(&self) -> Vec<OwedNamespace> {
        let owed = |entry: &Entry| {
            let name = contract::benchmark_namespace(&entry.name, self.run_id)?;
            Some(OwedNamespace {
                name,
                keep: self.forwarded.value(NO_CLEANUP, &entry.name).is_some(),
            })
        };
        self.selection.to_run().filter(|entry| entry.is_aicrs()).filter_map(owed).collect()
    }

    fn constraint_test(
        &self,
        position: usize,
        constraint: &Constraint,
        finding: Finding,
    ) -> Object {
        // A path is no DNS label, and two constraints may share one.
        let name = names::derive(&constraint.name, &position.to_string(), LABEL_LIMIT);
        let mut extra = facts([
            ("expected", &constraint.value),
            ("remediation", &constraint.remediation),
            ("severity", &constraint.severity),
            ("unit", &constraint.unit),
        ]);
        extra.extend(finding.actual.map(|actual| ("actual".into(), actual.into())));
        if finding.verdict.status == Status::Skipped {
            extra.insert("warning".into(), true.into());
        }
        let mut test = test(name, Phase::Readiness, Agent::default(), extra);
        test.report.name = Some(constraint.name.clone()).into();
        test.preset = Some(Box::new(finding.verdict));
        test
    }

    fn validator_test(&self, entry: &Entry) -> Object {
        let agent = if entry.image.is_empty() { Agent::default() } else { self.agent(entry) };
        let image = agent.image.clone().unwrap_or_default();
        let extra = facts([("description", &entry.description), ("image", &image)]);
        let skipped = self.selection.skipped.get(&entry.name).map(String::as_str);
        let preset = skipped.or(self.no_cluster.then_some("Not run because of --no-cluster"));
        let preset = preset.map(Verdict::skipped);
        let is_known = entry.builtin().is_some() || entry.is_aicrs();
        let inconclusive_from =
            (is_known && preset.is_none()).then_some(contract::INCONCLUSIVE_EXIT_CODE.into());
        let test = test(entry.name.clone(), entry.phase, agent, extra);
        Object {
            preset: preset.map(Box::new),
            inconclusive_from,
            profile: Profile::Validator,
            ..test
        }
    }

    fn agent(&self, entry: &Entry) -> Agent {
        let given =
            [("cpu", &entry.resources.cpu, "1"), ("memory", &entry.resources.memory, "1Gi")];
        let resources: BTreeMap<String, Amount> = given
            .into_iter()
            .filter_map(|(name, quantity, default)| {
                Some((name.to_owned(), quantity.clone().or_else(|| default.parse().ok())?.into()))
            })
            .collect();
        let agent = Agent {
            env: self.variables(entry).into(),
            timeout: Some(entry.timeout),
            requests: resources.clone().into(),
            limits: resources.into(),
            tolerations: self.tolerations.iter().map(Toleration::for_pod).collect(),
            // Naming the Secret here is what has its value masked.
            secrets: self
                .token(entry)
                .map(|(name, _)| ("token".into(), name))
                .into_iter()
                .collect(),
            service_account_name: Some(self.service_account(entry)).into(),
            pod_template: Some(Box::new(self.pod_template(entry))),
            ..Agent::default()
        };
        if let Some(builtin) = entry.builtin() {
            let command =
                [self.testrig_image.map_or(TESTRIG, |_| TESTRIG_BINARY), "validator", builtin]
                    .map(String::from)
                    .to_vec();
            return Agent {
                image: self.testrig_image.map(String::from),
                command: command.into(),
                ..agent
            };
        }
        let image = self.overrides.apply(&entry.image);
        // An overriding tag is meant to be one that moves, such as `edge`.
        let retagged = Reference::parse(&image).tag != Reference::parse(&entry.image).tag;
        let margin = entry.is_aicrs().then_some(AICR_MARGIN);
        Agent {
            timeout: Some(Period(entry.timeout.0 + margin.unwrap_or_default())),
            grace_period: margin.map(Period),
            image_pull_policy: self.pull_policy.or(retagged.then_some(PullPolicy::Always)),
            image: Some(image),
            command: entry.command.clone().into(),
            args: entry.args.iter().map(|arg| template::escape(arg)).collect(),
            ..agent
        }
    }

    fn variables(&self, entry: &Entry) -> BTreeMap<String, String> {
        let files = [DataFile::SNAPSHOT, DataFile::RECIPE, DataFile::VALIDATION];
        let mut variables = Vec::from(files.map(|file| (file.variable, file.path())));
        variables.extend([
            (env::NAME, entry.name.clone()),
            (env::PHASE, entry.phase.to_string()),
            (env::RUN_ID, self.run_id.to_owned()),
            (env::NAMESPACE, self.namespace.to_owned()),
            (env::TIMEOUT, contract::go_duration(entry.timeout.0)),
            (env::NODE_SELECTOR, self.placement.node_selector_variable()),
            (env::TOLERATIONS, self.placement.tolerations_variable()),
        ]);
        let optional = [
            (env::IMAGE_TAG, self.overrides.tag.clone()),
            (env::IMAGE_REGISTRY, self.overrides.registry.clone()),
            (env::PULL_SECRETS, Some(self.pull_secrets.join(",")).filter(|it| !it.is_empty())),
            (env::GPU_IMAGE, entry.builtin().map(|_| self.gpu_image.to_owned())),
            (env::DEFAULT_IMAGE, entry.builtin().map(|_| self.default_image.to_owned())),
            (
                env::GPU_ALLOCATION,
                entry.builtin().and(self.selection.gpu_allocation).map(|it| it.to_string()),
            ),
        ];
        variables.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        variables.extend(self.forwarded.plain(&entry.name));
        variables.extend(entry.env.iter().map(|own| (own.name.as_str(), own.value.clone())));
        variables.into_iter().map(|(name, value)| (name.into(), template::escape(&value))).collect()
    }

    fn pod_template(&self, entry: &Entry) -> PodTemplate {
        let mut spec = self.mounts();
        spec["imagePullSecrets"] = self.pull_secrets.iter().map(|s| json!({"name": s})).collect();
        spec["affinity"] = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "preference": {"matchExpressions": [{"key": GPU_LABEL, "operator": "DoesNotExist"}]},
        }]}});
        if let affinity @ Value::Object(_) = pod_affinity(&entry.dependencies) {
            spec["affinity"]["podAffinity"] = affinity;
        }
        if let Some((secret, _)) = self.token(entry) {
            let source = json!({"secretKeyRef": {"name": secret, "key": TOKEN}});
            spec["containers"][0]["env"] = json!([{"name": TOKEN, "valueFrom": source}]);
        }
        if entry.builtin().is_some() {
            spec["containers"][0]["securityContext"] = contract::restricted();
        }
        PodTemplate {
            metadata: Map::from_iter([("labels".into(), json!({APP_LABEL.0: APP_LABEL.1}))]),
            spec: spec.as_object().cloned().unwrap_or_default(),
        }
    }

    /// The head of one of the run's objects. Whoever applies it supplies the namespace.
    pub(crate) fn manifest(&self, api_version: &str, kind: &str, name: &str) -> Value {
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "labels": {APP_LABEL.0: APP_LABEL.1, RUN_LABEL: self.run_id}},
        })
    }
}

type Facts = Sparse<BTreeMap<String, Value>>;

fn test(name: String, phase: Phase, agent: Agent, extra: Facts) -> Object {
    Object {
        stage: phase as u32,
        report: ReportAs { suite: vec![phase.to_string()].into(), extra, ..ReportAs::default() },
        ..Object::new(name, Spec::Test(TestSpec { agent, ..TestSpec::default() }))
    }
}

fn facts<const N: usize>(facts: [(&str, &String); N]) -> Facts {
    let given = facts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| (name.to_owned(), json!(value))).collect()
}

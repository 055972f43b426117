//! The Job and Secret that run a step.

mod ahead;
mod inputs;
mod merge;
mod own_parts;
mod placement;
mod platform;
mod shape;
mod template;

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use testrig_core::delivery::{ARCHITECTURE_LABEL, no_program_for};
use testrig_core::outcome::Action;
use testrig_core::record::Settings;
use testrig_step::mask::Masker;
use testrig_step::step::Step;

use crate::labels;
use crate::tenancy::Tenancy;
pub use ahead::Purpose;
pub(crate) use ahead::{can_pull, can_wait};
use inputs::Inputs;
pub(crate) use shape::{Form, Shape};

/// The container that holds the step's files until they are collected.
pub const COLLECTOR: &str = "testrig";
/// The init container that brings testrig to a step that has no shell to wait for it.
pub const INSTALLER: &str = "testrig-install";
const SECRET_LIMIT: usize = 1 << 20;
const TTL_SECONDS: u64 = 3600;
/// What a Job may take beyond its step's limits. It also has to cover the wait for quota.
const BACKSTOP_SECONDS: u64 = 24 * 3600;

/// What is created for one step.
pub struct Objects {
    pub job: Job,
    /// It has the Job's name, and must exist first.
    pub secret: Option<Secret>,
}

/// All that a step's objects are made from.
pub struct Blueprint<'a> {
    pub step: &'a Step,
    pub settings: &'a Settings,
    pub masker: &'a Masker,
    /// The Job stays until the run is deleted.
    pub keep: bool,
    /// What the step prints might be secret, so the node's logs must not get a copy.
    pub confidential: bool,
    /// The collector waits on its port for the driver.
    pub listens: bool,
    pub tenancy: &'a Tenancy,
    /// Without what testrig only wishes for, which a platform such as GKE Autopilot may refuse.
    pub plain: bool,
    pub purpose: Purpose<'a>,
}

impl Blueprint<'_> {
    /// Makes no request. An error says why no Job can run the step.
    pub fn build(&self) -> anyhow::Result<Objects> {
        let (step, name) = (self.step, self.step.label());
        let mut inputs = Inputs::new(&name, self.masker);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(self.labels()),
            ..Default::default()
        };
        let mut template = self.pod(&mut inputs);
        if self.purpose == Purpose::Pull {
            template = self.puller(&template);
        }
        let architecture = template["spec"]["nodeSelector"][ARCHITECTURE_LABEL].as_str();
        if let Some((programs, architecture)) = self.settings.sent().zip(architecture) {
            let is_served =
                Shape::of(step).form == Form::Bare || programs.helper.contains_key(architecture);
            ensure!(is_served, no_program_for(architecture));
        }
        // Nothing but a driver may remove a kept Job, or the only copy of a create's outputs.
        let may_expire =
            !self.keep && step.id.action != Action::Create || self.purpose == Purpose::Pull;
        let limits = [self.settings.start_timeout, step.agent.grace_period()];
        let deadline = step.agent.timeout.filter(|_| may_expire).map(|timeout| {
            limits.iter().chain([&timeout]).map(|it| it.whole_seconds()).sum::<u64>()
                + BACKSTOP_SECONDS
        });
        let mut job_labels = self.settings.job_labels.clone();
        job_labels.extend(self.labels());
        let job = json!({
            "metadata": {"name": name, "labels": job_labels},
            "spec": {
                "backoffLimit": 0,
                "podReplacementPolicy": "Failed",
                "ttlSecondsAfterFinished": may_expire.then_some(TTL_SECONDS),
                "activeDeadlineSeconds": deadline,
                "template": template,
            },
        });
        let size: usize = inputs.data.values().map(|value| value.0.len()).sum();
        ensure!(
            size <= SECRET_LIMIT,
            "its script, configuration, secrets and outputs take {size} bytes, and a Secret holds \
             1 MiB; put large data into `files`"
        );
        let data = Some(inputs.data).filter(|data| !data.is_empty());
        Ok(Objects {
            job: typed(&job).context("its podTemplate does not fit a pod")?,
            secret: data.map(|data| Secret { metadata, data: Some(data), ..Default::default() }),
        })
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let id = &self.step.id;
        let labels = [
            (labels::MANAGED_BY, labels::TESTRIG.into()),
            (labels::RUN, id.run.clone()),
            (labels::NAME, id.name.clone()),
            (labels::ACTION, id.action.to_string()),
            (labels::STEP, self.step.label()),
        ];
        let keep =
            (self.keep && self.step.service.is_none()).then(|| (labels::KEEP, "true".into()));
        let service = self.step.service.as_ref().map(|_| (labels::SERVICE, "true".into()));
        let gang = self.gang_name().map(|name| (labels::GANG, name));
        let ahead = match self.purpose {
            Purpose::Step => None,
            Purpose::Warm(_) => Some((labels::AHEAD, "warm".into())),
            Purpose::Pull => Some((labels::AHEAD, "pull".into())),
        };
        labels
            .into_iter()
            .chain(ahead)
            .chain(keep)
            .chain(service.filter(|_| self.purpose == Purpose::Step))
            .chain(gang.filter(|_| self.purpose == Purpose::Step))
            .map(|(key, value)| (key.into(), value))
            .collect()
    }
}

/// Reads a Job as files are read, so that `cpu: 1` is a quantity and a typo is an error.
fn typed(job: &Value) -> anyhow::Result<Job> {
    let mut text = String::new();
    for character in job.to_string().chars() {
        match character {
            // JSON leaves these as they are, and YAML would refuse or fold some of them.
            '\u{7f}'..='\u{ffff}' => write!(text, "\\u{:04x}", character as u32)?,
            _ => text.push(character),
        }
    }
    let documents = testrig_core::yaml::parse("", text.as_bytes())?;
    let mut problems = Vec::new();
    let job = documents.first().and_then(|document| document.read_strictly("", &mut problems));
    let messages = Vec::from_iter(problems.into_iter().map(|problem| problem.message));
    job.filter(|_| messages.is_empty()).with_context(|| messages.join("; "))
}

//! All that is done for a step before its executor gets it.

use std::time::Duration;

use testrig_core::outcome::Action;
use testrig_core::service::PORT_TEMPLATE;

use crate::evidence::{Host, NoRoom, Notice};
use crate::executor::{Cancel, Executor};
use crate::mask::Secrets;
use crate::memory::Memory;
use crate::perform::Assignment;
use crate::resolve::resolve;
use crate::step::Step;
use crate::{credentials, environment, inputs, survivor};

const ROOM_POLL: Duration = Duration::from_millis(500);

/// The step as it would start now, for someone who runs it by hand. Nothing is saved.
pub async fn rehearse(
    assignment: &Assignment,
    executor: &dyn Executor,
    secrets: &Secrets,
) -> Result<Step, String> {
    let (mut step, host, cancel) =
        (assignment.unresolved_step(), &survivor::Bystander, &Cancel::default());
    assignment.dependencies.values().for_each(|memory| memory.recall_into(secrets));
    let preparation = Preparation { assignment, executor, host, secrets, cancel };
    preparation.prepare(&mut step, &mut Memory::default()).await.map(|_| step)
}

/// What a step is prepared with.
pub(crate) struct Preparation<'a> {
    pub assignment: &'a Assignment,
    pub executor: &'a dyn Executor,
    pub host: &'a dyn Host,
    pub secrets: &'a Secrets,
    pub cancel: &'a Cancel,
}

impl Preparation<'_> {
    /// Returns notes for the step's outcome, or why it must not start.
    pub async fn prepare(
        &self,
        step: &mut Step,
        memory: &mut Memory,
    ) -> Result<Vec<String>, String> {
        let &Self { assignment, executor, host, secrets, .. } = self;
        let (action, sources) = (step.id.action, assignment.object.artifacts_from());
        survivor::early_end(&assignment.services).map_or(Ok(()), Err)?;
        if let Some(service) = &step.service {
            let port = executor.port(step, service.port.map(u16::from));
            let port = port.map_err(|error| format!("{error:#}"))?;
            memory.bindings.insert(PORT_TEMPLATE.into(), port.into());
            step.port = Some(port);
        }
        if matches!(action, Action::Test | Action::Create) {
            credentials::bind_params(assignment, memory, executor, secrets).await?;
        }
        resolve(assignment, step, memory, secrets)?;
        if let Some(shard) = step.shard().filter(|_| step.agent.script.is_some()) {
            let files = shard.files.clone();
            step.agent.args.extend(files);
        }
        let mut notes = Vec::new();
        if matches!(action, Action::Destroy | Action::Diagnose) && !sources.is_empty() {
            notes.extend(inputs::recall(step, memory, host, sources).await);
        }
        step.freight.check().map_err(|error| error.to_string())?;
        match action {
            Action::Create => memory.artifacts = step.freight.digests().await?,
            Action::Destroy => memory.withdrawn = true,
            Action::Test | Action::Diagnose => {}
        }
        step.gate.confirm().await.map_err(|error| format!("Not started: {error:#}"))?;
        credentials::fetch(step, memory, (executor, &assignment.given), secrets).await?;
        notes.extend(environment::fit(step)?);
        self.remember(action, memory).await?;
        let has_later_steps = step.service.is_none() || assignment.object.diagnoses();
        if action == Action::Create && step.freight.has_inputs() && has_later_steps {
            notes.extend(inputs::keep(step, memory, host).await?);
            self.remember(action, memory).await?;
        }
        Ok(notes)
    }

    /// A create must not start unless its destroy can, from another process too.
    async fn remember(&self, action: Action, memory: &Memory) -> Result<(), String> {
        while let Err(error) = self.host.remember(memory).await {
            if action == Action::Destroy || self.cancel.reason().is_some() {
                break;
            }
            if !error.is::<NoRoom>() {
                return Err(format!("Not started: {error:#}"));
            }
            self.host.notice(Notice::Waiting(&self.secrets.masker().mask_text(&error.to_string())));
            tokio::time::sleep(ROOM_POLL).await;
        }
        Ok(())
    }
}

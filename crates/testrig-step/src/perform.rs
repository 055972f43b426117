//! One step from start to end: templates, secrets, the executor, reports and the verdict.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use testrig_core::criteria::RetryCases;
use testrig_core::duration::Period;
use testrig_core::engine::destroy_backoff;
use testrig_core::object::Object;
use testrig_core::outcome::{Action, Case, Status};
use testrig_core::record::{CaseCounts, History, Outcome};
use testrig_core::service::PORT_TEMPLATE;
use testrig_core::state::State;
use testrig_core::template::{self, Field, Reference};

use crate::cases;
use crate::conclude::Ended;
use crate::credentials::Given;
use crate::evidence::{Evidence, Host};
use crate::executor::{Cancel, Ending, Executor, Exit, Gate};
use crate::freight::{Supplies, take_inventory};
use crate::gang;
use crate::mask::Secrets;
use crate::memory::Memory;
use crate::prepare::Preparation;
use crate::step::{Mode, Step, StepId};
use crate::store::StepFolder;
use crate::survivor::Survivor;

const DIAGNOSE_LIMIT: Period = Period::from_secs(300);

/// A step that the engine has decided on and the driver has recorded.
pub struct Assignment {
    pub run: String,
    pub object: Object,
    /// The object's state, with this step running.
    pub state: State,
    pub mode: Mode,
    pub gate: Arc<dyn Gate>,
    /// The object's own, from its last step or from an earlier driver.
    pub memory: Arc<Memory>,
    /// That of each object that this one depends on, by name.
    pub dependencies: BTreeMap<String, Arc<Memory>>,
    /// The object's `sensitiveOutputs`, and those of its built-in agent.
    pub sensitive_outputs: Vec<String>,
    pub earlier: Earlier,
    /// See [`History::failed_before`].
    pub failed_before: Option<bool>,
    /// The folder with the evidence of the whole run.
    pub steps_folder: PathBuf,
    pub supplies: Supplies,
    pub given: Arc<Given>,
    /// For a test or a create, the services that it stands on.
    pub services: Vec<Survivor>,
    /// For a destroy, what the create has left running.
    pub survivor: Option<Survivor>,
}

/// What a retry or a rerun inherits.
#[derive(Clone, Default)]
pub struct Earlier {
    pub cases: Vec<Case>,
    /// See [`Outcome::complete_report`].
    pub complete_report: bool,
}

impl Earlier {
    /// What the last finished attempt of a test left, among the evidence in `steps_folder`.
    pub fn of(history: &History, steps_folder: &Path, name: &str) -> Option<Self> {
        let mut attempts = history.steps.iter().rev().filter(|step| step.action == Action::Test);
        let (step, outcome) = attempts.find_map(|step| Some((step, step.outcome.as_ref()?)))?;
        let folder = StepFolder::new(steps_folder, name, step.action, step.attempt);
        let cases = match outcome.cases == CaseCounts::default() {
            true => Vec::new(),
            false => folder.cases().unwrap_or_default(),
        };
        // What is restored from an excerpt may lack some of the failures.
        let failures = cases.iter().filter(|case| case.status.is_bad()).count();
        let has_all = failures >= (outcome.cases.failed + outcome.cases.other) as usize;
        Some(Self { cases, complete_report: outcome.complete_report && has_all })
    }

    /// Whether the next attempt may run only the failed cases. With none, it has to run all.
    /// So too after a failure that is no test case, which may have kept any others from running.
    pub fn narrows(&self) -> bool {
        let mut failed = self.cases.iter().filter(|case| case.status.is_bad()).peekable();
        self.complete_report && failed.peek().is_some() && failed.all(cases::is_test_case)
    }
}

/// Record the outcome and keep the memory, then hand the step to [`Executor::release`].
pub struct Performed {
    pub step: Step,
    pub outcome: Outcome,
    pub memory: Memory,
}

/// Runs one step to its end. Whatever goes wrong is in the outcome, whose text is masked.
pub async fn perform(
    assignment: Assignment,
    executor: &dyn Executor,
    host: Arc<dyn Host>,
    secrets: &Secrets,
    cancel: &Cancel,
) -> Performed {
    let mut step = assignment.unresolved_step();
    let StepId { name, action, attempt, .. } = step.id.clone();
    let folder = StepFolder::new(&assignment.steps_folder, &name, action, attempt);
    let mut memory = match (action, &step.mode) {
        (Action::Destroy | Action::Diagnose, _) | (_, Mode::Resume { .. }) => {
            Memory::clone(&assignment.memory)
        }
        _ => Memory::default(),
    };
    memory.recall_into(secrets);
    if step.mode == Mode::Start && assignment.state.failed_destroys > 0 {
        let pause = destroy_backoff(assignment.state.failed_destroys);
        let _ = tokio::time::timeout(pause, cancel.requested()).await;
    }
    if let Some(loan) = assignment.object.loan.as_ref().filter(|_| action == Action::Create) {
        let (assignment, host) = (&assignment, host.as_ref());
        let (outcome, memory) =
            Preparation { assignment, executor, host, secrets, cancel }.borrow(loan).await;
        return Performed { step, outcome, memory };
    }
    if let (Some(_), Some(server)) = (assignment.object.service(), &assignment.survivor) {
        memory.withdrawn = true;
        // A destroy goes on whether or not anything can be saved.
        let _ = host.remember(&memory).await;
        let outcome = server.stop(&step, assignment.state.status, executor, cancel).await;
        return Performed { step, outcome, memory };
    }
    let (mut refusal, mut notes) = (None, Vec::new());
    if step.mode == Mode::Start {
        let (assignment, host) = (&assignment, host.as_ref());
        let preparation = Preparation { assignment, executor, host, secrets, cancel };
        match preparation.prepare(&mut step, &mut memory).await {
            Ok(remarks) => notes = remarks,
            Err(cause) => refusal = Some(Exit::fault(cause)),
        }
        refusal = refusal.or_else(|| cancel.reason().map(|_| Ending::Terminated.into()));
    }

    let sensitive = assignment.sensitive_outputs.clone();
    let withheld = action == Action::Create && !sensitive.is_empty();
    let mut evidence =
        Evidence::new(host.clone(), secrets.clone(), &folder, memory, sensitive, withheld);
    notes.into_iter().for_each(|note| evidence.note(note));
    let mut exit = match refusal {
        Some(exit) => exit.unstarted(),
        None if step.gang.is_some() => gang::run(&step, executor, &mut evidence, cancel).await,
        None => executor.run(&step, &mut evidence, cancel).await,
    };
    let (mut memory, remarks) = evidence.finish().await;
    exit.message = secrets.masker().mask_end(&exit.message);
    // Only its destroy removes whatever was made for a service.
    exit.unstarted &= step.service.is_none();
    if let Some((host, port)) = remarks.host.zip(step.port) {
        memory.outputs.entry("host").or_insert(host.to_string().into());
        memory.outputs.entry("port").or_insert(port.into());
    }
    let ended = Ended { assignment: &assignment, step: &step, memory: &memory, folder: &folder };
    let mut outcome = ended.conclude(&exit, remarks, executor, secrets, cancel).await;
    if let Some(survivor) = &assignment.survivor {
        survivor.leave().await;
    }
    if action == Action::Diagnose {
        memory = Memory::clone(&assignment.memory);
    }

    if action == Action::Create && outcome.verdict.status == Status::Passed {
        memory.created = true;
        let declared = assignment.object.resource().map_or(&[][..], |it| &it.sensitive_outputs);
        if let Some(missing) = declared.iter().find_map(|key| memory.output(key).err()) {
            let note = format!("A key of `sensitiveOutputs` hides nothing: {missing}");
            outcome.notes.push(secrets.masker().mask_text(&note));
        }
    }
    if assignment.supplies.is_source
        && matches!(action, Action::Test | Action::Create)
        && let Err(error) = take_inventory(&folder)
    {
        outcome.notes.push(format!("Its artifacts cannot be handed on: {error}"));
    }
    if let Err(error) = host.remember(&memory).await {
        outcome.notes.push(format!("Its outputs could not be saved: {error:#}"));
    }
    Performed { step, outcome, memory }
}

impl Assignment {
    /// The name of the step's Job or container, or of each rank's.
    pub fn labels(&self) -> Vec<String> {
        self.unresolved_step().parts().map(|part| part.label()).collect()
    }

    /// The object's first step, as far as that is known before its turn: without its inputs.
    /// Nothing if its pod depends on outputs.
    pub fn foresee(mut self) -> Option<Step> {
        let action = if self.object.is_test() { Action::Test } else { Action::Create };
        self.state = self.state.started(action);
        let mut step = self.unresolved_step();
        let agent = &mut step.agent;
        (agent.secrets, agent.path, agent.working_dir) = Default::default();
        let look_up = |field: Field, _: Reference| match field {
            Field::Pod => Err(String::new()),
            Field::Value | Field::Command(_) => Ok("".into()),
        };
        template::expand(agent, &self.object.command_scope, look_up).ok().map(|()| step)
    }

    pub(crate) fn unresolved_step(&self) -> Step {
        let (action, attempt) = self.state.running().unwrap_or((Action::Test, self.state.attempts));
        let generation = if action == Action::Test { 1 } else { self.state.attempts };
        let failed = self.earlier.cases.iter().filter(|case| case.status.is_bad());
        let runs_all = self.object.gang().is_some()
            || self.object.test().is_some_and(|it| it.retry_cases == RetryCases::All);
        let (run, name) = (self.run.clone(), self.object.name.clone());
        let mut agent = self.object.agent().clone();
        if action == Action::Diagnose {
            (agent.timeout, agent.keep_running) = (Some(DIAGNOSE_LIMIT), false);
        }
        let port = self.object.service().and_then(|_| self.memory.bindings.get(PORT_TEMPLATE));
        Step {
            id: StepId { run, name, action, attempt, generation, rank: 0 },
            mode: self.mode.clone(),
            gate: self.gate.clone(),
            profile: self.object.profile,
            folder: self.object.folder.as_deref().map(Into::into),
            agent,
            instance: self.object.instance().cloned(),
            loan: self.object.loan.as_deref().cloned(),
            expires: self.state.expires,
            service: self.object.service().filter(|_| action == Action::Create).cloned(),
            gang: self.object.gang(),
            roster: None,
            port: port.and_then(|port| port.as_u64()?.try_into().ok()),
            freight: self.supplies.freight(&self.object),
            secrets: BTreeMap::new(),
            outputs: Default::default(),
            failed: (!runs_all && self.earlier.narrows()).then(|| failed.cloned().collect()),
        }
    }
}

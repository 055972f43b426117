//! A step with its templates resolved: all that an executor needs to run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use testrig_agent::contract;
use testrig_core::gang::Gang;
use testrig_core::instance::{Instance, Shard};
use testrig_core::loan::Loan;
use testrig_core::manifest::Agent;
use testrig_core::names::{self, LABEL_LIMIT};
use testrig_core::object::Profile;
use testrig_core::outcome::{Action, Case, Millis};
use testrig_core::service::Service;
use testrig_core::template::Outputs;

use crate::executor::{Cancel, Ending, Exit, Gate};
use crate::freight::{self, Freight};
use crate::gang::Roster;
use crate::memory::SecretData;
use crate::workspace::Workspace;

/// The input file with the step's script.
pub const SCRIPT: &str = "script";
/// Those with a service's further scripts.
pub(crate) const READY: &str = "ready";
pub(crate) const SETUP: &str = "setup";
/// The one behind `TESTRIG_CONFIG`.
pub const CONFIG: &str = "config.json";
/// The one behind `TESTRIG_FAILED`.
pub const FAILED: &str = "failed";
/// The one behind `TESTRIG_FAILED_JSON`.
pub const FAILED_JSON: &str = "failed.json";
/// The one behind `TESTRIG_SHARD_FILES`.
const SHARD_FILES: &str = "shard-files";
/// The folder of inputs behind `TESTRIG_SECRETS`.
pub const SECRETS: &str = "secrets";

/// Tells a step from every other, in every run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepId {
    pub run: String,
    pub name: String,
    pub action: Action,
    /// Counts the object's steps of this action, from 1.
    pub attempt: u32,
    /// Which of a resource's creates this step belongs to; 1 for a test.
    pub generation: u32,
    /// Which copy of a gang it is; 0 for any other step, and for the gang as a whole.
    pub rank: u32,
}

/// `TESTRIG_ID`. Agents put it into the names of what they make, so it leaves them room.
pub fn object_id(run: &str, name: &str, generation: u32) -> String {
    const LENGTH: usize = 40;
    names::derive(name, &format!("{run}/{name}/{generation}"), LENGTH)
}

impl StepId {
    /// The same for a create and its destroys, and for all attempts of a test. Each rank has its own.
    pub fn object_id(&self) -> String {
        // A test has only one generation, so its ranks can take the further numbers.
        object_id(&self.run, &self.name, self.generation + self.rank)
    }

    /// What tells the names of a gang's further ranks from those of the first.
    pub fn rank_suffix(&self) -> String {
        if self.rank == 0 { String::new() } else { format!("-rank-{}", self.rank) }
    }

    /// The create that made what is borrowed.
    pub(crate) fn of_lender(&self, Loan { run, generation, .. }: &Loan) -> Self {
        let (run, name, attempt) = (run.clone(), self.name.clone(), *generation);
        Self { run, name, action: Action::Create, attempt, generation: attempt, rank: 0 }
    }

    /// The name of the step's Job or container.
    pub fn label(&self, profile: Profile) -> String {
        let Self { run, name, action, attempt, .. } = self;
        let rank = self.rank_suffix();
        let readable = match profile {
            Profile::Agent => format!("{action}-{name}{rank}"),
            Profile::Validator => format!("aicr-{name}"),
        };
        names::derive(&readable, &format!("{run}/{name}/{action}/{attempt}{rank}"), LABEL_LIMIT)
    }
}

/// Whether a step may be started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Start the step, or follow it if an earlier try at starting it got through.
    Start,
    /// Follow a step that an earlier driver may have started, and never start it.
    Resume { handle: Option<String> },
}

/// What to run; `agent.args` follow it.
pub enum Program<'a> {
    Script(&'a str),
    Command(&'a [String]),
    Builtin(&'a str),
    Entrypoint,
}

/// One test attempt, create, diagnose or destroy. It may have secrets in it.
#[derive(Clone)]
pub struct Step {
    pub id: StepId,
    pub mode: Mode,
    pub gate: Arc<dyn Gate>,
    pub profile: Profile,
    pub folder: Option<PathBuf>,
    pub agent: Agent,
    pub instance: Option<Instance>,
    pub loan: Option<Loan>,
    pub expires: Option<Millis>,
    pub freight: Freight,
    /// By role.
    pub secrets: BTreeMap<String, SecretData>,
    /// Only on a service's create.
    pub service: Option<Service>,
    pub gang: Option<Gang>,
    /// On each rank of a gang, while it runs.
    pub roster: Option<Arc<Roster>>,
    /// On each step of a service.
    pub port: Option<u16>,
    /// What the outputs file starts with: for a destroy, what create wrote.
    pub outputs: Outputs,
    /// The cases that failed last time, if that is known.
    pub failed: Option<Vec<Case>>,
}

impl Step {
    /// The name of its Job or container.
    pub fn label(&self) -> String {
        self.id.label(self.profile)
    }

    /// The node that it must run on.
    pub fn node(&self) -> Option<&str> {
        self.instance.as_ref()?.node.as_deref()
    }

    /// The steps that an executor gets for it: itself, or each rank of a gang.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let ranks = 0..self.gang.map_or(1, |gang| gang.size.get());
        ranks.map(|rank| Self { id: StepId { rank, ..self.id.clone() }, ..self.clone() })
    }

    /// Waits until the step's process may start, or else says how the step has ended.
    pub async fn go(&self, cancel: &Cancel) -> Result<(), Exit> {
        tokio::select! {
            biased;
            () = cancel.requested() => Err(Ending::Terminated.into()),
            go = self.gate.go() => go.map_err(|error| Exit::fault(format!("Not started: {error:#}"))),
        }
    }

    pub(crate) fn shard(&self) -> Option<&Shard> {
        self.instance.as_ref()?.shard.as_ref()
    }

    /// What its action runs.
    pub fn program(&self) -> Program<'_> {
        let script = match self.id.action {
            Action::Test => &self.agent.script,
            Action::Create if self.service.is_some() => &self.agent.script,
            Action::Create => &self.agent.create,
            Action::Diagnose => &self.agent.diagnose,
            Action::Destroy => &self.agent.destroy,
        };
        match (script, &*self.agent.uses) {
            (Some(script), _) => Program::Script(script),
            (_, Some(builtin)) => Program::Builtin(builtin),
            _ if self.agent.command.is_empty() => Program::Entrypoint,
            _ => Program::Command(&self.agent.command),
        }
    }

    /// The files that the step reads, by their paths in the inputs folder.
    pub fn inputs(&self) -> Vec<(String, Vec<u8>)> {
        let configuration =
            self.agent.configuration.as_ref().map_or("{}".into(), |it| it.to_string());
        let mut files = vec![(CONFIG.to_owned(), configuration.into_bytes())];
        if let Program::Script(script) = self.program() {
            files.push((SCRIPT.into(), script.into()));
        }
        let of_service =
            self.service.iter().flat_map(|it| [(READY, &it.ready), (SETUP, &it.setup)]);
        files.extend(of_service.filter_map(|(name, it)| Some((name.into(), it.clone()?.into()))));
        if let Some(failed) = &self.failed {
            let lines: String = failed.iter().map(|it| it.name.replace('\n', " ") + "\n").collect();
            files.push((FAILED.into(), lines.into()));
            files.push((FAILED_JSON.into(), crate::cases::as_json(failed).into()));
        }
        if let Some(shard) = self.shard().filter(|shard| !shard.files.is_empty()) {
            files.push((SHARD_FILES.into(), (shard.files.join("\n") + "\n").into()));
        }
        for (role, data) in &self.secrets {
            let path = |key| format!("{SECRETS}/{role}/{key}");
            files.extend(data.iter().map(|(key, value)| (path(key), value.0.clone())));
        }
        files
    }

    /// What its outputs file starts with.
    pub fn initial_outputs(&self) -> Vec<u8> {
        match self.outputs.is_empty() {
            true => Vec::new(),
            false => format!("{}\n", serde_json::Value::Object(self.outputs.clone())).into(),
        }
    }

    /// The contract's variables, with paths as the step sees them. Its freight is in `unpacked`.
    pub fn contract(
        &self,
        inputs: &Path,
        workspace: &Workspace,
        unpacked: &Path,
    ) -> Vec<(&'static str, String)> {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let has_secrets = self.secrets.values().any(|data| !data.is_empty());
        let secrets = if has_secrets { inputs.join(SECRETS) } else { workspace.no_secrets() };
        let mut variables = vec![
            (contract::ACTION, self.id.action.to_string()),
            (contract::NAME, self.id.name.clone()),
            (contract::RUN_ID, self.id.run.clone()),
            (contract::ATTEMPT, self.id.attempt.to_string()),
            (
                contract::ID,
                self.loan.as_ref().map_or(self.id.clone(), |it| self.id.of_lender(it)).object_id(),
            ),
            (contract::CONFIG, text(inputs.join(CONFIG))),
            (contract::SECRETS, text(secrets)),
            (contract::OUTPUTS, text(workspace.outputs())),
            (contract::MESSAGE, text(workspace.message())),
            (contract::PROGRESS, text(workspace.progress())),
            (contract::RESULTS, text(workspace.results())),
        ];
        if self.failed.is_some() {
            variables.push((contract::FAILED, text(inputs.join(FAILED))));
            variables.push((contract::FAILED_JSON, text(inputs.join(FAILED_JSON))));
        }
        variables.extend(self.port.map(|port| (contract::PORT, port.to_string())));
        variables.extend(self.expires.map(|then| (contract::EXPIRES, crate::clock::text(then))));
        if let Some(Shard { index, count, files, .. }) = self.shard() {
            variables.push((contract::SHARD_INDEX, index.to_string()));
            variables.push((contract::SHARD_COUNT, count.to_string()));
            let list = (!files.is_empty()).then(|| text(inputs.join(SHARD_FILES)));
            variables.extend(list.map(|list| (contract::SHARD_FILES, list)));
        }
        variables.extend(self.node().map(|node| (contract::NODE, node.into())));
        if let Some(gang) = self.gang {
            variables.extend([
                (contract::RANK, self.id.rank.to_string()),
                (contract::SIZE, gang.size.to_string()),
                (contract::PEERS, text(workspace.peers())),
            ]);
        }
        let artifacts = self.freight.has_inputs().then(|| unpacked.join(freight::INPUTS));
        variables.extend(artifacts.map(|folder| (contract::INPUTS, text(folder))));
        variables
    }
}

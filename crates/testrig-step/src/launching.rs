//! The command line that starts a step's program, and the terms on which it runs.

use std::path::{Path, PathBuf};

use testrig_core::outcome::Action;
use testrig_core::process::Shell;
use testrig_helper::launch;
use testrig_helper::supervise::{Terms, signal_named};

use crate::step::{Program, SCRIPT, Step};

impl Step {
    /// What stands before `agent.args`, given where the input files and testrig itself are.
    pub fn command(&self, inputs: &Path, testrig: &Path) -> Vec<String> {
        self.command_with(inputs, testrig, None)
    }

    /// The same for a local container, which only ever gets TERM, and passes it to one process.
    pub fn container_command(&self, inputs: &Path, testrig: &Path) -> Vec<String> {
        let signal = self.agent.stop_signal.or(self.service.as_ref().map(|_| Default::default()));
        self.command_with(inputs, testrig, signal.map(|signal| format!("--relay={signal}")))
    }

    fn command_with(&self, inputs: &Path, testrig: &Path, relay: Option<String>) -> Vec<String> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let words = match self.program() {
            Program::Script(_) => [self.shell(), vec![text(&inputs.join(SCRIPT))]].concat(),
            Program::Command(command) => command.to_vec(),
            Program::Builtin(name) => vec![text(testrig), "agent".into(), name.into()],
            Program::Entrypoint => return Vec::new(),
        };
        self.launched(testrig, relay, words)
    }

    pub(crate) fn shell(&self) -> Vec<String> {
        Shell::words(self.agent.shell.as_deref()).unwrap_or_default()
    }

    /// `words` behind testrig's launcher, if that has anything to do.
    pub(crate) fn launched(
        &self,
        testrig: &Path,
        relay: Option<String>,
        words: Vec<String>,
    ) -> Vec<String> {
        let mut options = Vec::from_iter(self.agent.path.iter().map(|it| format!("--path={it}")));
        // An entrypoint's container starts there by itself.
        let folder = self.agent.working_dir.as_ref();
        if let Some(folder) = folder.filter(|_| !matches!(self.program(), Program::Entrypoint)) {
            options.push(format!("--working-dir={folder}"));
            // A debt must be payable after a folder has gone, or if the create never found it.
            options.extend((self.id.action == Action::Destroy).then(|| "--or-elsewhere".into()));
        }
        options.extend(relay);
        if options.is_empty() {
            return words;
        }
        let launcher = vec![testrig.to_string_lossy().into(), launch::SUBCOMMAND.into()];
        [launcher, options, vec!["--".into()], words].concat()
    }

    /// Where its container is to start, if not in the image's folder. Its freight is in `unpacked`.
    pub fn container_folder(&self, unpacked: &Path) -> Option<PathBuf> {
        let copy = self.freight.working_folder(unpacked);
        match (self.program(), &*self.agent.working_dir) {
            (Program::Entrypoint, Some(folder)) => Some(copy.unwrap_or_default().join(folder)),
            _ => copy,
        }
    }

    /// How long its process may run, and how it is ended.
    pub fn terms(&self) -> Terms {
        Terms {
            timeout: self.time_limit(),
            grace_period: self.agent.grace_period().0,
            stop_signal: self.agent.stop_signal.and_then(|it| signal_named(&it.to_string()).ok()),
            ..Terms::default()
        }
    }

    /// A server has none: its `timeout` is that of its `setup`.
    pub fn time_limit(&self) -> Option<std::time::Duration> {
        self.agent.timeout.filter(|_| self.service.is_none()).map(|limit| limit.0)
    }
}

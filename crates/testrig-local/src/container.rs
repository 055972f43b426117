//! A step in a container, through the commands that podman and docker have in common.

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde::Deserialize;
use testrig_core::cluster_names::RUN_LABEL;
use testrig_core::duration::Period;
use testrig_core::manifest::PullPolicy;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::frame::Channel;
use testrig_step::mask::Masker;
use testrig_step::service::{self, Surroundings};
use testrig_step::step::Step;
use testrig_step::workspace::Workspace;

const RUNTIME_VARIABLE: &str = "TESTRIG_CONTAINER_RUNTIME";
const WORKSPACE: &str = "/testrig";
const TESTRIG: &str = testrig_core::cluster_names::TESTRIG_BINARY;

pub(crate) struct Runtime(PathBuf);

impl Runtime {
    pub fn find() -> Option<Self> {
        let on_path = |name| crate::path::find(name, &std::env::var_os("PATH")?);
        let chosen = std::env::var_os(RUNTIME_VARIABLE).map(PathBuf::from);
        chosen.or_else(|| on_path("podman")).or_else(|| on_path("docker")).map(Self)
    }

    pub fn container<'a>(&'a self, step: &'a Step) -> Container<'a> {
        Container { runtime: &self.0, step, name: step.label() }
    }
}

pub(crate) struct Container<'a> {
    runtime: &'a Path,
    step: &'a Step,
    name: String,
}

#[derive(Deserialize)]
struct State {
    #[serde(rename = "OOMKilled")]
    out_of_memory: bool,
    #[serde(rename = "Status")]
    status: String,
}

impl State {
    /// podman calls a container that has got its stop signal `stopping`.
    fn is_alive(&self) -> bool {
        ["running", "stopping"].contains(&self.status.as_str())
    }
}

impl Container<'_> {
    /// Creating comes apart from starting, so that a pull does not count against the timeout.
    pub async fn create(
        &self,
        image: &str,
        workspace: &Workspace,
        testrig: &Path,
        masker: &Masker,
    ) -> anyhow::Result<()> {
        let (step, agent) = (self.step, &self.step.agent);
        let mut command = Command::new(self.runtime);
        // On the host's network, steps reach each other as those without a container do.
        command.args(["create", "--init", "--network=host", "--name", &self.name]);
        command.arg(format!("--label={RUN_LABEL}={}", step.id.run));
        command.arg(match agent.pull_policy(image) {
            PullPolicy::Always => "--pull=always",
            PullPolicy::IfNotPresent => "--pull=missing",
            PullPolicy::Never => "--pull=never",
        });
        command.arg(format!("--volume={}:{WORKSPACE}:z", workspace.root().display()));
        if cfg!(target_os = "linux") {
            command.arg(format!("--volume={}:{TESTRIG}:ro", testrig.display()));
        }
        for (name, value) in &agent.env {
            // Any user can read a command line, so a secret goes through the client's environment.
            match agent.secret_env.contains_key(name) || masker.finds(value.as_bytes()) {
                true => command.arg(format!("--env={name}")).env(name, value),
                false => command.arg(format!("--env={name}={value}")),
            };
        }
        let unpacked = crate::freight::unpacked(WORKSPACE.as_ref());
        let folder = step.container_folder(&unpacked);
        command.args(folder.map(|folder| format!("--workdir={}", folder.display())));
        let contract = step.contract(WORKSPACE.as_ref(), &Workspace::new(WORKSPACE), &unpacked);
        let limit = |name| Some(agent.limits.get(name)?.quantity().ok()?.value());
        command.args(contract.iter().map(|(name, value)| format!("--env={name}={value}")));
        if let Some(memory) = limit("memory").map(|bytes| bytes as u64) {
            command.args([format!("--memory={memory}"), format!("--memory-swap={memory}")]);
        }
        command.args(limit("cpu").map(|cores| format!("--cpus={cores:.3}")));
        command.args(agent.privileged.then_some("--privileged"));
        command.args(agent.capabilities.iter().map(|name| format!("--cap-add={name}")));
        let words = step.container_command(WORKSPACE.as_ref(), TESTRIG.as_ref());
        command.args(words.first().map(|program| format!("--entrypoint={program}")));
        command.args(["--", image]).args(words.iter().skip(1)).args(&agent.args);
        output(command).await.map(drop)
    }

    pub fn start(&self, workspace: &Workspace) -> Command {
        let mut command = self.command(&["start", "--attach"]);
        command.current_dir(workspace.root());
        command
    }

    /// Runs a service's attendant in it.
    pub fn attendant(&self) -> Vec<String> {
        let around = Surroundings {
            inputs: WORKSPACE.as_ref(),
            workspace: &Workspace::new(WORKSPACE),
            testrig: TESTRIG.as_ref(),
            host: crate::ports::HOST,
            started_flag: None,
            folder: None,
        };
        service::attendant(self.step, &around)
    }

    pub async fn exec(&self, words: Vec<String>) -> anyhow::Result<Vec<u8>> {
        let mut command = self.command(&["exec"]);
        command.args(words);
        output(command).await
    }

    /// A runtime that cannot be asked is an error, unlike a container that is not there.
    pub async fn ensure_gone(&self) -> anyhow::Result<()> {
        let mut listing = Command::new(self.runtime);
        listing.args(["ps", "--all", "--quiet"]).arg(format!("--filter=name={}", self.name));
        if !output(listing).await?.trim_ascii().is_empty() {
            output(self.command(&["rm", "--force", "--volumes"])).await?;
        }
        Ok(())
    }

    async fn state(&self) -> Option<State> {
        let state = output(self.command(&["inspect", "--format={{json .State}}"])).await;
        serde_json::from_slice(&state.ok()?).ok()
    }

    /// Since version 27, docker's client passes a stop signal on and exits at once. This gives the
    /// container the rest of its grace period, and keeps what it prints meanwhile.
    async fn outlast_client(
        &self,
        signalled: SystemTime,
        workspace: &Workspace,
    ) -> anyhow::Result<()> {
        let rest = self.step.terms().grace_period.saturating_sub(signalled.elapsed()?);
        ensure!(!rest.is_zero(), "the client has waited itself");
        let since = signalled.duration_since(SystemTime::UNIX_EPOCH)?;
        let since = format!("--since={}.{:09}", since.as_secs(), since.subsec_nanos());
        let spool =
            |channel| OpenOptions::new().create(true).append(true).open(workspace.spool(channel));
        let mut logs = tokio::process::Command::from(self.command(&["logs", &since]));
        let _ = tokio::time::timeout(rest, output(self.command(&["wait"]))).await;
        logs.stdin(Stdio::null()).stdout(spool(Channel::Stdout)?).stderr(spool(Channel::Stderr)?);
        logs.process_group(0).status().await?;
        Ok(())
    }

    /// Removes the container, and corrects an exit that was only the client's.
    pub async fn remove(
        &self,
        (exit, cancelled): (Exit, Option<SystemTime>),
        workspace: &Workspace,
    ) -> Exit {
        let timed_out = || {
            let overrun =
                Duration::from_millis(exit.duration_ms?).checked_sub(self.step.terms().timeout?)?;
            SystemTime::now().checked_sub(overrun).filter(|_| exit.ending == Ending::TimedOut)
        };
        let signalled = timed_out().or(cancelled);
        let mut state = self.state().await;
        if let Some(signalled) = signalled
            && state.as_ref().is_some_and(State::is_alive)
            && self.outlast_client(signalled, workspace).await.is_ok()
        {
            state = self.state().await;
        }
        if state.as_ref().is_some_and(State::is_alive) {
            let _ = output(self.command(&["kill"])).await;
        }
        let removed = output(self.command(&["rm", "--force", "--volumes"])).await;
        let ending = match (exit.ending, state, removed) {
            (_, Some(_), Err(error)) => {
                Ending::Fault(format!("The container {} was not removed: {error:#}", self.name))
            }
            (_, Some(State { out_of_memory: true, .. }), _) => Ending::OutOfMemory,
            // Podman 4 misses the kill: its monitor leaves this file where it was started.
            _ if workspace.root().join("oom").exists() => Ending::OutOfMemory,
            (Ending::Exited(code), Some(State { status, .. }), _) => match status.as_str() {
                "exited" | "stopped" => Ending::of_container(code),
                status => Ending::Fault(format!(
                    "The container did not run to its end: it is {status}; see the step's stderr"
                )),
            },
            (Ending::Exited(_), None, _) => {
                Ending::Fault(format!("The container {} was removed from outside", self.name))
            }
            (ending, ..) => ending,
        };
        Exit { ending, ..exit }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(self.runtime);
        command.args(words).arg(&self.name);
        command
    }
}

/// Also gives the moment of a cancellation, from which the grace period counts.
pub(crate) async fn noting_cancel<T>(
    cancel: &Cancel,
    step: impl Future<Output = T>,
) -> (T, Option<SystemTime>) {
    let mut step = pin!(step);
    tokio::select! {
        biased;
        () = cancel.requested() => {
            let cancelled = SystemTime::now();
            (step.await, Some(cancelled))
        }
        ended = &mut step => (ended, None),
    }
}

/// Waits for a container to be created, for as long as the user has patience.
pub(crate) async fn within(
    patience: Period,
    cancel: &Cancel,
    image: &str,
    created: impl Future<Output = anyhow::Result<()>>,
) -> Result<(), Exit> {
    let created = tokio::select! {
        created = tokio::time::timeout(patience.0, created) => created,
        () = cancel.requested() => return Err(Ending::Terminated.into()),
    };
    match created {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => Err(Exit::fault(format!("No container of the image {image}: {error:#}"))),
        Err(_) => Err(Exit::fault(format!("The image {image} was not pulled within {patience}"))),
    }
}

pub(crate) async fn output(command: Command) -> anyhow::Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let mut command = tokio::process::Command::from(command);
    // In a group of its own, so that Ctrl-C does not stop a clean-up halfway.
    command.stdin(Stdio::null()).kill_on_drop(true).process_group(0);
    let output = command.output().await.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim().lines().last().unwrap_or(&program));
    Ok(output.stdout)
}

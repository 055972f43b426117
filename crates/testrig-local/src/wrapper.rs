//! Creates and destroys run under a wrapper process, so that they go on, keep their output and
//! meet their timeout even if the driver is killed.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use testrig_core::duration::Period;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::processes;
use testrig_step::supervise::{Supervised, Terms, signal_named};
use testrig_step::workspace::Workspace;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;
use tokio::signal::unix::{SignalKind, signal};

/// The hidden subcommand that calls [`main`].
pub const SUBCOMMAND: &str = "wrap";
const SERVER_POLL: Duration = Duration::from_secs(2);

/// The command line of [`main`].
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    workspace: PathBuf,
    #[arg(long)]
    timeout: Option<Period>,
    #[arg(long)]
    grace_period: Period,
    #[arg(long, value_parser = signal_named)]
    stop_signal: Option<Signal>,
    #[arg(long)]
    may_leave_processes: bool,
    program: OsString,
    arguments: Vec<OsString>,
}

/// A wrapper, as the driver that started it sees it. Dropping this leaves it running.
pub(crate) struct Wrapper {
    pub pid: Pid,
    lines: Lines<BufReader<ChildStdout>>,
}

pub(crate) fn lost() -> Exit {
    Exit::fault("The step's wrapper was killed")
}

impl Wrapper {
    pub fn spawn(
        inner: &Command,
        testrig: &Path,
        workspace: &Workspace,
        terms: Terms,
    ) -> Result<Self, Exit> {
        let mut command = tokio::process::Command::from(around(inner, testrig, workspace, terms));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn().map_err(|error| {
            Exit::fault(format!("Cannot run {}: {error}", testrig.display())).unstarted()
        })?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or_else(lost)?;
        Ok(Self { pid, lines: BufReader::new(child.stdout.take().ok_or_else(lost)?).lines() })
    }

    /// Waits for the step's end, and brings that about on `cancel`.
    pub async fn exit(mut self, cancel: &Cancel) -> Exit {
        let line = tokio::select! {
            line = self.lines.next_line() => line,
            () = cancel.requested() => {
                processes::signal_group(self.pid, Signal::TERM);
                self.lines.next_line().await
            }
        };
        let exit = line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
        let silent = || if cancel.reason().is_some() { Ending::Terminated.into() } else { lost() };
        exit.unwrap_or_else(silent)
    }
}

/// `inner`, with its folder and environment, under the wrapper.
fn around(inner: &Command, testrig: &Path, workspace: &Workspace, terms: Terms) -> Command {
    let mut command = Command::new(testrig);
    command.arg(SUBCOMMAND).arg("--workspace").arg(workspace.root());
    command.arg(format!("--grace-period={}", Period(terms.grace_period)));
    command.args(terms.timeout.map(|limit| format!("--timeout={}", Period(limit))));
    command.args(terms.may_leave_processes.then_some("--may-leave-processes"));
    command.args(terms.stop_signal_argument());
    command.arg("--").arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Some(folder) = inner.get_current_dir() {
        command.current_dir(folder);
    }
    command
}

/// Prints the exit as a line of JSON, for a driver that is still there, and also leaves it in the
/// workspace, for one that comes later.
pub async fn main(args: Args) -> ExitCode {
    let workspace = Workspace::new(args.workspace);
    let terms = Terms {
        timeout: args.timeout.map(|limit| limit.0),
        grace_period: args.grace_period.0,
        stop_signal: args.stop_signal,
        may_leave_processes: args.may_leave_processes,
        ..Terms::default()
    };
    let mut command = Command::new(args.program);
    command.args(args.arguments);
    let Ok(mut terminate) = signal(SignalKind::terminate()) else { return ExitCode::FAILURE };
    let mut process = Supervised::spawn(command, &workspace, terms);
    let exit = match &mut process {
        Ok(process) => process.wait(async { terminate.recv().await.unwrap_or_default() }).await,
        Err(exit) => exit.clone(),
    };
    let _ = workspace.write_exit(&exit);
    let process = process.ok().filter(|_| terms.may_leave_processes);
    // Among what a create has left, this process's `TESTRIG_ID` marks the group for its end.
    let joined = process.as_ref().map(Supervised::leader).filter(|&group| {
        cfg!(target_os = "linux") && rustix::process::setpgid(None, Some(group)).is_ok()
    });
    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(exit));
    if let Some(process) = process {
        process.spool_further_output().await;
    }
    while joined.is_some_and(processes::group_is_alive) {
        tokio::time::sleep(SERVER_POLL).await;
    }
    ExitCode::SUCCESS
}

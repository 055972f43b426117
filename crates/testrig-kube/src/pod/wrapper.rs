//! The first process of the step's container.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use testrig_core::duration::Period;
use testrig_core::manifest::Agent;
use testrig_step::executor::{Ending, Exit};
use testrig_step::supervise::{Supervised, Terms};
use testrig_step::workspace::Workspace;
use tokio::signal::unix::{SignalKind, signal};

use super::{Flag, HOLD_TIME, SUBCOMMAND, workspace};

const GATE_POLL: Duration = Duration::from_millis(50);
const STOP_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    timeout: Option<Period>,
    #[arg(long)]
    grace_period: Period,
    /// Leave nothing that the step says in the pod's log or status.
    #[arg(long)]
    confidential: bool,
    #[arg(long)]
    keep_running: bool,
    program: OsString,
    arguments: Vec<OsString>,
}

/// What stands between `testrig` and the step's own command.
pub(crate) fn wrapper_arguments(agent: &Agent, confidential: bool) -> Vec<String> {
    let mut arguments = vec![SUBCOMMAND.into(), "wrap".into()];
    arguments.push(format!("--grace-period={}", agent.grace_period()));
    arguments.extend(agent.timeout.map(|limit| format!("--timeout={limit}")));
    arguments.extend(confidential.then(|| "--confidential".into()));
    arguments.extend(agent.keep_running.then(|| "--keep-running".into()));
    arguments.push("--".into());
    arguments
}

pub(super) async fn wrap(args: Args) -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let workspace = workspace();
    let mut terminated = false;
    let exit = {
        let mut stop = std::pin::pin!(async {
            tokio::select! {
                _ = terminate.recv() => terminated = true,
                () = Flag::Stop.raised(STOP_POLL) => {}
            }
        });
        // A step starts only for a driver that is listening, never after one has given up on it.
        let gate = tokio::time::timeout(HOLD_TIME, async {
            Flag::Ready.raised(GATE_POLL).await;
            Flag::Go.raised(GATE_POLL).await;
        });
        tokio::select! {
            biased;
            () = &mut stop => Ending::Terminated.into(),
            opened = gate => match opened {
                Ok(()) => run(&args, &workspace, stop).await,
                Err(_) => Exit::fault("No driver came to start the step"),
            },
        }
    };
    open_up(workspace.root());
    if args.confidential {
        let _ = fs::write(workspace.message(), "");
    }
    workspace.write_exit(&exit)?;
    if args.keep_running && !terminated {
        terminate.recv().await;
    }
    Ok(match exit.ending {
        Ending::Exited(code) => ExitCode::from(code as u8),
        _ => ExitCode::FAILURE,
    })
}

async fn run(args: &Args, workspace: &Workspace, stop: impl Future<Output = ()>) -> Exit {
    let mut command = Command::new(&args.program);
    command.args(&args.arguments);
    if let (Some(path), Ok(testrig)) = (std::env::var_os("PATH"), std::env::current_exe()) {
        let own_folder = testrig.with_file_name("").into_os_string();
        command.env("PATH", [own_folder, path].join(":".as_ref()));
    }
    let terms = Terms {
        timeout: args.timeout.map(|limit| limit.0),
        grace_period: args.grace_period.0,
        may_leave_processes: args.keep_running,
        reaps_orphans: true,
        echo: !args.confidential,
    };
    let kills_before = out_of_memory_kills();
    let mut process = match Supervised::spawn(command, workspace, terms) {
        Ok(process) => process,
        Err(exit) => return exit,
    };
    let exit = process.wait(stop).await;
    tokio::spawn(process.discard_further_output());
    match out_of_memory_kills() > kills_before {
        true => Exit { ending: Ending::OutOfMemory, ..exit },
        false => exit,
    }
}

/// The kernel counts its kills in this container, also of children that the step never misses.
fn out_of_memory_kills() -> Option<u64> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let unified = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let events = fs::read_to_string(format!("/sys/fs/cgroup{unified}/memory.events"))
        .or_else(|_| fs::read_to_string("/sys/fs/cgroup/memory/memory.oom_control"))
        .ok()?;
    events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// Lets the collector, which may be another user, read everything that the step made.
fn open_up(root: &Path) {
    for entry in walkdir::WalkDir::new(root).into_iter().flatten() {
        if let Some(found) = entry.metadata().ok().filter(|found| !found.is_symlink()) {
            let mode = found.permissions().mode() | if found.is_dir() { 0o555 } else { 0o444 };
            let _ = fs::set_permissions(entry.path(), Permissions::from_mode(mode));
        }
    }
}

//! The first process of the step's container.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use crate::exit::{Ending, Exit};
use crate::freight::Owner;
use crate::supervise::{Supervised, Terms, signal_named};
use crate::workspace::Workspace;
use rustix::process::Signal;
use testrig_agent::contract;
use tokio::signal::unix::{SignalKind, signal};

use super::bell::{self, Bell};
use super::{Flag, HOLD_TIME, SUBCOMMAND, private_workspace, receive, workspace};

const GATE_POLL: Duration = Duration::from_millis(50);
const STOP_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,
    #[arg(long, value_parser = duration)]
    grace_period: Duration,
    #[arg(long, value_parser = signal_named)]
    stop_signal: Option<Signal>,
    /// Leave nothing that the step says in the pod's log or status.
    #[arg(long)]
    confidential: bool,
    #[arg(long)]
    keep_running: bool,
    #[command(flatten)]
    freight: receive::Args,
    program: OsString,
    arguments: Vec<OsString>,
}

/// What stands between `testrig` and the step's own command. `freight` is more arguments.
pub fn wrapper_arguments(terms: Terms, freight: Vec<String>) -> Vec<String> {
    let mut arguments = vec![SUBCOMMAND.into(), "wrap".into()];
    arguments.push(format!("--grace-period={}ms", terms.grace_period.as_millis()));
    arguments.extend(terms.timeout.map(|limit| format!("--timeout={}ms", limit.as_millis())));
    arguments.extend((!terms.echo).then(|| "--confidential".into()));
    arguments.extend(terms.may_leave_processes.then(|| "--keep-running".into()));
    arguments.extend(terms.stop_signal_argument());
    arguments.extend(freight);
    arguments.push("--".into());
    arguments
}

/// Reads `1h30m` too, which a driver of release 0.1.1 writes.
fn duration(text: &str) -> Result<Duration, String> {
    let numbers = text.split(char::is_alphabetic).filter(|it| !it.is_empty());
    let units = text.split(char::is_numeric).filter(|it| !it.is_empty());
    let scales = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    let part = |(number, unit): (&str, &str)| {
        number.parse::<u64>().ok()?.checked_mul(scales.iter().find(|it| it.0 == unit)?.1)
    };
    let parts = numbers.zip(units.chain(["none"])).map(part);
    let total = parts.map(|it| it.map(Duration::from_millis)).sum::<Option<_>>();
    total.ok_or_else(|| "write it like 1h30m".into())
}

pub(super) async fn wrap(args: Args) -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    // An OOM kill may take this process too, so it could not wipe a message from the status.
    let public = workspace();
    let workspace = if args.confidential { private_workspace() } else { workspace() };
    let mut terminated = false;
    let mut exit = {
        let mut stop = std::pin::pin!(async {
            tokio::select! {
                _ = terminate.recv() => terminated = true,
                () = Flag::Stop.raised(STOP_POLL) => {}
            }
        });
        // A step starts only for a driver that is listening, never after one has given up on it.
        let gate = tokio::time::timeout(HOLD_TIME, async {
            Flag::Ready.raised(GATE_POLL).await;
            // Unpacked here, the files belong to the step's user.
            args.freight.unpack(Owner::ThisUser).await?;
            bell::until_any(&[Flag::Go], GATE_POLL).await;
            io::Result::Ok(())
        });
        tokio::select! {
            biased;
            () = &mut stop => Ending::Terminated.into(),
            opened = gate => match opened {
                Ok(Ok(())) => run(&args, &workspace, stop).await,
                Ok(Err(error)) => Exit::fault(format!("Not started: {error}")).unstarted(),
                Err(_) => Exit::fault("No driver came to start the step"),
            },
        }
    };
    open_up(workspace.root());
    if args.confidential {
        if exit.message.is_empty() {
            exit.message = public.read_message();
        }
        let _ = fs::write(public.message(), "");
    }
    workspace.write_exit(&exit)?;
    Bell::Stream.ring();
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
    command.args(&args.arguments).env(contract::MESSAGE, workspace.message());
    if let Some(folder) = args.freight.working_folder() {
        command.current_dir(folder).env("PWD", folder);
    }
    put_testrig_on_path(&mut command);
    let terms = Terms {
        timeout: args.timeout,
        grace_period: args.grace_period,
        stop_signal: args.stop_signal,
        may_leave_processes: args.keep_running,
        reaps_orphans: true,
        echo: !args.confidential,
    };
    let kills_before = out_of_memory_kills();
    let mut process = match Supervised::spawn(command, workspace, terms) {
        Ok(process) => process,
        Err(exit) => return exit,
    };
    let _ = Flag::Started.raise();
    let exit = process.wait(stop).await;
    tokio::spawn(process.discard_further_output());
    match out_of_memory_kills() > kills_before {
        true => Exit { ending: Ending::OutOfMemory, ..exit },
        false => exit,
    }
}

pub(crate) fn put_testrig_on_path(command: &mut Command) {
    if let (Some(path), Ok(testrig)) = (std::env::var_os("PATH"), std::env::current_exe()) {
        let own_folder = testrig.with_file_name("").into_os_string();
        command.env("PATH", [own_folder, path].join(":".as_ref()));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_durations_of_every_release_are_read() {
        for (text, millis) in [("30000ms", 30_000), ("0s", 0), ("1d1h1m1s1ms", 90_061_001)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        assert!(duration("30").is_err() && duration("1w").is_err());
    }
}

//! Becomes a step's program, in the folder and with the `PATH` that its manifest asks for.
//!
//! Only inside the step's container are the image's own folder and `PATH` known.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::Context;
use rustix::process::{Pid, Signal};
use testrig_agent::contract;
use tokio::signal::unix::{SignalKind, signal};

use crate::supervise::{end_group, signal_named};

/// The hidden subcommand that calls [`main`].
pub const SUBCOMMAND: &str = "launch-v1";
/// The container is killed after its grace period.
const UNLIMITED: Duration = Duration::from_secs(365 * 86_400);

/// The command line of [`main`].
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    path: Vec<PathBuf>,
    #[arg(long)]
    working_dir: Option<PathBuf>,
    /// If that folder is gone, start in an empty one.
    #[arg(long)]
    or_elsewhere: bool,
    /// On TERM, which a local container's first process passes to no other, send this to all.
    #[arg(long, value_parser = signal_named)]
    relay: Option<Signal>,
    program: OsString,
    arguments: Vec<OsString>,
}

/// Its exit codes are a shell's.
pub fn main(args: Args) -> ExitCode {
    launch(&args).unwrap_or_else(|error| {
        eprintln!("{error:#}");
        let is_missing = |it: &io::Error| it.kind() == io::ErrorKind::NotFound;
        if error.downcast_ref().is_some_and(is_missing) { 127.into() } else { 126.into() }
    })
}

fn launch(args: &Args) -> anyhow::Result<ExitCode> {
    let mut command = Command::new(&args.program);
    command.args(&args.arguments);
    if !args.path.is_empty() {
        let own = args.path.iter().map(std::path::absolute).collect::<io::Result<Vec<_>>>()?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        command.env("PATH", env::join_paths(own.into_iter().chain(env::split_paths(&inherited)))?);
    }
    if let Some(folder) = &args.working_dir {
        let entered = env::set_current_dir(folder).or_else(|error| {
            let outputs = env::var_os(contract::OUTPUTS).filter(|_| args.or_elsewhere);
            let empty = PathBuf::from(outputs.ok_or(error)?).with_file_name("elsewhere");
            fs::create_dir_all(&empty).and_then(|()| env::set_current_dir(empty))
        });
        entered.with_context(|| format!("Cannot enter its workingDir, {}", folder.display()))?;
        command.env("PWD", env::current_dir()?);
    }
    let ended = match args.relay {
        Some(stop_signal) => relay(command, stop_signal),
        None => Err(command.exec()),
    };
    ended.with_context(|| format!("Cannot run {}", args.program.display()))
}

fn relay(mut command: Command, stop_signal: Signal) -> io::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut child = command.process_group(0).spawn()?;
        let leader = Pid::from_child(&child);
        let mut exited = tokio::task::spawn_blocking(move || child.wait());
        let status = tokio::select! {
            status = &mut exited => status??,
            _ = terminate.recv() => {
                end_group(leader, stop_signal, UNLIMITED).await;
                exited.await??
            }
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(ExitCode::from(code.unwrap_or(1) as u8))
    })
}

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGQUIT};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Globals;
use crate::exit::{Exit, Failure, INTERRUPTED};
use crate::interrupts::Hangups;
use crate::rehearsal::{Rehearsal, TestArgs};

/// Run a Test, or any command, in the foreground against a run's resources; record nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig exec latest api -- pytest --pdb")]
pub struct Args {
    #[command(flatten)]
    test: TestArgs,
    /// What to run instead of the Test's own command
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut rehearsal = Rehearsal::of(&args.test, globals).await?;
    let agent = &mut rehearsal.step.agent;
    if !args.command.is_empty() {
        (agent.script, agent.uses, agent.args) = Default::default();
        agent.command = args.command.into();
    } else if agent.runs_entrypoint() {
        return Err(Failure::bad_input(
            "the Test runs its image's entrypoint; name a command after `--`",
        ));
    }
    // The folder holds secrets, so no signal may end this process before it is removed.
    // The terminal sends the first two to the command as well; the others are passed on.
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, Hangups::listen()?);
    let folder = tempfile::Builder::new().prefix("testrig-exec-").tempdir()?;
    let command = rehearsal.command(folder.path()).await?;
    if is_interrupted.load(Ordering::Relaxed) {
        return Ok(INTERRUPTED.into());
    }
    let complaint = format!("cannot run {}", command.get_program().display());
    let mut child = tokio::process::Command::from(command).spawn().context(complaint)?;
    let status = loop {
        let signal = tokio::select! {
            status = child.wait() => break status?,
            _ = terminate.recv() => Signal::TERM,
            Some(()) = hangup.recv() => Signal::HUP,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, signal);
        }
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(u8::try_from(code.unwrap_or(1)).unwrap_or(u8::MAX).into())
}

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGQUIT};

use crate::cli::Globals;
use crate::exit::{Exit, Failure};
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
        (agent.script, agent.uses, agent.args, agent.command) =
            (None, None, Vec::new(), args.command);
    } else if agent.runs_entrypoint() {
        return Err(Failure::bad_input(
            "the Test runs its image's entrypoint; name a command after `--`",
        ));
    }
    let folder = tempfile::Builder::new().prefix("testrig-exec-").tempdir()?;
    let mut command = rehearsal.command(folder.path()).await?;
    // The terminal sends these to the command too, and the folder is to be removed after it.
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    let status = command.status();
    let status =
        status.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(u8::try_from(code.unwrap_or(1)).unwrap_or(u8::MAX).into())
}

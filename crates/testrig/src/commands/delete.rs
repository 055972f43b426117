use std::process::ExitCode;

use anyhow::Context;
use testrig_controller::custom::APPLIED;
use testrig_core::record::Backend;

use super::confirm;
use crate::cli::{Globals, Scope};
use crate::exit::{self, Exit, Failure};
use crate::interrupts::Interrupts;
use crate::runs::{self, Life, Run};
use crate::takeover::Successor;
use crate::terminal::say;
use crate::{assemble, lending};

/// Stop a run, destroy what it still owes, and remove its objects; logs and reports stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig delete latest")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    run: Option<String>,
    /// Every run in the state folder, or with --on in the namespace
    #[arg(long)]
    all: bool,
    /// Give up on what cannot be destroyed, and list it
    #[arg(long)]
    abandon: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    scope: Scope,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let (mut runs, mut unreadable) = match &args.run {
        Some(name) => (vec![runs::find(globals, args.scope, name).await?], Vec::new()),
        None => runs::list_all(globals, args.scope).await?,
    };
    unreadable.iter().for_each(|run| say(&format!("warning: {}", run.cause)));
    unreadable.retain(|run| run.id != APPLIED);
    runs.retain(|run| !args.all || run.id() != APPLIED);
    let live = runs.iter().filter(|run| run.life == Life::Running).map(Run::id);
    let live = Vec::from_iter(live).join(", ");
    let doubts = [
        args.all.then(|| format!("delete all {} runs", runs.len())),
        (!live.is_empty()).then(|| format!("stop {live}, still running")),
        args.abandon.then(|| "give up on whatever cannot be destroyed".into()),
    ];
    let doubts = Vec::from_iter(doubts.into_iter().flatten());
    confirm(&doubts.join(", and "), args.yes || doubts.is_empty())?;

    runs.iter().for_each(|run| drop(std::fs::remove_dir_all(run.folder.handed_out())));
    // A validation's reports and the controller's objects stay in the cluster until now.
    runs.retain(|run| {
        let header = &run.record.header;
        let has_record = header.validation || header.backend == Backend::Controller;
        let has_objects = run.remote.as_ref().is_some_and(|remote| !remote.customs.is_empty());
        run.needs_deleting() || has_objects || has_record && !run.record.deleted
    });
    let mut code = ExitCode::SUCCESS;
    if !unreadable.is_empty() {
        say("error: a run that cannot be read may still owe a destroy");
        code = exit::INCONCLUSIVE.into();
    } else if runs.is_empty() {
        say("Nothing is left to delete.");
    }
    let deleter = Successor { globals, abandon: args.abandon, interrupts: Interrupts::listen()? };
    // A borrower is younger than its lender, and has to go first.
    for run in runs.into_iter().rev() {
        let id = run.id().to_owned();
        // If this cannot be asked, each destroy waits until it can.
        if let borrowers @ [_, ..] =
            &lending::borrowers(globals, &run).await.unwrap_or_default()[..]
        {
            let borrowers = borrowers.join(", ");
            let message =
                format!("the run {borrowers} borrows from {id}; wait for it, or delete it first");
            let refusal = if args.all {
                Failure::Trouble(anyhow::anyhow!(message))
            } else {
                Failure::bad_input(message)
            };
            code = refusal.report();
            continue;
        }
        let deleted =
            deleter.delete(run).await.with_context(|| format!("cannot delete the run {id}"));
        match deleted.map(|run| is_clean(globals, &run)) {
            Ok(true) => {}
            Ok(false) => code = exit::INCONCLUSIVE.into(),
            Err(error) => code = Failure::from(error).report(),
        }
        if deleter.interrupts.has_come() {
            return Ok(exit::INTERRUPTED.into());
        }
    }
    Ok(code)
}

/// Says what became of a run, and returns whether nothing is owed any more.
fn is_clean(globals: &Globals, run: &Run) -> bool {
    let is_clean = !run.needs_deleting();
    say(&format!("The run {} is {}deleted.", run.id(), if is_clean { "" } else { "not fully " }));
    run.record.leftover.iter().for_each(|cause| say(&format!("error: {cause}")));
    for leftover in assemble::leftovers(&run.record) {
        say(&format!("Still exists: {}, because {}", leftover.name, leftover.reason));
    }
    if !is_clean {
        say(&format!("Try again, or add --abandon to give up: {}", run.command(globals, "delete")));
    }
    is_clean
}

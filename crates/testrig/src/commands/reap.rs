use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use testrig_core::plan::Index;
use testrig_core::record::{Backend, Record};
use testrig_step::clock::now;

use crate::cli::{Globals, Scope};
use crate::exit::{self, Exit, Failure};
use crate::interrupts::Interrupts;
use crate::runs::{self, Life, Run};
use crate::takeover::{Successor, take_expiries};
use crate::terminal::say;
use crate::{lending, remote};

/// How long the controller may take to begin with something that has expired.
const CONTROLLERS_LAG: Duration = Duration::from_secs(75);

/// Destroy what has expired, and what abandoned runs owe and would not have kept
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig reap --on kubernetes -n tests --dry-run")]
pub struct Args {
    /// List what would be destroyed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    scope: Scope,
}

/// What reaping one run came to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reaped {
    Nothing,
    All,
    NotAll,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let (runs, unreadable) = runs::list_all(globals, args.scope).await?;
    unreadable.iter().for_each(|run| say(&format!("error: {}; it may owe a destroy", run.cause)));
    let mut all = if unreadable.is_empty() { Reaped::Nothing } else { Reaped::NotAll };
    let reaper = Successor { globals, abandon: false, interrupts: Interrupts::listen()? };
    // A borrower is younger than its lender, and has to go first.
    for run in runs.into_iter().rev().filter(Run::needs_deleting) {
        let id = run.id().to_owned();
        let reaped = reap(&reaper, run, args.dry_run)
            .await
            .with_context(|| format!("cannot reap the run {id}"));
        all = all
            .max(reaped.map_err(|error| Failure::from(error).report()).unwrap_or(Reaped::NotAll));
        if reaper.interrupts.has_come() {
            return Ok(exit::INTERRUPTED.into());
        }
    }
    if all == Reaped::Nothing {
        say("Nothing is due.");
    }
    Ok(if all == Reaped::NotAll { exit::INCONCLUSIVE.into() } else { ExitCode::SUCCESS })
}

async fn reap(reaper: &Successor<'_>, mut run: Run, dry_run: bool) -> anyhow::Result<Reaped> {
    let (globals, id, began) = (reaper.globals, run.id().to_owned(), now());
    let is_controllers = run.record.header.backend == Backend::Controller;
    let is_orphaned = run.life == Life::Abandoned && !is_controllers;
    // The controller reopens a run that has ended in order to reap it.
    let is_live = run.life == Life::Running && !(is_controllers && run.record.ended.is_some());
    let due = |record: &Record| if is_live { Vec::new() } else { record.to_reap(began) };
    if !is_orphaned && due(&run.record).is_empty() && run.record.overdue(began).is_empty() {
        let is_stuck = |&it: &Index| run.record.histories[it].state.is_stuck() && !is_live;
        if let stuck @ [_, ..] = &Vec::from_iter(run.record.plan.indices().filter(is_stuck))[..] {
            let (names, delete) = (names(&run.record, stuck), run.command(globals, "delete"));
            say(&format!(
                "warning: {names} could not be destroyed, and has not expired; try `{delete}`"
            ));
        }
        return Ok(Reaped::Nothing);
    } else if is_live {
        say(&format!(
            "Left alone: {}, since the run {id} is still going",
            names(&run.record, &run.record.overdue(began))
        ));
        return Ok(Reaped::All);
    }
    let mut cluster = None;
    if let Some(connection) = run.connect(globals).await?.filter(|_| !is_controllers) {
        let entry = runs::ledger_entry(&connection, &id).await?;
        entry.iter().for_each(|entry| drop(take_expiries(&mut run.record, entry)));
        cluster = Some((connection, entry));
    }
    let (doomed, borrowers) = (due(&run.record), lending::borrowers(globals, &run).await?);
    if !borrowers.is_empty() {
        let (names, borrowers) = (names(&run.record, &doomed), borrowers.join(", "));
        say(&format!("Stays: {names} of the run {id}, from which the run {borrowers} borrows"));
        return Ok(Reaped::NotAll);
    }
    if dry_run {
        for &index in &doomed {
            let why = if run.record.expired(began, false).contains(&index) {
                "expired"
            } else {
                "abandoned"
            };
            writeln!(std::io::stdout(), "{id} {} {why}", run.record.plan.object(index).name)?;
        }
        return Ok(Reaped::All);
    }
    if is_controllers {
        await_controller(reaper, &mut run, &doomed).await;
    } else if is_orphaned || !doomed.is_empty() {
        say(&format!("Reaping the run {id}: {}", names(&run.record, &doomed)));
        let Some(reaped) = reaper.reap(run, cluster).await? else {
            say(&format!("Left alone: the run {id}, which another command has taken over"));
            return Ok(Reaped::All);
        };
        run = reaped;
    }
    let (record, overdue) = (&run.record, run.record.overdue(began));
    let mut stays = record.existing();
    stays.retain(|it, _| {
        doomed.contains(it) && record.histories[*it].state.is_stuck() || overdue.contains(it)
    });
    for (&index, why) in &stays {
        let why = why.as_deref().unwrap_or("it has not been destroyed yet");
        say(&format!("Stays: {} of the run {id}, because {why}", record.plan.object(index).name));
    }
    record.leftover.iter().for_each(|cause| say(&format!("error: {cause}")));
    let is_tidy =
        record.leftover.is_none() && (record.at_rest || doomed.is_empty() && !is_orphaned);
    Ok(if stays.is_empty() && is_tidy { Reaped::All } else { Reaped::NotAll })
}

/// It reaps by itself, if it runs.
async fn await_controller(reaper: &Successor<'_>, run: &mut Run, doomed: &[Index]) {
    let mut last_sign = Instant::now();
    while !reaper.interrupts.has_come() && last_sign.elapsed() < CONTROLLERS_LAG {
        let states = || doomed.iter().map(|&index| run.record.histories[index].state);
        if run.record.at_rest && states().all(|state| state.expired || !state.exists()) {
            return;
        } else if states().any(|state| state.running().is_some()) {
            last_sign = Instant::now();
        }
        tokio::time::sleep(remote::POLL).await;
        remote::refresh(reaper.globals, run).await;
    }
}

fn names(record: &Record, indices: &[Index]) -> String {
    let names =
        Vec::from_iter(indices.iter().map(|&index| record.plan.object(index).name.as_str()));
    if names.is_empty() { "no resource".into() } else { names.join(", ") }
}

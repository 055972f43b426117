use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;
use testrig_controller::custom::Kind;
use testrig_core::duration::Period;
use testrig_core::record::{Backend, ObjectEvent};
use testrig_kube::labels;
use testrig_kube::ledger::Ledger;
use testrig_step::clock::{self, now};

use crate::cli::{Globals, Scope};
use crate::exit::{Exit, Failure};
use crate::state::journal::Journal;
use crate::takeover::take_expiries;
use crate::terminal::say;
use crate::{remote, runs};

/// Let a run's resources expire later
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig extend latest 4h")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    /// How much later; for one whose time is up, counted from now
    duration: Period,
    #[command(flatten)]
    scope: Scope,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut run = runs::find(globals, args.scope, &args.run).await?;
    let (id, backend, connection) =
        (run.id().to_owned(), run.record.header.backend, run.connect(globals).await?);
    let mut journal = None;
    if backend != Backend::Controller && run.folder.exists() {
        let busy = format!(
            "the run {id} is going or being torn down; nothing expires under it, so try again later"
        );
        let lock = run.folder.try_lock()?.ok_or_else(|| Failure::bad_input(busy))?;
        let (opened, record) = Journal::reopen(&run.folder.journal(), lock)?;
        (journal, run.record) = (Some(opened), record);
    }
    if let Some(connection) = connection.as_ref().filter(|_| backend == Backend::Kubernetes) {
        runs::ledger_entry(connection, &id)
            .await?
            .map(|entry| take_expiries(&mut run.record, &entry));
    }
    let mut has_moved = false;
    for (object, history) in run.record.plan.objects().iter().zip(&run.record.histories) {
        let (name, state) = (&object.name, history.state);
        let Some(expires) = state.expires.filter(|_| state.exists() && !state.expired) else {
            continue;
        };
        // An annotation has whole seconds.
        let then = args.duration.after(expires.max(now())).next_multiple_of(1000);
        match &connection {
            Some(connection) if backend == Backend::Controller => {
                let custom = run.remote.as_ref().and_then(|remote| remote.customs.get(name));
                let custom =
                    custom.with_context(|| format!("the cluster has no Resource {name}"))?;
                let moved = json!({labels::EXPIRES: clock::text(then)});
                remote::delete::annotate(connection, Kind::Resource, custom.name(), moved).await?;
            }
            Some(connection) => Ledger::new(connection, &id).extend(name, state, then).await?,
            None => {}
        }
        journal
            .as_mut()
            .map(|it| it.append(&[ObjectEvent::Expires { then }.of(name)], true))
            .transpose()?;
        say(&format!("{name} now expires at {}", clock::text(then)));
        has_moved = true;
    }
    let of_lender = |lender| {
        format!(
            "what it borrowed is the run {lender}'s, so use `testrig extend {lender} {}`",
            args.duration
        )
    };
    let advice = Vec::from_iter(run.record.header.lenders.iter().map(of_lender));
    if !has_moved {
        let advice = if advice.is_empty() {
            format!("see `testrig status {id}`")
        } else {
            advice.join("; ")
        };
        return Err(Failure::bad_input(format!(
            "the run {id} has no resource of its own that is going to expire; {advice}"
        )));
    }
    advice.iter().for_each(|advice| say(&format!("note: {advice}")));
    Ok(ExitCode::SUCCESS)
}

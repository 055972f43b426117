//! What a run has to lend, and who has borrowed from it.

use std::fs;
use std::sync::Arc;

use anyhow::Context;
use futures::future::BoxFuture;
use testrig_core::loan::{self, Loan};
use testrig_core::plan::Plan;
use testrig_core::record::{Backend, Header};
use testrig_core::selection::matching;
use testrig_driver::Neighbours;
use testrig_kube::connection::Connection;
use testrig_kube::ledger::Loans;
use testrig_local::LocalExecutor;
use testrig_step::clock::{self, now};
use testrig_step::evidence::Lent;
use testrig_step::memory::Memory;

use crate::cli::{Globals, Scope};
use crate::exit::Failure;
use crate::files::Files;
use crate::remote;
use crate::runs::{self, Life, Run};
use crate::state::vault::Vault;
use crate::state::{RunFolder, journal};
use crate::terminal::say;

/// What `--reuse` and `--fresh` ask for.
pub struct Reuse<'a> {
    /// The run that is named, and then those that it borrowed from.
    pub lenders: Vec<Run>,
    pub fresh: &'a [String],
}

/// `first`, and every run that it has borrowed from that can still be found, nearest first.
pub async fn with_lenders(globals: &Globals, scope: Scope, first: Run) -> Vec<Run> {
    let (mut runs, mut next) = (vec![first], 0);
    while let Some(ids) = runs.get(next).map(|run| run.record.header.lenders.clone()) {
        for id in ids {
            if runs.iter().all(|run| run.id() != id) {
                runs.extend(runs::find(globals, scope, &id).await.ok());
            }
        }
        next += 1;
    }
    runs
}

/// Notes what goes into each resource, and which are borrowed.
pub fn arrange(
    header: &mut Header,
    plan: &mut Plan,
    files: &Files,
    reuse: Option<&Reuse>,
) -> Result<(), Failure> {
    let (lenders, fresh) = reuse.map_or((&[][..], &[][..]), |it| (&it.lenders, it.fresh));
    let place = |it: &Header| (it.backend, it.cluster.clone().map(|it| (it.server, it.namespace)));
    let unfit =
        |run: &Run, why: &str| Failure::bad_input(format!("--reuse: the run {} {why}", run.id()));
    for run in lenders.iter().take(1) {
        let theirs = &run.record.header;
        if place(theirs) != place(header) {
            let flags = theirs
                .cluster
                .as_ref()
                .map(|it| format!(" -n {}, with the cluster {}", it.namespace, it.server));
            return Err(unfit(
                run,
                &format!(
                    "ran elsewhere; pass --on {}{}",
                    theirs.backend,
                    flags.unwrap_or_default()
                ),
            ));
        } else if run.life == Life::Running {
            return Err(unfit(run, "is still going, or is being torn down; wait for it"));
        }
    }
    let (records, digests) =
        (Vec::from_iter(lenders.iter().map(|run| &run.record)), files.digests(plan)?);
    let is_fresh = matching(plan, "--fresh", fresh).map_err(Failure::bad_input)?;
    loan::arrange(plan, (&header.id, &records), is_fresh, &digests).map_err(Failure::BadInput)?;

    header.lenders.clear();
    for (name, Loan { run, .. }) in
        plan.objects().iter().filter_map(|it| Some((&it.name, it.loan.as_deref()?)))
    {
        say(&format!("Borrowing {name} from the run {run}"));
        let lender = lenders.iter().map(|it| &it.record).find(|it| it.header.id == *run);
        let expires = lender.and_then(|it| it.histories[it.plan.find(name)?].state.expires);
        if let Some(then) = expires.filter(|&then| then <= now()) {
            say(&format!(
                "warning: {name} expired at {}, and may be reaped once this run has ended; to keep \
                 it, use `testrig extend {run} DURATION`",
                clock::text(then)
            ));
        }
        header.lenders.extend((!header.lenders.contains(run)).then(|| run.clone()));
    }
    match lenders.first().filter(|_| header.lenders.is_empty() && fresh.is_empty()) {
        Some(run) => Err(unfit(
            run,
            "has none of the resources that this one needs; make them with --keep or `testrig up`",
        )),
        None => Ok(()),
    }
}

/// The runs for whose sake `run` must keep its resources.
pub async fn borrowers(globals: &Globals, run: &Run) -> anyhow::Result<Vec<String>> {
    let (id, settings) = (run.id().to_owned(), run.record.header.settings.clone());
    if run.record.debts().is_empty() {
        return Ok(Vec::new());
    }
    match run.connect(globals).await? {
        None => LocalLoans(run.folder.clone()).borrowers().await,
        Some(connection) if run.record.header.backend == Backend::Kubernetes => {
            Loans { connection, run: id, settings }.borrowers().await
        }
        Some(connection) => {
            let mut all = Vec::new();
            remote::add_runs(&connection, &globals.state_folder()?, &mut all).await?;
            all.retain(|other| other.record.borrows_from(&id, other.life != Life::Ended));
            Ok(all.iter().map(|other| other.id().into()).collect())
        }
    }
}

/// What is remembered of the run's own resource `name`, if that stands whole.
pub async fn memory(
    run: &Run,
    connection: Option<&Connection>,
    name: &str,
) -> anyhow::Result<Option<Memory>> {
    let Some((_, loan)) = run.record.to_lend(name) else { return Ok(None) };
    let memory = match connection.cloned() {
        None => Some(Vault::of(&run.folder).load(name)?),
        Some(connection) if run.record.header.backend == Backend::Kubernetes => {
            let settings = run.record.header.settings.clone();
            Loans { connection, run: run.id().into(), settings }.lent(name, &loan).await?.0
        }
        Some(connection) => testrig_controller::recall(&connection, run.id(), name).await?,
    };
    Ok(memory.filter(Memory::is_lendable))
}

/// The neighbours of the local run with this folder.
pub struct LocalLoans(pub RunFolder);

impl Neighbours for LocalLoans {
    fn lent<'a>(&'a self, name: &'a str, loan: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>> {
        Box::pin(async move {
            let lender = self.0.sibling(&loan.run);
            let (header, mark) =
                (journal::read_header(&lender.journal())?, lender.borrowers().join(self.0.id()));
            let marked = fs::create_dir_all(lender.borrowers()).and_then(|()| fs::write(&mark, ""));
            marked.with_context(|| format!("cannot write {}", mark.display()))?;
            let executor = LocalExecutor::new(&loan.run, &lender.private(), header.settings)?;
            Ok((Some(Vault::of(&lender).load(name)?), Arc::new(executor) as _))
        })
    }

    fn borrowers(&self) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        let marks = fs::read_dir(self.0.borrowers()).into_iter().flatten().flatten();
        let borrows = |id: &String| match Run::load(self.0.sibling(id)) {
            Ok(run) => run.record.borrows_from(&self.0.id(), run.life == Life::Running),
            Err(_) => self.0.sibling(id).has_driver(),
        };
        let ids = marks.map(|mark| mark.file_name().to_string_lossy().into_owned()).filter(borrows);
        Box::pin(std::future::ready(Ok(ids.collect())))
    }
}

//! Past and live runs, wherever they are recorded.

use serde::Serialize;
use testrig_core::plan::Index;
use testrig_core::problem::nearest;
use testrig_core::record::{Backend, Record};
use testrig_kube::connection::Connection;
use testrig_kube::ledger::{Driver, Entry, Illegible, Ledger};

use crate::cli::{Globals, On, Scope};
use crate::exit::Failure;
use crate::remote::{self, Remote};
use crate::state::{RunFolder, StateDir, journal};
use crate::terminal::say;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Life {
    Running,
    #[serde(rename = "finished")]
    Ended,
    /// Its driver died before the end.
    Abandoned,
}

pub struct Run {
    pub record: Record,
    /// Where its evidence is. It does not exist for a run that another machine drove.
    pub folder: RunFolder,
    pub life: Life,
    /// For a run of the controller, once the cluster has been asked.
    pub remote: Option<Remote>,
}

impl Run {
    pub fn load(folder: RunFolder) -> anyhow::Result<Self> {
        // In this order, a run that ends meanwhile is not taken for abandoned.
        let had_driver = folder.has_driver();
        let record = journal::read(&folder.journal())?;
        let life = match (record.at_rest, had_driver || folder.has_driver()) {
            (true, _) => Life::Ended,
            (false, _) if record.header.backend == Backend::Controller => Life::Running,
            (false, true) => Life::Running,
            (false, false) => Life::Abandoned,
        };
        Ok(Self { record, folder, life, remote: None })
    }

    /// A run as its namespace knows it: only its debts.
    pub fn from_ledger(entry: &Entry, state: &StateDir) -> Self {
        let record = entry.record();
        let life = match entry.driver {
            Driver::Alive => Life::Running,
            Driver::Ended => Life::Ended,
            Driver::Vanished => Life::Abandoned,
        };
        Self { folder: state.run(&record.header.id), record, life, remote: None }
    }

    pub fn id(&self) -> &str {
        &self.record.header.id
    }

    /// Nothing for a local run.
    pub async fn connect(&self, globals: &Globals) -> anyhow::Result<Option<Connection>> {
        match (&self.remote, &self.record.header.cluster) {
            (Some(remote), _) => Ok(Some(remote.connection.clone())),
            (None, Some(cluster)) => Connection::reopen(cluster, &globals.target()).await.map(Some),
            (None, None) => Ok(None),
        }
    }

    /// Whether `testrig delete` has anything to do.
    pub fn needs_deleting(&self) -> bool {
        let record = &self.record;
        !record.at_rest
            || record.leftover.is_some()
            || !record.kept.is_empty()
            || !record.debts().is_empty()
            || self.folder.unfetched().exists()
    }

    pub fn find_object(&self, name: &str) -> Result<Index, Failure> {
        let objects = self.record.plan.objects();
        let by_display_name = || objects.iter().position(|object| object.display_name() == name);
        self.record.plan.find(name).or_else(by_display_name).ok_or_else(|| {
            let (id, near) = (self.id(), nearest(name, objects.iter().map(|it| it.display_name())));
            let advice = near
                .map_or(format!("see `testrig status {id}`"), |it| format!("did you mean `{it}`?"));
            Failure::bad_input(format!("the run {id} has no `{name}`; {advice}"))
        })
    }

    /// The command line that does `verb` to this run, to be copied by the user.
    pub fn command(&self, globals: &Globals, verb: &str) -> String {
        let state = globals.state_dir.as_ref().and_then(|dir| std::path::absolute(dir).ok());
        let is_inherited =
            std::env::var_os("TESTRIG_STATE_DIR").map(Into::into) == globals.state_dir;
        let flag = state.filter(|_| !is_inherited).map(|dir| {
            let dir = dir.to_string_lossy();
            format!(" --state-dir {}", shlex::try_quote(&dir).unwrap_or_default())
        });
        let cluster = self.record.header.cluster.as_ref().filter(|_| !self.folder.exists());
        let backend = self.record.header.backend;
        let place = cluster.map(|cluster| format!(" --on {backend} -n {}", cluster.namespace));
        let (flag, place) = (flag.unwrap_or_default(), place.unwrap_or_default());
        format!("testrig{flag} {verb}{place} {}", self.id())
    }
}

async fn ledger_entries(connection: &Connection) -> anyhow::Result<Vec<Entry>> {
    let (entries, unreadable) = Ledger::list(connection).await?;
    unreadable.iter().for_each(|it| say(&format!("warning: {:#}", it.cause)));
    Ok(entries)
}

pub async fn ledger_entry(connection: &Connection, run: &str) -> anyhow::Result<Option<Entry>> {
    let (entries, illegible) = Ledger::list(connection).await?;
    match illegible.into_iter().find(|it| it.run == run) {
        Some(Illegible { cause, .. }) => Err(cause),
        None => Ok(entries.into_iter().find(|entry| entry.header.id == run)),
    }
}

/// Every run in `scope`, oldest first.
pub async fn list(globals: &Globals, scope: Scope) -> Result<Vec<Run>, Failure> {
    let (runs, unreadable) = list_all(globals, scope).await?;
    unreadable.iter().for_each(|run| say(&format!("warning: {}", run.cause)));
    Ok(runs)
}

/// A run that cannot be read. It may owe anything.
#[derive(Serialize)]
pub struct Unreadable {
    pub id: String,
    /// `damaged`, or `newer` if a later release wrote it.
    pub state: &'static str,
    pub cause: String,
}

impl Unreadable {
    pub fn new(id: String, is_newer: bool, cause: &anyhow::Error) -> Self {
        Self { id, state: if is_newer { "newer" } else { "damaged" }, cause: format!("{cause:#}") }
    }
}

/// The same, and those that cannot be read.
pub async fn list_all(
    globals: &Globals,
    scope: Scope,
) -> Result<(Vec<Run>, Vec<Unreadable>), Failure> {
    let (state, mut unreadable) = (globals.state()?, Vec::new());
    let load = |folder: RunFolder| {
        let describe = |error: anyhow::Error| {
            let is_newer = journal::is_newer(&folder.journal());
            unreadable.push(Unreadable::new(folder.id(), is_newer, &error));
        };
        Run::load(folder.clone()).map_err(describe).ok()
    };
    let mut runs = Vec::from_iter(state.runs()?.into_iter().filter_map(load));
    if scope.on != On::Local {
        let connection = Connection::open(&globals.target()).await?;
        let here = (&connection.cluster.server, connection.namespace());
        runs.retain(|run| {
            run.record
                .header
                .cluster
                .as_ref()
                .is_some_and(|it| (&it.server, &*it.namespace) == here)
        });
        if scope.on == On::Controller {
            unreadable.extend(remote::add_runs(&connection, &state, &mut runs).await?);
        } else {
            let (entries, illegible) = Ledger::list(&connection).await?;
            for Illegible { run: id, is_newer, cause, .. } in illegible {
                // A journal has all the debts too.
                match runs.iter().any(|run| run.id() == id && run.needs_deleting()) {
                    true => say(&format!("warning: {cause:#}")),
                    false => unreadable.push(Unreadable::new(id, is_newer, &cause)),
                }
            }
            for entry in entries {
                if !runs.iter().any(|run| run.id() == entry.header.id) {
                    runs.push(Run::from_ledger(&entry, &state));
                }
            }
        }
        runs.sort_by_key(|run| run.record.header.started);
    }
    for run in runs.iter_mut().filter(|run| run.remote.is_none()) {
        remote::refresh(globals, run).await;
    }
    Ok((runs, unreadable))
}

/// The run that `name` means: an id, a unique prefix of one, or `latest`.
pub async fn find(globals: &Globals, scope: Scope, name: &str) -> Result<Run, Failure> {
    if scope.on != On::Local {
        return pick(list(globals, scope).await?, name, "the namespace", |run| run.id().into());
    }
    let state = globals.state()?;
    let folder = pick(state.runs()?, name, &state.path().to_string_lossy(), RunFolder::id)?;
    let mut run = Run::load(folder)?;
    remote::refresh(globals, &mut run).await;
    Ok(run)
}

/// The same, for commands that need a run's evidence or its whole plan.
pub async fn find_with_evidence(
    globals: &Globals,
    scope: Scope,
    name: &str,
) -> Result<Run, Failure> {
    let run = find(globals, scope, name).await?;
    if !run.folder.exists() && run.remote.is_none() {
        return Err(Failure::bad_input(format!(
            "the run {} was driven from another machine, whose state folder has its evidence",
            run.id()
        )));
    }
    Ok(run)
}

fn pick<T>(
    mut runs: Vec<T>,
    name: &str,
    place: &str,
    id: impl Fn(&T) -> String,
) -> Result<T, Failure> {
    if name != "latest" {
        runs.retain(|run| !name.is_empty() && id(run).starts_with(name));
        if runs.len() > 1 {
            let ids = Vec::from_iter(runs.iter().map(id)).join(", ");
            return Err(Failure::bad_input(format!("`{name}` starts several runs' ids: {ids}")));
        }
    }
    let missing = || {
        let advice = "`testrig status` lists the runs, and --on with -n those of a namespace";
        format!("there is no run `{name}` in {place}; {advice}")
    };
    runs.pop().ok_or_else(|| Failure::bad_input(missing()))
}

/// Warns of the abandoned runs in the state folder and, with a `connection`, in its namespace.
pub async fn mention_abandoned(
    globals: &Globals,
    state: &StateDir,
    connection: Option<&Connection>,
) {
    // A run that ended owing nothing has no private folder, which spares reading its journal.
    let unsettled =
        state.unsorted_runs().into_iter().flatten().filter(|run| run.private().exists());
    let mut runs = Vec::from_iter(unsettled.flat_map(Run::load));
    if let Some(connection) = connection {
        let entries = ledger_entries(connection).await.unwrap_or_default();
        let foreign = entries.iter().map(|entry| Run::from_ledger(entry, state));
        runs.extend(foreign.filter(|run| !run.folder.exists()));
    }
    for run in runs.iter().filter(|run| run.life == Life::Abandoned) {
        let owed = Vec::from_iter(
            run.record.debts().into_iter().map(|it| &*run.record.plan.object(it).name),
        );
        let debts = if owed.is_empty() { "no resource".into() } else { owed.join(", ") };
        let (id, delete) = (run.id(), run.command(globals, "delete"));
        say(&format!(
            "warning: the run {id} was abandoned, owing {debts}; clean up with `{delete}`"
        ));
    }
}

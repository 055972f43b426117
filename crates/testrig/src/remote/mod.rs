//! Runs that the controller drives. The cluster has their record; the state folder has a copy.

pub mod delete;
mod follow;
pub mod mirror;
mod source;
pub mod submit;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use testrig_controller::custom::{self, APPLIED, Custom, Kind};
use testrig_controller::{lease, query};
use testrig_core::object::{Object, Spec};
use testrig_core::outcome::Verdict;
use testrig_core::plan::Plan;
use testrig_core::record::{Backend, Event, Header, ObjectEvent, Record, RunEvent, Settings, Stop};
use testrig_core::state::Phase;
use testrig_kube::connection::Connection;
use testrig_kube::parcels::Owner;
use testrig_kube::requests::{code, failed_to};
use testrig_step::clock::now;

use crate::cli::Globals;
use crate::runs::{Life, Run, Unreadable};
use crate::state::StateDir;
use crate::state::vault::Vault;
use crate::terminal::say;

/// How often a command that keeps showing a run asks the cluster.
pub const POLL: Duration = Duration::from_secs(1);
/// A run that lacks objects this long after its newest one was made is not going to get them.
const SUBMISSION_MS: u64 = 60_000;
const LOCK_TRIES: u32 = 40;
const LOCK_POLL: Duration = Duration::from_millis(50);

/// A run's objects as the cluster had them a moment ago.
pub struct Remote {
    pub connection: Connection,
    /// By their names in the suite.
    pub customs: HashMap<String, Custom>,
}

/// Without the CRDs there are none.
pub async fn customs(
    connection: &Connection,
    kinds: &[Kind],
    selector: &str,
) -> anyhow::Result<Vec<Custom>> {
    match query::list(connection, kinds, selector).await {
        Err(error) if code(&error) == Some(404) => Ok(Vec::new()),
        listed => listed.map_err(failed_to("list Tests and Resources")),
    }
}

/// Brings the controller's runs among `known` up to date, and adds the namespace's others.
/// Returns those of the others that a later release has written.
pub async fn add_runs(
    connection: &Connection,
    state: &StateDir,
    known: &mut Vec<Run>,
) -> anyhow::Result<Vec<Unreadable>> {
    let mut by_run = BTreeMap::<String, Vec<Custom>>::new();
    for custom in customs(connection, &Kind::BOTH, "").await? {
        by_run.entry(custom.run().into()).or_default().push(custom);
    }
    for run in known.iter_mut().filter(|run| run.record.header.backend == Backend::Controller) {
        let customs = by_run.remove(run.id()).unwrap_or_default();
        update(run, connection, customs).await.unwrap_or_else(warn);
    }
    let mut unreadable = Vec::new();
    for (id, customs) in by_run {
        let is_newer = customs.iter().any(|custom| custom.newer.is_some());
        match from_cluster(connection, state, customs).await {
            Err(error) if is_newer => unreadable.push(Unreadable::new(id, true, &error)),
            run => known.push(run?),
        }
    }
    Ok(unreadable)
}

fn warn(error: anyhow::Error) {
    say(&format!("warning: {error:#}"));
}

async fn from_cluster(
    connection: &Connection,
    state: &StateDir,
    customs: Vec<Custom>,
) -> anyhow::Result<Run> {
    let membership = customs.first().and_then(|custom| custom.membership.clone());
    let size = membership.as_ref().map_or(0, |membership| membership.size);
    let applied = || Header {
        id: APPLIED.into(),
        title: "objects applied with kubectl".into(),
        started: customs.first().map_or(0, Custom::created),
        backend: Backend::Controller,
        settings: controllers_images(Settings::default()),
        ..Header::default()
    };
    let resources = membership.as_ref().and_then(|membership| membership.resources);
    let header = membership.map_or_else(applied, |membership| membership.header);
    let header = Header { cluster: Some(connection.cluster.clone()), ..header };
    let mut plan = custom::plan_of(&Vec::from_iter(&customs)).0;
    if customs.len() < size && customs.iter().any(|custom| custom.status.is_some()) {
        plan = with_stand_ins(&plan, size, resources);
    }
    let (folder, record) = (state.run(&header.id), Record::new(header, Arc::new(plan)));
    let is_cut = customs.len() < size;
    let mut run = Run { record, folder, life: Life::Running, remote: None };
    update(&mut run, connection, customs).await?;
    if is_cut && run.life != Life::Running {
        run.record.stop.get_or_insert(Stop::Broken("some of its objects are gone".into()));
    }
    Ok(run)
}

/// The plan of a run of `size` objects, with one for each that is gone, whose name went with it.
fn with_stand_ins(plan: &Plan, size: usize, resources: Option<usize>) -> Plan {
    let mut objects = plan.objects().to_vec();
    let present = objects.iter().filter(|object| !object.is_test()).count();
    for number in 1..=size - objects.len() {
        let spec = match present + number <= resources.unwrap_or(0) {
            true => Spec::Resource(Default::default()),
            false => Spec::Test(Default::default()),
        };
        let preset = Some(Verdict::other("Its object was deleted"));
        objects.push(Object {
            preset: preset.map(Box::new),
            ..Object::new(format!("deleted-object-{number}"), spec)
        });
    }
    Plan::new(objects).0
}

/// An empty image stands for the one that the controller was given.
pub fn controllers_images(settings: Settings) -> Settings {
    Settings { default_image: String::new(), testrig_image: String::new(), ..settings }
}

/// Replaces a run's copy with what the cluster has, if that can differ.
pub async fn refresh(globals: &Globals, run: &mut Run) {
    let is_final = run.record.at_rest && !run.needs_deleting() && run.record.existing().is_empty();
    if run.record.header.backend == Backend::Controller
        && !is_final
        && let Err(error) = reload(globals, run).await
    {
        say(&format!("warning: the run {} is shown as last seen: {error:#}", run.id()));
    }
}

async fn reload(globals: &Globals, run: &mut Run) -> anyhow::Result<Connection> {
    let connection = match (&run.remote, &run.record.header.cluster) {
        (Some(remote), _) => remote.connection.clone(),
        (None, Some(cluster)) => Connection::reopen(cluster, &globals.target()).await?,
        (None, None) => anyhow::bail!("its record names no cluster"),
    };
    let customs = customs(&connection, &Kind::BOTH, &query::selector(run.id())).await?;
    update(run, &connection, customs).await?;
    // A command that was killed while it sent the files has left them to no object.
    if run.life == Life::Ended && run.remote.as_ref().is_some_and(|it| it.customs.is_empty()) {
        let _ = free_files(&connection, &run.record).await;
    }
    if run.folder.exists() {
        save(&globals.state_folder()?, run).await?;
    }
    Ok(connection)
}

async fn free_files(connection: &Connection, record: &Record) -> anyhow::Result<()> {
    match custom::has_anchor(record) {
        true => Owner::dissolve(connection, &custom::files_anchor(&record.header.id)).await,
        false => Ok(()),
    }
}

/// `customs` is all that the cluster has of the run.
async fn update(
    run: &mut Run,
    connection: &Connection,
    customs: Vec<Custom>,
) -> anyhow::Result<()> {
    if let Some((custom, refusal)) = customs.iter().find_map(|it| Some((it, it.newer.as_ref()?))) {
        anyhow::bail!("cannot read the {} {}: {refusal}", custom.kind.name(), custom.name());
    }
    let (was_final, record) = (run.record.ended.is_some(), &mut run.record);
    customs.iter().for_each(|custom| copy_status(record, custom));
    let has_begun = customs.iter().any(|custom| custom.status.is_some());
    let size = customs.iter().find_map(|custom| Some(custom.membership.as_ref()?.size));
    let newest = customs.iter().map(Custom::created).max().unwrap_or(0);
    let is_being_submitted = match run.folder.exists() {
        true => run.folder.has_driver(),
        false => now() < newest + SUBMISSION_MS,
    };
    let is_partial = !has_begun && size.is_some_and(|size| customs.len() < size);
    let customs = HashMap::from_iter(customs.into_iter().map(|it| (it.object.name.clone(), it)));
    let was_whole = has_begun || customs.is_empty() && !run.folder.private().exists();
    let is_gone =
        |&index: &usize| was_whole && !customs.contains_key(&record.plan.object(index).name);
    let gone = Vec::from_iter(record.plan.indices().filter(is_gone));
    let is_paid = gone.iter().any(|&index| !record.plan.object(index).is_test())
        && submit::lease(connection)
            .await?
            .is_some_and(|it| lease::has_receipt(&it, &record.header.id));
    gone.into_iter().for_each(|index| record.lose(index, was_final, is_paid));
    if customs.is_empty() && !is_being_submitted {
        let _ = std::fs::remove_file(run.folder.unfetched());
        record.apply(&RunEvent::Stopped { at: now(), reason: Stop::Deleted }.into());
        record.apply(&RunEvent::Ended { at: now(), kept: Vec::new(), leftover: None }.into());
    } else if record.header.id == APPLIED {
        let mut engine = record.engine();
        let is_waiting = record.plan.indices().any(|index| {
            record.plan.object(index).is_test() && engine.state(index).phase != Phase::Finished
        });
        record.at_rest = !is_waiting && engine.running() == 0 && engine.decide().is_none();
        let ends = record.histories.iter().flat_map(|it| &it.steps).filter_map(|it| it.stopped);
        record.ended = record.at_rest.then(|| ends.max().unwrap_or(record.header.started));
    }
    run.life = match record.at_rest {
        true => Life::Ended,
        false if is_partial && !is_being_submitted => Life::Abandoned,
        false => Life::Running,
    };
    run.remote = Some(Remote { connection: connection.clone(), customs });
    Ok(())
}

fn copy_status(record: &mut Record, custom: &Custom) {
    let (Some(status), Some(index)) = (&custom.status, record.plan.find(&custom.object.name))
    else {
        return;
    };
    record.histories[index].clone_from(&status.history);
    status.run.iter().for_each(|run| run.copy_into(record));
}

/// Writes the copy, by which later commands find the run, and which outlives its objects.
async fn save(state: &StateDir, run: &Run) -> anyhow::Result<()> {
    let record = &run.record;
    let at = record.ended.unwrap_or_default();
    let ended = || {
        RunEvent::Ended { at, kept: record.kept.clone(), leftover: record.leftover.clone() }.into()
    };
    let of_run: [Option<Event>; _] = [
        record.stop.clone().map(|reason| RunEvent::Stopped { at, reason }.into()),
        record.ended.map(|_| ended()),
        record.deleted.then_some(RunEvent::Stopped { at, reason: Stop::Deleted }.into()),
        (record.deleted && record.at_rest).then(ended),
    ];
    let of_objects =
        record.plan.objects().iter().zip(&record.histories).map(|(object, history)| {
            ObjectEvent::Copied { history: Box::new(history.clone()) }.of(&object.name)
        });
    let events = Vec::from_iter(of_run.into_iter().flatten().chain(of_objects));
    // Another command may be writing the same copy.
    for _ in 0..LOCK_TRIES {
        if let Ok((folder, _journal)) = state.create(record, &events) {
            Vault::of(&folder).clear();
            return Ok(());
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
    if run.folder.has_driver() { Ok(()) } else { state.create(record, &events).map(drop) }
}

//! Copies steps' evidence from the controller into the run's folder, where every command reads it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use testrig_controller::custom::{APPLIED, Custom};
use testrig_controller::excerpt::{self, Excerpt};
use testrig_controller::export::{Extent, Request};
use testrig_core::plan::Index;
use testrig_core::record::{Backend, StepRecord};
use testrig_kube::connection::Connection;
use testrig_step::frame::Channel;
use testrig_step::store::StepFolder;
use tokio::time::{Instant, sleep};

use super::LOCK_POLL;
use super::source::Source;
use crate::cli::Globals;
use crate::runs::Run;
use crate::state::RunFolder;
use crate::terminal::say;

/// Files in a step's folder that say how much of it has been copied.
const HAS_EVERYTHING: &str = ".everything";
const HAS_TEXT: &str = ".text";
const HAS_EXCERPT: &str = ".excerpt";
/// How long a controller that could not be reached is left alone.
const RESPITE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Wanted {
    /// Only this object's steps.
    pub only: Option<Index>,
    pub artifacts: bool,
}

impl Wanted {
    pub fn everything() -> Self {
        Self { only: None, artifacts: true }
    }
}

/// How much of what was wanted the run's folder has. The worst comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fetched {
    All,
    /// The controller no longer has the rest.
    AllThatIsLeft,
    /// The controller may have the rest, but could not be asked.
    NotYet,
}

const GONE: &str = "the rest is gone from the controller's volume, which outlives its pod only with \
    `testrig install --storage`";

/// Copies what the run's folder lacks. What cannot be had is replaced by its excerpt, and is
/// noted on the step and on the terminal.
pub async fn fetch(globals: &Globals, run: &mut Run, wanted: Wanted) -> Fetched {
    if run.record.header.backend != Backend::Controller {
        return Fetched::All;
    } else if run.id() == APPLIED {
        forget_replaced_objects(run);
    }
    let mut lacking = lacking(run, wanted);
    if lacking.is_empty() {
        return Fetched::All;
    }
    let connection = match &run.remote {
        Some(remote) => Ok(remote.connection.clone()),
        None if run.record.deleted && run.record.at_rest => {
            Err(anyhow::anyhow!("the run is deleted"))
        }
        None => super::reload(globals, run).await,
    };
    let mut mirror = connection.map(|connection| Mirror::new(globals, &connection, &run.folder));
    let (id, plan) = (run.id().to_owned(), run.record.plan.clone());
    let (mut first_loss, mut fetched) = (None, Fetched::All);
    lacking = self::lacking(run, wanted);
    for (index, position) in lacking {
        let (name, step) =
            (&plan.object(index).name, &mut run.record.histories[index].steps[position]);
        let custom = run.remote.as_ref().and_then(|remote| remote.customs.get(name));
        let copied = match &mut mirror {
            Ok(mirror) => mirror.copy(&id, name, step, custom, wanted.artifacts).await,
            Err(error) => Err(anyhow::anyhow!("{error:#}")),
        };
        let (Err(cause), Some(_)) = (copied, &step.outcome) else { continue };
        let folder = StepFolder::new(&run.folder.steps(), name, step.action, step.attempt);
        if let Some(excerpt) = excerpt_of(custom, step).filter(|_| !has(&folder, HAS_EXCERPT)) {
            let _ = excerpt.restore(&folder).and_then(|()| mark(&folder, HAS_EXCERPT));
        }
        let is_gone = cause.to_string() == GONE;
        fetched = fetched.max(if is_gone { Fetched::AllThatIsLeft } else { Fetched::NotYet });
        let loss = format!("Only the end of its logs is left, and no artifact: {cause:#}");
        first_loss.get_or_insert(format!("{} {name}: {loss}", step.action));
        step.outcome.iter_mut().for_each(|outcome| outcome.notes.push(loss.clone()));
    }
    // `logs` shows the step's own notes.
    if let Some(loss) = first_loss.as_ref().filter(|_| wanted.artifacts) {
        say(&format!("warning: evidence is missing, first of {loss}"));
    }
    fetched
}

/// The steps to copy, each as its object and its place in that object's history.
fn lacking(run: &Run, wanted: Wanted) -> Vec<(Index, usize)> {
    let (plan, steps) = (&run.record.plan, run.folder.steps());
    let mut lacking = Vec::new();
    for index in plan.indices().filter(|&index| wanted.only.is_none_or(|only| only == index)) {
        for (position, step) in run.record.histories[index].steps.iter().enumerate() {
            let folder =
                StepFolder::new(&steps, &plan.object(index).name, step.action, step.attempt);
            if !is_copied(&folder, wanted.artifacts) {
                lacking.push((index, position));
            }
        }
    }
    lacking
}

/// An object outside any run may have been deleted and applied again under its name.
fn forget_replaced_objects(run: &Run) {
    for (name, custom) in run.remote.iter().flat_map(|remote| &remote.customs) {
        let folder = run.folder.steps().join(name);
        let stamp = folder.join(format!(".{}", custom.run_of_steps()));
        if !stamp.exists() && testrig_core::names::is_dns_label(name) {
            let _ = fs::remove_dir_all(&folder);
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            let _ = made.and_then(|()| fs::write(stamp, ""));
        }
    }
}

fn has(folder: &StepFolder, marker: &str) -> bool {
    folder.path().join(marker).exists()
}

fn mark(folder: &StepFolder, marker: &str) -> std::io::Result<()> {
    fs::create_dir_all(folder.path())?;
    fs::write(folder.path().join(marker), "")
}

fn is_copied(folder: &StepFolder, with_artifacts: bool) -> bool {
    has(folder, HAS_EVERYTHING) || !with_artifacts && has(folder, HAS_TEXT)
}

fn excerpt_of<'a>(custom: Option<&'a Custom>, step: &StepRecord) -> Option<&'a Excerpt> {
    custom?.status.as_ref()?.excerpts.get(&excerpt::key(step.action, step.attempt))
}

pub struct Mirror {
    connection: Connection,
    run: RunFolder,
    /// Where a controller on this machine keeps its evidence.
    local_volume: PathBuf,
    sources: Vec<Source>,
    /// When and why the controller last could not be reached.
    failure: Option<(Instant, String)>,
}

impl Mirror {
    pub fn new(globals: &Globals, connection: &Connection, run: &RunFolder) -> Self {
        let state = globals.state_folder();
        Self {
            local_volume: state.map(|it| it.controller(connection.namespace())).unwrap_or_default(),
            connection: connection.clone(),
            run: run.clone(),
            sources: Vec::new(),
            failure: None,
        }
    }

    /// Copies all of a step that has ended, or what a running one has printed since last time.
    pub async fn copy(
        &mut self,
        run: &str,
        name: &str,
        step: &StepRecord,
        custom: Option<&Custom>,
        with_artifacts: bool,
    ) -> anyhow::Result<()> {
        let (action, attempt) = (step.action, step.attempt);
        let folder = StepFolder::new(&self.run.steps(), name, action, attempt);
        let _lock = self
            .lock()
            .await
            .with_context(|| format!("cannot write {}", self.run.path().display()))?;
        if is_copied(&folder, with_artifacts) {
            return Ok(());
        }
        let is_serving = custom.is_some_and(|it| {
            it.status.as_ref().is_some_and(|status| status.history.is_serving(&it.object, step))
        });
        let excerpt = excerpt_of(custom, step).filter(|_| !is_serving);
        let has_artifacts = excerpt.is_none_or(|excerpt| excerpt.artifacts > 0);
        let marker = if with_artifacts || !has_artifacts { HAS_EVERYTHING } else { HAS_TEXT };
        if let Some(whole) = excerpt.filter(|it| it.whole && !(with_artifacts && has_artifacts)) {
            return Ok(whole.restore(&folder).and_then(|()| mark(&folder, marker))?);
        }
        let length = |channel| folder.log(channel).metadata().map_or(0, |it| it.len());
        let extent = match step.outcome {
            None => Extent::LogsFrom(Channel::BOTH.map(length)),
            Some(_) if with_artifacts => Extent::Everything,
            Some(_) => Extent::Text,
        };
        let run = custom.map_or(run.to_owned(), Custom::run_of_steps);
        let request = Request { run, name: name.into(), action, attempt, extent };
        // The sources may be those of pods that have since been replaced.
        if !matches!(self.ask(&request, &folder).await, Ok(true)) {
            self.reconnect_and_ask(&request, &folder).await?;
        }
        if step.outcome.is_some() && !is_serving {
            mark(&folder, marker)?;
        }
        Ok(())
    }

    async fn ask(&mut self, request: &Request, folder: &StepFolder) -> anyhow::Result<bool> {
        for source in &mut self.sources {
            match source.copy(request, folder.path()).await {
                Ok(false) => {}
                // What the sources lacked a moment ago says nothing of this step.
                found => {
                    return found
                        .inspect_err(|_| (self.sources, self.failure) = Default::default());
                }
            }
        }
        Ok(false)
    }

    async fn reconnect_and_ask(
        &mut self,
        request: &Request,
        folder: &StepFolder,
    ) -> anyhow::Result<()> {
        if let Some((_, cause)) = self.failure.as_ref().filter(|it| it.0.elapsed() < RESPITE) {
            bail!("{cause}");
        }
        let asked = async {
            let unasked;
            (self.sources, unasked) = Source::all(&self.connection, &self.local_volume).await?;
            match (self.ask(request, folder).await?, unasked) {
                (true, _) => Ok(()),
                (false, Some(failure)) => Err(failure),
                _ if self.sources.is_empty() => {
                    bail!("the controller has no running pod to fetch the rest from")
                }
                _ => bail!(GONE),
            }
        };
        asked.await.inspect_err(|error| self.failure = Some((Instant::now(), format!("{error:#}"))))
    }

    /// Several commands may copy into one folder at once.
    async fn lock(&self) -> std::io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.run.path())?;
        let lock = File::create(self.run.path().join("mirror.lock"))?;
        loop {
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => sleep(LOCK_POLL).await,
                locked => return Ok(locked.map(|()| lock)?),
            }
        }
    }
}

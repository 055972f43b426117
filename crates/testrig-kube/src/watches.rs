//! Three watches, on Jobs, pods and warnings, shared by all the steps of a driver.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Event, Pod, PodStatus};
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::labels;
use crate::requests::RETRY_PAUSE;

/// A warning can arrive before the object that it is about.
const EARLY_WARNINGS: usize = 256;

/// What is known of one step's Job. It keeps the last word on objects that are gone.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub run: String,
    pub job: Option<JobView>,
    pub pod: Option<PodView>,
    /// The latest warning on the Job, and on its pod.
    pub job_warning: Option<Warning>,
    pub pod_warning: Option<Warning>,
}

#[derive(Clone, Debug, Default)]
pub struct JobView {
    pub uid: String,
    pub gone: bool,
    /// It will make no further pod, for this reason.
    pub finished: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    /// Deletion has been asked for; true also once it is `gone`.
    pub deleted: bool,
    pub gone: bool,
    pub scheduled: bool,
    pub status: PodStatus,
}

#[derive(Clone, Debug)]
pub struct Warning {
    pub reason: String,
    pub message: String,
}

impl PodView {
    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let PodStatus { init_container_statuses, container_statuses, .. } = &self.status;
        init_container_statuses.iter().chain(container_statuses).flatten()
    }

    pub fn state_of(&self, container: &str) -> Option<&ContainerState> {
        self.containers().find(|status| status.name == container)?.state.as_ref()
    }

    /// Whether nothing in it runs or will run.
    pub fn is_over(&self) -> bool {
        self.gone || matches!(self.status.phase.as_deref(), Some("Failed" | "Succeeded"))
    }

    pub fn has_ended(&self, container: &str) -> bool {
        self.is_over() || self.state_of(container).is_some_and(|it| it.terminated.is_some())
    }
}

impl View {
    fn exists(&self) -> bool {
        self.job.as_ref().is_some_and(|job| !job.gone)
            || self.pod.as_ref().is_some_and(|pod| !pod.gone)
    }
}

#[derive(Default)]
struct Board {
    /// By the name of the Job.
    views: HashMap<String, watch::Sender<View>>,
    /// The Job's name, by the uid of the Job or of its pod.
    steps: HashMap<String, String>,
    early: VecDeque<(String, Warning)>,
}

/// The watches end when the last clone is dropped.
#[derive(Clone)]
pub struct Watches {
    board: Arc<Mutex<Board>>,
    /// How many of the watches on Jobs and pods have had their first list.
    listed: watch::Sender<usize>,
    _tasks: Arc<JoinSet<()>>,
}

impl Watches {
    /// Watches the steps that the label `selector` matches.
    pub fn start(connection: &Connection, selector: &str) -> Self {
        let board = Arc::new(Mutex::new(Board::default()));
        let listed = watch::Sender::new(0);
        let ours = watcher::Config::default().labels(selector);
        let warnings = watcher::Config::default().fields("type=Warning");
        let mut tasks = JoinSet::new();
        tasks.spawn(keep::<Job>(connection.api(), ours.clone(), board.clone(), listed.clone()));
        tasks.spawn(keep::<Pod>(connection.api(), ours, board.clone(), listed.clone()));
        tasks.spawn(keep::<Event>(
            connection.api(),
            warnings,
            board.clone(),
            watch::Sender::new(0),
        ));
        Self { board, listed, _tasks: Arc::new(tasks) }
    }

    /// Completes once a view that shows nothing means that there is nothing.
    pub async fn listed(&self) {
        let _ = self.listed.subscribe().wait_for(|&listed| listed == 2).await;
    }

    pub fn subscribe(&self, job: &str) -> watch::Receiver<View> {
        let mut board = lock(&self.board);
        board.forget_what_is_gone();
        board.views.entry(job.to_owned()).or_default().subscribe()
    }

    /// The steps of `run` that still have a Job or a pod.
    pub fn existing(&self, run: &str) -> Vec<(String, watch::Receiver<View>)> {
        let board = lock(&self.board);
        let matches = |view: &View| view.run == run && view.exists();
        let views = board.views.iter().filter(|(_, view)| matches(&view.borrow()));
        views.map(|(job, view)| (job.clone(), view.subscribe())).collect()
    }
}

/// Completes when the step has neither Job nor pod.
pub async fn until_gone(mut view: watch::Receiver<View>) {
    let _ = view.wait_for(|view| !view.exists()).await;
}

fn lock(board: &Mutex<Board>) -> MutexGuard<'_, Board> {
    board.lock().unwrap_or_else(PoisonError::into_inner)
}

trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    fn show(self, board: &mut Board, gone: bool);

    /// A fresh list, as after an expired watch, shows deletions only by absence.
    fn mark_absent(_view: &mut View, _present: &HashSet<String>) {}
}

async fn keep<K: Watched>(
    api: Api<K>,
    config: watcher::Config,
    board: Arc<Mutex<Board>>,
    listed: watch::Sender<usize>,
) {
    let mut events = watcher(api, config).boxed();
    let mut present = HashSet::new();
    let mut listed = Some(listed);
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => present.clear(),
            Ok(watcher::Event::InitApply(object)) => {
                present.extend(object.uid());
                object.show(&mut lock(&board), false);
            }
            Ok(watcher::Event::InitDone) => {
                for view in lock(&board).views.values() {
                    view.send_modify(|view| K::mark_absent(view, &present));
                }
                listed.take().inspect(|listed| listed.send_modify(|count| *count += 1));
            }
            Ok(watcher::Event::Apply(object)) => object.show(&mut lock(&board), false),
            Ok(watcher::Event::Delete(object)) => object.show(&mut lock(&board), true),
            // The watcher resumes or lists again by itself; steps have their own limits.
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

impl Board {
    fn change(&mut self, object: &impl ResourceExt, change: impl FnOnce(&mut View)) {
        let (Some(job), Some(uid)) = (object.labels().get(labels::STEP), object.uid()) else {
            return;
        };
        self.views.entry(job.clone()).or_default().send_modify(|view| {
            view.run = object.labels().get(labels::RUN).cloned().unwrap_or_default();
            change(view);
        });
        if self.steps.insert(uid.clone(), job.clone()).is_none() {
            let early = self.early.iter().rfind(|(about, _)| *about == uid);
            if let Some((_, warning)) = early.cloned() {
                self.warn(uid, warning);
            }
        }
    }

    fn warn(&mut self, uid: String, warning: Warning) {
        let Some(view) = self.steps.get(&uid).and_then(|job| self.views.get(job)) else {
            if self.early.len() == EARLY_WARNINGS {
                self.early.pop_front();
            }
            return self.early.push_back((uid, warning));
        };
        view.send_modify(|view| match &view.pod {
            Some(pod) if pod.uid == uid => view.pod_warning = Some(warning),
            _ => view.job_warning = Some(warning),
        });
    }

    fn forget_what_is_gone(&mut self) {
        self.views.retain(|_, view| view.receiver_count() > 0 || view.borrow().exists());
        self.steps.retain(|_, job| self.views.contains_key(job));
    }
}

impl Watched for Job {
    fn show(self, board: &mut Board, gone: bool) {
        let conditions = self.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let finished = conditions
            .filter(|it| {
                it.status == "True" && ["Complete", "Failed", "FailureTarget"].contains(&&*it.type_)
            })
            .map(|it| it.reason.clone().unwrap_or_default())
            .next();
        let job = JobView { uid: self.uid().unwrap_or_default(), gone, finished };
        board.change(&self, |view| view.job = Some(job));
    }

    fn mark_absent(view: &mut View, present: &HashSet<String>) {
        view.job.iter_mut().for_each(|job| job.gone |= !present.contains(&job.uid));
    }
}

impl Watched for Pod {
    fn show(mut self, board: &mut Board, gone: bool) {
        let pod = PodView {
            name: self.name_any(),
            uid: self.uid().unwrap_or_default(),
            deleted: gone || self.metadata.deletion_timestamp.is_some(),
            gone,
            scheduled: self.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
            status: self.status.take().unwrap_or_default(),
        };
        // A step is its first pod. Should the Job ever make a second, that is not the step.
        board.change(&self, |view| {
            if view.pod.as_ref().is_none_or(|first| first.uid == pod.uid) {
                view.pod = Some(pod);
            }
        });
    }

    fn mark_absent(view: &mut View, present: &HashSet<String>) {
        if let Some(pod) = view.pod.as_mut().filter(|pod| !present.contains(&pod.uid)) {
            (pod.deleted, pod.gone) = (true, true);
        }
    }
}

impl Watched for Event {
    fn show(self, board: &mut Board, gone: bool) {
        if let (false, Some(uid), Some(reason)) = (gone, self.involved_object.uid, self.reason) {
            board.warn(uid, Warning { reason, message: self.message.unwrap_or_default() });
        }
    }
}

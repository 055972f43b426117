//! Three watches, on Jobs, pods and warnings, shared by all the steps of a driver.

mod shortage;
mod view;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::connection::Connection;
use crate::labels;
use crate::requests::{RETRY_PAUSE, explain};
pub use view::{JobView, PodView, View, Warning, WatchFailure};

/// A warning can arrive before the object that it is about.
const EARLY_WARNINGS: usize = 256;
/// The pod of a Job can appear after that is deleted.
const RETIRED_JOBS: usize = 256;
/// How long a watch may fail before the user is told.
const TOLERATED_FAILURE: Duration = Duration::from_secs(30);
/// A watch that works again may have nothing to tell, while one that fails does so sooner than this.
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Board {
    /// By the name of the Job.
    views: HashMap<String, watch::Sender<View>>,
    /// The Job's name, by the uid of the Job or of its pod.
    steps: HashMap<String, String>,
    early: VecDeque<(String, Warning)>,
    /// The uids of Jobs that have given up their names. Their views go by those.
    retired: VecDeque<String>,
    /// When anything in the namespace last lacked room.
    shortage: watch::Sender<Option<Instant>>,
    /// By the plural of what is watched.
    failures: BTreeMap<String, WatchFailure>,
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

    /// All that is and will be known of a Job, which need not exist yet.
    pub fn subscribe(&self, job: &str) -> watch::Receiver<View> {
        let mut board = lock(&self.board);
        board.forget_what_is_gone();
        board.view(job).subscribe()
    }

    /// Forgets a Job that is gone, since another is about to get its name.
    pub fn start_over(&self, job: &str) {
        let mut board = lock(&self.board);
        board.steps.retain(|_, step| step != job);
        board.view(job).send_modify(|view| (view.job, view.job_warning) = (None, None));
    }

    /// Frees the name of a deleted Job at once. Until its pod is gone, it goes by its `uid`.
    pub fn retire(&self, job: &str, uid: &str) {
        let mut board = lock(&self.board);
        if board.retired.len() == RETIRED_JOBS {
            board.retired.pop_front();
        }
        board.retired.push_back(uid.into());
        let fresh = View { watch_failure: board.failure(), ..View::default() };
        let last = board.view(job).send_replace(fresh);
        board.view(uid).send_replace(last);
        board.steps.values_mut().filter(|step| *step == job).for_each(|step| *step = uid.into());
    }

    /// Why a watch shows nothing new, if one is failing.
    pub fn failure(&self) -> Option<String> {
        lock(&self.board).failure().map(|failure| failure.message)
    }

    /// Whether the step still has its Job or its pod.
    pub fn has(&self, job: &str) -> bool {
        lock(&self.board).views.get(job).is_some_and(|view| view.borrow().exists())
    }

    /// The name of the step's pod, if it still has one.
    pub fn pod_of(&self, job: &str) -> Option<String> {
        let board = lock(&self.board);
        let view = board.views.get(job)?.borrow();
        view.pod.as_ref().filter(|pod| !pod.gone).map(|pod| pod.name.clone())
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

    /// Whether it says that something lacks room.
    fn is_shortage(&self) -> bool {
        false
    }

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
    let (kind, mut failing_since) = (K::plural(&()), None);
    loop {
        let next = match failing_since {
            Some(_) => timeout(RECOVERY, events.next()).await,
            None => Ok(events.next().await),
        };
        // Every try at a list begins with `Init`, also one that is going to fail.
        let works = !matches!(next, Ok(Some(Err(_) | Ok(watcher::Event::Init))));
        if works && failing_since.take().is_some() {
            lock(&board).set_failure(&kind, None);
        }
        let Ok(event) = next else { continue };
        let Some(event) = event else { return };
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
            Ok(watcher::Event::Apply(object)) => {
                let mut board = lock(&board);
                if object.is_shortage() {
                    board.shortage.send_replace(Some(Instant::now()));
                }
                object.show(&mut board, false);
            }
            Ok(watcher::Event::Delete(object)) => object.show(&mut lock(&board), true),
            // The watcher resumes or lists again by itself; steps have their own limits.
            Err(error) => {
                let since = *failing_since.get_or_insert_with(Instant::now);
                let message = format!("cannot watch {kind}: {}", cause_of(&error));
                let is_lasting = since.elapsed() > TOLERATED_FAILURE;
                lock(&board).set_failure(&kind, Some(WatchFailure { message, is_lasting }));
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

fn cause_of(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => explain(cause),
        WatchError(status) => status.message.clone(),
        other => other.to_string(),
    }
}

impl Board {
    fn view(&mut self, job: &str) -> &watch::Sender<View> {
        let watch_failure = self.failure();
        let fresh = || watch::Sender::new(View { watch_failure, ..View::default() });
        self.views.entry(job.to_owned()).or_insert_with(fresh)
    }

    /// That of pods comes before that of Jobs, and that of events last.
    fn failure(&self) -> Option<WatchFailure> {
        self.failures.values().next_back().cloned()
    }

    fn set_failure(&mut self, kind: &str, failure: Option<WatchFailure>) {
        let before = match &failure {
            Some(failure) => self.failures.insert(kind.to_owned(), failure.clone()),
            None => self.failures.remove(kind),
        };
        if before == failure {
            return;
        }
        if let Some(failure) = failure.filter(|it| it.is_lasting)
            && !before.is_some_and(|it| it.is_lasting)
        {
            tracing::warn!("{}", failure.message);
        }
        for view in self.views.values() {
            view.send_modify(|view| view.watch_failure = self.failure());
        }
    }

    fn change(&mut self, object: &impl ResourceExt, change: impl FnOnce(&mut View)) {
        let (Some(job), Some(uid)) = (object.labels().get(labels::STEP), object.uid()) else {
            return;
        };
        let is_of = |job: &&String| {
            **job == uid || object.owner_references().iter().any(|it| it.uid == **job)
        };
        let retired = self.retired.iter().find(is_of).cloned();
        let job = retired.as_ref().unwrap_or(job);
        self.view(job).send_modify(|view| {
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
            Some(pod) if pod.uid != uid => view.job_warning = Some(warning),
            None => view.job_warning = Some(warning),
            // Stopping the pod brings warnings of its own, which must not hide the cause.
            Some(_) if view.eviction().is_some() => {}
            Some(_) => view.pod_warning = Some(warning),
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
        let suspended = self.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true));
        let job = JobView { uid: self.uid().unwrap_or_default(), gone, suspended, finished };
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
            node: self.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            first_container: (self.spec.iter().find_map(|spec| spec.containers.first()))
                .map(|container| container.name.clone())
                .unwrap_or_default(),
            is_sent: (self.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()))
                .any(|volume| volume.name == testrig_core::delivery::PROGRAMS_VOLUME),
            status: self.status.take().unwrap_or_default(),
        };
        // A step is its first pod. Should the Job ever make a second, that is not the step.
        board.change(&self, |view| {
            if view.pod.as_ref().is_none_or(|first| first.uid == pod.uid) {
                view.pull_failures.extend(pod.containers().filter_map(pull_failure));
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

fn pull_failure(status: &ContainerStatus) -> Option<(String, String)> {
    let waiting = status.state.as_ref()?.waiting.as_ref()?;
    let message = waiting.message.as_ref().filter(|message| {
        // From Kubernetes 1.32 a back-off quotes the failure.
        waiting.reason.as_deref() == Some("ErrImagePull") || message.contains("ErrImagePull")
    })?;
    Some((status.name.clone(), message.clone()))
}

impl Watched for Event {
    fn is_shortage(&self) -> bool {
        self.reason.as_deref() == Some("FailedScheduling")
            || self.message.as_deref().is_some_and(crate::signs::is_quota)
    }

    fn show(self, board: &mut Board, gone: bool) {
        if let (false, Some(uid), Some(reason)) = (gone, self.involved_object.uid, self.reason) {
            let count = self.series.and_then(|series| series.count).or(self.count).unwrap_or(1);
            board.warn(uid, Warning { reason, message: self.message.unwrap_or_default(), count });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn board_with_pod() -> Board {
        let pod = json!({"metadata": {"name": "pod", "uid": "1", "labels": {labels::STEP: "job"}}});
        let mut board = Board::default();
        serde_json::from_value::<Pod>(pod).unwrap().show(&mut board, false);
        board
    }

    #[test]
    fn a_pod_that_a_fresh_list_lacks_is_gone() {
        let mut view = board_with_pod().views["job"].borrow().clone();
        Pod::mark_absent(&mut view, &["1".into()].into());
        assert!(view.exists() && !view.is_taken_away());
        Pod::mark_absent(&mut view, &["2".into()].into());
        assert!(!view.exists() && view.is_taken_away());
    }

    #[test]
    fn later_warnings_do_not_hide_an_eviction() {
        let mut board = board_with_pod();
        for reason in ["FailedMount", "Evicted", "ExceededGracePeriod"] {
            board.warn(
                "1".into(),
                Warning { reason: reason.into(), message: String::new(), count: 1 },
            );
        }
        assert!(board.views["job"].borrow().eviction().is_some());
    }
}

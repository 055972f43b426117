//! The leader's part in one step: handing it over, and hearing of it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::batch::v1::Job;
use testrig_builtins::agents;
use testrig_core::outcome::Verdict;
use testrig_core::plan::Index;
use testrig_core::record::{Event, Stop};
use testrig_core::state::Phase;
use testrig_kube::Removal;
use testrig_kube::requests::patiently;
use testrig_step::clock::now;
use testrig_step::evidence::{Host, Notice};
use testrig_step::freight::Supplies;
use testrig_step::memory::Memory;
use testrig_step::perform::{Assignment, Earlier, Performed, perform};
use testrig_step::step::Mode;
use testrig_step::store::StepFolder;
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use super::World;
use super::group::Group;
use super::member::{Member, Uid};
use crate::excerpt::{self, Excerpt};
use crate::export;
use crate::guard::Guarded;
use crate::status::{SHORT_TEXT, bounded_outputs, clip};
use crate::vault::Vault;

/// A file that marks a run's folder of evidence as the controller's to remove.
pub const OURS: &str = ".testrig";

/// What the background tells a group.
pub enum News {
    Launched(Uid, String),
    Starting(Uid, String),
    Stalled(Uid, String),
    Running(Uid),
    Progress(Uid, String),
    Remembered(Uid, Arc<Memory>),
    StoreFailed(String),
    Ended(Uid, Box<Ended>),
    ChoresDone(Uid),
    Closed(anyhow::Result<Vec<String>>),
}

pub struct Ended {
    executor: Guarded,
    /// Absent after a fault of testrig's own.
    performed: Option<Performed>,
    excerpt: Excerpt,
}

impl Group {
    /// Starts the step that a member's status shows as running, or adopts it from another leader.
    pub fn attend(&mut self, uid: &str, world: &mut World) {
        let member = &self.members[uid];
        let Some((action, attempt)) = member.history.state.running() else { return };
        let (mut assignment, is_adopted) = (self.assignment(member, world), member.is_adopted);
        let mut executor = match &self.run {
            Some(run) => run.executor.clone(),
            None => world.executor(&assignment.run, self.header.settings.clone(), Removal::AtOnce),
        };
        if self.run.is_some() {
            let first = self.order.first().and_then(|uid| self.members.get(uid));
            let image = first.and_then(|first| first.custom.asks_for_image.as_deref());
            executor.executor = executor.executor.with_image(image);
        }
        // Its Job may outlast its finalizer, if it gets one at all.
        if member.is_test_of_a_run() {
            executor.executor = executor.executor.on_behalf_of(member.custom.as_owner());
        }
        let host = Arc::new(StepHost {
            run: self.header.id.clone(),
            uid: uid.into(),
            is_test: assignment.object.is_test(),
            vault: Vault::of(&world.connection, &member.custom),
            remembered: Mutex::new(member.has_vault.then(|| member.memory.clone())),
            news: world.news.clone(),
        });
        let (secrets, cancel) = (self.secrets.clone(), member.cancel.clone());
        let steps = assignment.steps_folder.clone();
        let folder = StepFolder::new(&steps, &assignment.object.name, action, attempt);
        let writing = member.evidence_writers.subscribe();
        world.spawn(&self.header.id, async move {
            let uid = host.uid.clone();
            if is_adopted && assignment.mode == Mode::Start {
                assignment.mode = adoption(&executor, assignment.label(), &host).await;
            }
            // Where this fails, the step reports that its evidence cannot be stored.
            let _ = std::fs::create_dir_all(&steps).and(std::fs::write(steps.join(OURS), ""));
            let step = AssertUnwindSafe(perform(assignment, &executor, host, &secrets, &cancel));
            let performed = step.catch_unwind().await.ok();
            let excerpt = tokio::task::spawn_blocking(move || {
                let _ = export::seal(&folder);
                Excerpt::of(&folder)
            });
            let excerpt = excerpt.await.unwrap_or_default();
            drop(writing);
            News::Ended(uid, Box::new(Ended { executor, performed, excerpt }))
        });
        let keeps_jobs = self.keeps_jobs_of(member);
        if let Some(member) = self.members.get_mut(uid) {
            member.is_attended = true;
            member.has_jobs |= keeps_jobs;
        }
    }

    fn assignment(&self, member: &Member, world: &World) -> Assignment {
        let (object, history) = (self.plan.object(member.index).clone(), &member.history);
        let remembered = |&index: &Index| {
            (self.plan.object(index).name.clone(), self.members[&self.order[index]].memory.clone())
        };
        let inherited = || {
            let packed = member.custom.membership.as_ref()?.inherited.as_ref()?;
            Some(Earlier { cases: excerpt::unpack(packed).ok()?, complete_report: true })
        };
        let steps_folder = world.steps_folder(&member.custom);
        let last_of = |index: Index| {
            let source = &self.members[&self.order[index]];
            (world.steps_folder(&source.custom), source.history.state.attempts)
        };
        let mut supplies = Supplies::of(&self.plan, member.index, Default::default(), last_of);
        // Outside a run, an object that wants the artifacts may be applied at any time.
        supplies.is_source |= self.run.is_none();
        Assignment {
            supplies,
            run: member.custom.run_of_steps(),
            state: history.state,
            mode: match history.steps.last().and_then(|step| step.handle.clone()) {
                None => Mode::Start,
                handle => Mode::Resume { handle },
            },
            memory: member.memory.clone(),
            dependencies: self
                .plan
                .links(member.index)
                .dependencies
                .iter()
                .map(remembered)
                .collect(),
            sensitive_outputs: agents::sensitive_outputs(&object),
            failed_before: history.failed_before(),
            earlier: Earlier::of(history, &steps_folder, &object.name)
                .or_else(inherited)
                .unwrap_or_default(),
            steps_folder,
            object,
        }
    }

    pub fn hear(&mut self, news: News, world: &World) {
        match news {
            News::Launched(uid, handle) => {
                let launched = Event::Launched { at: now(), name: String::new(), handle };
                // A Job that vanishes unrecorded is started again, which only a test can bear.
                match self.members.get(&uid).is_some_and(|it| it.custom.object.is_test()) {
                    true => self.reword(&uid, |member| member.history.apply(&launched, 0)),
                    false => self.record(&uid, &launched),
                }
            }
            News::Starting(uid, stage) => self.reword(&uid, |member| member.stall = stage),
            News::Stalled(uid, reason) => {
                self.reword(&uid, |member| (member.stall, member.is_eventful) = (reason, true));
            }
            News::Running(uid) => self.reword(&uid, |member| {
                (member.stall, member.running_since) = (String::new(), Some(Instant::now()));
            }),
            News::Progress(uid, line) => {
                self.reword(&uid, |member| (member.progress, member.is_eventful) = (line, true));
            }
            News::Remembered(uid, memory) => {
                self.reword(&uid, |member| (member.memory, member.has_vault) = (memory, true));
            }
            News::StoreFailed(cause) => {
                tracing::error!("{cause}");
                self.stop(Stop::Broken(cause));
            }
            News::Ended(uid, ended) => self.conclude(&uid, *ended, world),
            News::ChoresDone(uid) => self.finish_chores(uid),
            News::Closed(closed) => self.finish_closing(closed),
        }
    }

    fn reword(&mut self, uid: &str, change: impl FnOnce(&mut Member)) {
        if let Some(member) = self.members.get_mut(uid) {
            change(member);
        }
        self.has_stale_messages = true;
    }

    fn conclude(
        &mut self,
        uid: &str,
        Ended { executor, performed, excerpt }: Ended,
        world: &World,
    ) {
        let Some(member) = self.members.get_mut(uid) else { return };
        let Some((action, attempt)) = member.history.state.running() else { return };
        let outcome = match performed {
            Some(Performed { step, outcome, memory }) => {
                let sensitive = agents::sensitive_outputs(&member.custom.object);
                member.outputs = bounded_outputs(memory.public_outputs(&self.secrets, &sensitive));
                member.memory = Arc::new(memory);
                member.ended = Some(Box::new((executor, step, outcome.verdict.status)));
                outcome
            }
            None => {
                member.has_jobs = true;
                Verdict::other("testrig itself failed; see the controller's log").into()
            }
        };
        (member.is_attended, member.is_eventful, member.stall, member.progress) =
            Default::default();
        member.running_since = None;
        member.unwritten_excerpt = Some((action, attempt, excerpt));
        world.monitor.count_step(action, outcome.verdict.status);
        self.record(uid, &Event::Finished { at: now(), name: String::new(), outcome });
    }

    /// Whether a later leader would have any use for a member's memory.
    pub fn needs_memory_of(&self, member: &Member) -> bool {
        let state = member.history.state;
        match &self.run {
            Some(run) if run.status.released => false,
            _ if !member.custom.object.is_test() => state.exists(),
            _ if state.phase != Phase::Finished => true,
            Some(_) if self.engine.running() == 0 => false,
            _ => member.memory.outputs != member.outputs,
        }
    }
}

/// An earlier leader may have died between making a step's Job and recording that it had.
async fn adoption(executor: &Guarded, job: String, host: &StepHost) -> Mode {
    let jobs = executor.connection.api::<Job>();
    if let Ok(None) = patiently(|| jobs.get_metadata_opt(&job)).await {
        return Mode::Start;
    }
    host.notice(Notice::Launched(&job));
    Mode::Resume { handle: Some(job) }
}

struct StepHost {
    run: String,
    uid: Uid,
    is_test: bool,
    vault: Vault,
    remembered: Mutex<Option<Arc<Memory>>>,
    news: mpsc::UnboundedSender<(String, News)>,
}

impl StepHost {
    fn tell(&self, news: News) {
        let _ = self.news.send((self.run.clone(), news));
    }
}

impl Host for StepHost {
    fn remember<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let mut remembered = self.remembered.lock().await;
            let is_needless = self.is_test
                && remembered.is_none()
                && memory.sensitive.is_empty()
                && memory.outputs.is_empty();
            if !is_needless && remembered.as_deref() != Some(memory) {
                self.vault.save(memory).await?;
                let memory = remembered.insert(Arc::new(memory.clone()));
                self.tell(News::Remembered(self.uid.clone(), memory.clone()));
            }
            Ok(())
        })
    }

    fn notice(&self, notice: Notice) {
        let uid = self.uid.clone();
        self.tell(match notice {
            Notice::Launched(handle) => News::Launched(uid, handle.into()),
            Notice::Waiting(reason) => News::Stalled(uid, clip(reason, SHORT_TEXT)),
            Notice::Starting(stage) => News::Starting(uid, stage.into()),
            Notice::Running => News::Running(uid),
            Notice::Progress(line) => News::Progress(uid, clip(line, SHORT_TEXT)),
            Notice::StoreFailed(cause) => News::StoreFailed(cause.into()),
            Notice::Printed(..) => return,
        });
    }
}

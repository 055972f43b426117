//! All that the leader knows of one object.

use std::sync::Arc;

use kube::runtime::events::Event as Announcement;
use testrig_core::outcome::{Action, Status};
use testrig_core::plan::{Flaw, Index};
use testrig_core::record::History;
use testrig_core::state::Phase;
use testrig_core::template::Outputs;
use testrig_step::executor::Cancel;
use testrig_step::mask::MASK;
use testrig_step::memory::Memory;
use testrig_step::step::Step;
use testrig_step::store::StepFolder;
use tokio::sync::watch;
use tokio::time::Instant;

use super::World;
use crate::custom::Custom;
use crate::excerpt::{self, Excerpt};
use crate::guard::Guarded;
use crate::status::ObjectStatus;

pub type Uid = String;

pub struct Member {
    /// As last seen, without its status: after the first sight, this process is the authority.
    pub custom: Custom,
    /// Its place in the group's plan.
    pub index: Index,
    pub flaw: Option<Flaw>,
    pub history: History,
    pub memory: Arc<Memory>,
    /// The outputs as its status may show them.
    pub outputs: Outputs,
    /// Its status as last written, without the excerpts.
    pub written: Option<ObjectStatus>,
    /// When that was, or else when it was first seen.
    pub written_at: Instant,
    pub unwritten_excerpt: Option<(Action, u32, Excerpt)>,
    pub announcements: Vec<Announcement>,
    pub has_finalizer: bool,
    /// Whether its memory may be in a Secret.
    pub has_vault: bool,
    /// Whether Jobs of its ended steps may remain.
    pub has_jobs: bool,
    /// Of the step that its history shows as running.
    pub cancel: Cancel,
    /// Whether an earlier leader decided on that step.
    pub is_adopted: bool,
    /// Whether this process has taken up that step.
    pub is_attended: bool,
    /// Why that step's process has yet to start.
    pub stall: String,
    /// When this process saw it start.
    pub running_since: Option<Instant>,
    pub progress: String,
    /// Whether that step has met an obstacle or told of its progress.
    pub is_eventful: bool,
    /// A step that has ended, to be released once its outcome is written.
    pub ended: Option<Box<(Guarded, Step, Status)>>,
    pub is_at_chores: bool,
    /// Each step holds a receiver, for as long as it may write to its folder of evidence.
    pub evidence_writers: watch::Sender<()>,
}

impl Member {
    pub fn new(mut custom: Custom, memory: Option<Memory>, world: &World) -> Self {
        let mut written = custom.status.take();
        let excerpts = written.as_mut().map(|status| std::mem::take(&mut status.excerpts));
        let ObjectStatus { history, outputs, .. } = written.clone().unwrap_or_default();
        // A retry must know the cases before it, even if the volume is new.
        for step in history.steps.iter().filter(|_| history.state.phase != Phase::Finished) {
            let steps = world.steps_folder(&custom);
            let folder = StepFolder::new(&steps, &custom.object.name, step.action, step.attempt);
            let key = excerpt::key(step.action, step.attempt);
            if let Some(excerpt) = excerpts.as_ref().and_then(|all| all.get(&key))
                && !folder.cases_file().exists()
            {
                let _ = excerpt.restore_cases(&folder);
            }
        }
        let mut jobs = history.steps.iter().filter_map(|step| step.handle.as_deref());
        let has_jobs = custom.has_finalizer() || jobs.any(|job| world.watches.has(job));
        let has_vault = memory.is_some();
        let memory = memory.unwrap_or_else(|| {
            let shown = outputs.clone().into_iter().filter(|(_, value)| value != MASK);
            Memory { outputs: shown.collect(), ..Memory::default() }
        });
        Self {
            index: 0,
            flaw: None,
            history,
            memory: Arc::new(memory),
            outputs,
            written,
            written_at: Instant::now(),
            unwritten_excerpt: None,
            announcements: Vec::new(),
            has_finalizer: custom.has_finalizer(),
            has_vault,
            has_jobs,
            cancel: Cancel::default(),
            is_adopted: true,
            is_attended: false,
            stall: String::new(),
            running_since: None,
            progress: String::new(),
            is_eventful: false,
            ended: None,
            is_at_chores: false,
            evidence_writers: watch::Sender::default(),
            custom,
        }
    }

    /// Returns whether a user has changed anything, as opposed to the echo of a write.
    pub fn refresh(&mut self, seen: Custom) -> bool {
        let wishes = |it: &Custom| {
            let requests = (it.asks_to_stop, it.asks_to_delete.clone(), it.is_abandoned);
            (it.meta.generation, it.is_deleted(), requests)
        };
        let is_changed = wishes(&self.custom) != wishes(&seen);
        // An object cannot leave its run or change its name by an edit of the annotation.
        let (membership, name) = (self.custom.membership.take(), self.custom.object.name.clone());
        self.custom = Custom { status: None, membership, ..seen };
        self.custom.object.name = name;
        is_changed
    }

    pub fn is_test_of_a_run(&self) -> bool {
        self.custom.membership.is_some() && self.custom.object.is_test()
    }

    pub fn is_running(&self) -> bool {
        self.history.state.running().is_some()
    }
}

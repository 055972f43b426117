//! What the leader knows of one object, beside what its run's machine does.

use std::sync::Arc;

use kube::runtime::events::Event as Announcement;
use testrig_core::machine::Remembered;
use testrig_core::outcome::Action;
use testrig_core::plan::Flaw;
use testrig_core::record::History;
use testrig_core::state::Phase;
use testrig_core::template::Outputs;
use testrig_step::mask::MASK;
use testrig_step::memory::Memory;
use testrig_step::store::StepFolder;
use tokio::time::Instant;

use super::World;
use super::update::Basis;
use crate::custom::Custom;
use crate::excerpt;
use crate::status::ObjectStatus;
use crate::vault::Version;

pub struct Member {
    /// As last seen, without its status.
    pub custom: Custom,
    /// What earlier leaders have left, until the machine is given it.
    pub past: Option<Box<(History, Remembered)>>,
    pub flaw: Option<Flaw>,
    pub memory: Arc<Memory>,
    pub memory_version: Version,
    /// The outputs as its status may show them.
    pub outputs: Outputs,
    pub basis: Basis,
    /// Its status as last written, without the excerpts.
    pub written: Option<ObjectStatus>,
    /// When that was, or else when it was first seen.
    pub written_at: Instant,
    /// The steps whose excerpts its status lacks.
    pub unwritten_excerpts: Vec<(Action, u32)>,
    /// They are sent once its status is written.
    pub announcements: Vec<Announcement>,
    /// Whether Jobs of its ended steps may remain.
    pub has_jobs: bool,
    pub step: Glimpse,
}

/// What a running step has told of itself.
#[derive(Default)]
pub struct Glimpse {
    /// Why its process has yet to start.
    pub stall: String,
    pub running_since: Option<Instant>,
    pub progress: String,
    /// It has met an obstacle or told of its progress.
    pub is_eventful: bool,
}

impl Member {
    pub fn new(mut custom: Custom, recalled: Option<(Memory, Version)>, world: &World) -> Self {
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
        let remembered = match &recalled {
            None => Remembered::Nothing,
            Some((memory, _)) if memory.outputs == outputs => Remembered::Something,
            Some(_) => Remembered::Outputs,
        };
        let (memory, memory_version) = recalled.unwrap_or_else(|| {
            let shown = outputs.clone().into_iter().filter(|(_, value)| value != MASK);
            (Memory { outputs: shown.collect(), ..Memory::default() }, Version::default())
        });
        Self {
            past: Some(Box::new((history, remembered))),
            flaw: None,
            memory: Arc::new(memory),
            memory_version,
            outputs,
            basis: Basis::of(&custom.meta, written.is_none()),
            written,
            written_at: Instant::now(),
            unwritten_excerpts: Vec::new(),
            announcements: Vec::new(),
            has_jobs,
            step: Glimpse::default(),
            custom,
        }
    }

    /// Returns whether a user has changed anything, as opposed to the echo of a write.
    pub fn refresh(&mut self, seen: Custom) -> bool {
        let wishes = |it: &Custom| {
            let requests =
                (it.asks_to_stop, it.asks_to_delete.clone(), it.asks_to_expire, it.is_abandoned);
            (it.meta.generation, it.is_deleted(), requests)
        };
        let is_changed = wishes(&self.custom) != wishes(&seen);
        // An object cannot leave its run or change its name by an edit of the annotation.
        let (membership, name) = (self.custom.membership.take(), self.custom.object.name.clone());
        self.custom = Custom { membership, ..seen };
        self.custom.object.name = name;
        is_changed
    }

    pub fn is_test_of_a_run(&self) -> bool {
        self.custom.membership.is_some() && self.custom.object.is_test()
    }
}

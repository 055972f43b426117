//! What goes into a [`super::RunMachine`], and what comes out.

use std::sync::Arc;

use crate::outcome::Millis;
use crate::plan::Plan;
use crate::record::{Event, History, ObjectEvent, Outcome, RunEvent, Stop};

/// Names an object for as long as the machine lives, however its plan changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub usize);

/// How long a machine has work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Until its run has ended.
    UntilEnded,
    /// Its run ends, but is looked after until the last of its objects has gone.
    WhileStored,
    /// Its objects belong to no run, so they come and go, and nothing stops or ends.
    Endless,
}

/// Something that has happened. Any input may come at any time.
#[derive(Debug)]
pub enum Input {
    /// These are now the run's objects, with a seat for each, in order.
    Replan(Arc<Plan>, Vec<Seat>),
    /// The run is cut short. The first reason stands; [`Stop::Deleted`] also counts after the end.
    Stop(Stop),
    /// The run's driver is gone: stop and collect its steps, and then delete the run.
    TakeOverToDelete {
        /// Give up on what cannot be destroyed.
        abandon: bool,
    },
    /// The run has no driver: destroy what has expired and, if its driver died, what that owed and
    /// would not have kept.
    TakeOverToReap,
    /// Destroy what has expired, of a run that this driver looks after.
    Reap,
    /// Save these objects though their histories are unchanged, and all that the store refused.
    Resave(Vec<Key>),
    /// Answers [`Effect::Save`].
    Saved(Saved),
    /// The vault may now have a memory of the object.
    Remembered(Key),
    /// The step's executor can find it again by this handle.
    Launched(Key, String),
    /// The step is prepared, and waits for [`Effect::Go`].
    Ready(Key),
    /// Answers [`Effect::Renew`].
    Renewed(Key),
    /// Answers [`Effect::Recall`].
    Recalled(Key),
    /// Answers [`Effect::Prepare`]. With `true`, only the vault has all of the step's outputs.
    Ended(Key, Box<Outcome>, bool),
    /// Answers [`Effect::Tidy`].
    Tidied(Key),
    /// Answers [`Effect::Sweep`].
    Swept,
    /// Answers [`Effect::Close`], with what was kept on request, or why the rest is still there.
    Closed(Result<Vec<String>, String>),
    /// Another driver has the run. Nothing further comes out of the machine.
    Deposed,
}

/// Something for the driver to do. Whatever it depends on has been saved.
#[derive(Debug)]
pub enum Effect {
    /// This event is now part of the object's history.
    Show(Key, ObjectEvent),
    /// The same, for the run as a whole.
    ShowOfRun(RunEvent),
    /// No other save is under way.
    Save(Changes),
    /// Take up the step that the object's history shows as running.
    Prepare(Key, Origin),
    /// Ready the place of the object's first step, whose turn has not come.
    Warm(Key),
    /// Give that place up, unless the step has taken it.
    Cool(Key),
    /// Renew the lease by a write, which fails if another driver has taken over.
    Renew(Key),
    /// Wait until no run borrows from this one.
    Recall(Key),
    /// Let the step's process start.
    Go(Key),
    /// End the step, for this reason.
    Cancel(Key, String),
    /// In this order: remove what the object's ended steps have left, and forget its memory.
    Tidy { key: Key, release: bool, forget: bool },
    /// The object has left the plan, and its step has ended: remove whatever is left of it. With
    /// `release`, that includes steps.
    Dismiss { key: Key, release: bool },
    /// Remove every step, also those that the record never knew of.
    Sweep,
    /// Remove all that the run has left, but for its resources.
    Close,
}

/// Who decided on a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// This driver.
    Fresh,
    /// An earlier driver. If that never launched it, it may still be started.
    Adopted,
    /// An earlier driver, and it is only to be collected.
    Orphaned,
}

/// What a store is asked to keep. It may take the events or the histories that they add up to.
#[derive(Debug, Default)]
pub struct Changes {
    /// All since the last save.
    pub events: Vec<Event>,
    /// The objects whose histories must be stored. Those of others may wait.
    pub objects: Vec<Key>,
    /// Whether the run's own state must be, after theirs.
    pub run: bool,
    /// Whether they must survive a power cut: a debt is made or paid, or the run has ended.
    pub durably: bool,
}

/// What came of a save.
#[derive(Debug)]
pub enum Saved {
    /// All is stored but these objects and, with `run`, the run's state. What depends on them
    /// waits for [`Input::Resave`].
    Except { objects: Vec<Key>, run: bool },
    /// Nothing is stored, for a reason that waiting will not mend. Only teardown goes on.
    Unwritable(String),
}

impl Saved {
    /// Everything is stored.
    pub const ALL: Self = Self::Except { objects: Vec::new(), run: false };
}

/// An object's place in a new plan.
#[derive(Debug)]
pub struct Seat {
    pub key: Key,
    /// What the store has of it. It counts only if the machine has yet to see the key.
    pub past: Option<Box<(History, Remembered)>>,
    pub wishes: Wishes,
    /// Ended steps have left something that is no longer to be kept.
    pub is_untidy: bool,
}

/// What users have made of one object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wishes {
    /// Its step is cancelled, and a resource is destroyed, with no limit on the tries.
    pub deleted: bool,
    /// It must not start.
    pub barred: bool,
    /// It is given up instead of destroyed.
    pub abandoned: bool,
    /// Its expiry is moved to then.
    pub expires: Option<Millis>,
}

/// What the vault may have of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remembered {
    Nothing,
    /// What its steps need, and nothing for others that the record lacks.
    Something,
    /// Outputs that the record lacks.
    Outputs,
}

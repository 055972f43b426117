//! Decides what happens next. Every scheduling rule is here, and nowhere else.
//!
//! The engine holds nothing that a plan and its objects' [`State`]s do not determine, so a driver
//! may keep one for a whole run or build a new one at any moment. A driver asks for a
//! [`Decision`], records it, reports the new state with [`Engine::update`], and only then acts.
//!
//! Conflicts cannot deadlock because a test *claims* all its resources at once or not at all. A
//! claim displaces whatever conflicts with them, and lasts until the test has its verdict.

mod explain;
mod pools;
mod rules;
mod signals;
mod upcoming;
mod urgency;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::outcome::{Action, Status, Verdict};
use crate::plan::{Index, Plan};
use crate::state::{Phase, State};
use pools::Pool;
use rules::{Cause, Move};
use signals::{Heard, Signals};
use upcoming::Upcoming;
use urgency::Urgency;

/// What a run's command line says of scheduling. It is stored with the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    /// The most steps at once.
    pub jobs: usize,
    /// The most steps whose places are readied before their turn.
    #[serde(skip_serializing_if = "crate::manifest::is_default")]
    pub warm: usize,
    pub fail_fast: bool,
    /// Later stages run even after a bad verdict.
    pub keep_going: bool,
    /// Resources are kept until the run is deleted.
    pub no_cleanup: bool,
    /// The same for those that were created whole, and for nothing else.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// The plan lacks the run's tests, so any of them may have failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_tests: bool,
    /// Failed destroys in a row after which a resource is left standing.
    pub destroy_tries: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            jobs: usize::MAX,
            warm: 0,
            fail_fast: false,
            keep_going: false,
            no_cleanup: false,
            keep: false,
            lacks_tests: false,
            destroy_tries: 3,
        }
    }
}

/// The next thing that should happen to one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Run a step. The engine's next decision depends on hearing that it has started.
    Start(Index, Action),
    /// Give a test its verdict without running it (again).
    Settle(Index, Verdict),
    /// End the object's running step, for this reason.
    Cancel(Index, String),
}

/// The pause before a destroy, after so many have failed in a row.
pub fn destroy_backoff(failed_destroys: u32) -> Duration {
    const LONGEST: Duration = Duration::from_secs(300);
    match failed_destroys {
        0 => Duration::ZERO,
        failures => Duration::from_secs(2u64.saturating_pow(failures - 1)).min(LONGEST),
    }
}

#[derive(Default)]
struct Node {
    state: State,
    urgency: Urgency,
    barred: bool,
    deleted: bool,
    cancelled: bool,
    /// When it was claimed, by [`Engine::claims`]. Among equally urgent steps, older claims go first.
    claimed_at: u64,
    /// Whether the object itself holds a claim, as tests and lasting resources do.
    claims: bool,
    cause: Option<Cause>,
    signals: Signals,
    heard: Heard,
    queued: Option<Move>,
    /// The pool in which that move waits for room.
    parked: Option<usize>,
    /// Of a resource: how many tests that needed it ran, and have a bad verdict.
    failed_tests: u32,
    stale: bool,
}

/// The scheduling rules, applied to one plan. Its cost is linear in that plan.
pub struct Engine {
    plan: Arc<Plan>,
    options: Options,
    nodes: Vec<Node>,
    /// Objects whose inputs have changed since their signals and move were worked out.
    stale: VecDeque<Index>,
    /// What could be done now, most urgent first.
    moves: BTreeSet<(Move, Index)>,
    /// One for each of the plan's bounds.
    pools: Vec<Pool>,
    /// Those that may have room for a move that is parked.
    opened: BTreeSet<usize>,
    upcoming: Upcoming,
    running: usize,
    claims: u64,
    unfinished_by_stage: BTreeMap<u32, usize>,
    /// The test with a bad verdict in the earliest stage.
    first_bad: Option<Index>,
    /// The verdict of tests that will now not run.
    stopped: Option<Verdict>,
    /// Whether any resource has a diagnose, and teardown may wait for it.
    diagnoses: bool,
}

impl Engine {
    /// `states` has one entry for each object of the plan.
    pub fn new(plan: Arc<Plan>, options: Options, states: impl IntoIterator<Item = State>) -> Self {
        let mut unfinished_by_stage = BTreeMap::new();
        for test in plan.objects().iter().filter(|object| object.is_test()) {
            *unfinished_by_stage.entry(test.stage).or_default() += 1;
        }
        let mut nodes = Vec::from_iter(plan.indices().map(|_| Node::default()));
        // One at a time, no order is quicker than the suite's own.
        if options.jobs > 1 {
            nodes.iter_mut().zip(urgency::of(&plan)).for_each(|(node, it)| node.urgency = it);
        }
        let upcoming = (options.warm > 0).then(|| Upcoming::new(&plan, |it| nodes[it].urgency));
        let mut engine = Self {
            upcoming: upcoming.unwrap_or_default(),
            nodes,
            pools: plan.bounds().all.iter().map(|_| Pool::default()).collect(),
            opened: BTreeSet::new(),
            diagnoses: plan.objects().iter().any(|object| object.diagnoses()),
            plan,
            options,
            stale: VecDeque::new(),
            moves: BTreeSet::new(),
            running: 0,
            claims: 0,
            unfinished_by_stage,
            first_bad: None,
            stopped: None,
        };
        for (index, state) in engine.plan.indices().zip(states) {
            engine.update(index, state);
        }
        engine.mark_all_stale();
        engine
    }

    /// As last given to [`Engine::update`].
    pub fn state(&self, index: Index) -> State {
        self.nodes[index].state
    }

    /// Steps in progress. When there is none and no decision either, the run is over.
    pub fn running(&self) -> usize {
        self.running
    }

    /// Takes in an object's new state.
    pub fn update(&mut self, index: Index, state: State) {
        let node = &mut self.nodes[index];
        let before = std::mem::replace(&mut node.state, state);
        node.deleted |= state.expired;
        node.cancelled &= state.running() == before.running();
        self.running -= usize::from(before.running().is_some());
        self.running += usize::from(state.running().is_some());
        if state.phase == Phase::Finished && before.phase != Phase::Finished {
            self.count_finished(index);
        }
        self.mark_stale(index);
    }

    /// Cancels tests and creates, starts no more, and tears down. Tests that had yet to run get
    /// `verdict`. The first reason to stop stands.
    pub fn stop(&mut self, verdict: Verdict) {
        if self.stopped.is_none() {
            self.stopped = Some(verdict);
            self.mark_all_stale();
        }
    }

    /// Teardown is urgent: diagnoses are cancelled, and no more start.
    pub fn hurry(&mut self) {
        self.diagnoses = false;
        self.mark_all_stale();
    }

    /// How often a resource's create, or a test that needed it, has ended badly.
    pub fn failures(&self, index: Index) -> u32 {
        self.nodes[index].failed_tests.saturating_add(self.nodes[index].state.failed_creates)
    }

    /// Keeps an object, and so all that needs it, from starting.
    pub fn bar(&mut self, index: Index) {
        self.nodes[index].barred = true;
        self.mark_stale(index);
    }

    /// Ends an object: its test or create is cancelled, and a resource is destroyed once nothing
    /// uses it, whatever its policy but `never`.
    pub fn delete(&mut self, index: Index) {
        self.nodes[index].deleted = true;
        self.mark_stale(index);
    }

    /// The most urgent decision. A start or a settlement is repeated until its state is updated.
    pub fn decide(&mut self) -> Option<Decision> {
        loop {
            self.refresh();
            self.unpark();
            let &(next, index) = self.moves.first()?;
            if self.park(index, next) {
                continue;
            }
            match next {
                Move::Cancel => {
                    self.nodes[index].cancelled = true;
                    self.mark_stale(index);
                    return Some(Decision::Cancel(index, self.cancellation_reason()));
                }
                Move::Settle => return Some(Decision::Settle(index, self.settlement(index)?)),
                Move::LastResortClaim { .. } if self.running > 0 => return None,
                Move::Claim { .. } | Move::LastResortClaim { .. } => {
                    self.claims += 1;
                    self.nodes[index].claims = true;
                    self.mark_stale(index);
                }
                _ if self.running >= self.options.jobs => return None,
                Move::Diagnose => return Some(Decision::Start(index, Action::Diagnose)),
                Move::Destroy => return Some(Decision::Start(index, Action::Destroy)),
                Move::Begin { action, .. } => return Some(Decision::Start(index, action)),
            }
        }
    }

    fn count_finished(&mut self, index: Index) {
        let stage = self.plan.object(index).stage;
        if let Some(status) = self.nodes[index].state.status.filter(|status| status.is_bad()) {
            if self.first_bad.is_none_or(|first| stage < self.plan.object(first).stage) {
                self.first_bad = Some(index);
            }
            if self.diagnoses && self.nodes[index].state.attempts > 0 {
                for resource in self.plan.resources_under(index) {
                    self.nodes[resource].failed_tests += 1;
                    self.mark_stale(resource);
                }
            }
            if self.options.fail_fast {
                let name = self.plan.object(index).display_name();
                let ending = if status == Status::Failed { "failed" } else { "was inconclusive" };
                self.stop(Verdict::skipped(format!("Stopped by --fail-fast: {name} {ending}")));
            }
        }
        let unfinished = self.unfinished_by_stage.entry(stage).or_insert(1);
        *unfinished -= 1;
        if *unfinished == 0 {
            self.unfinished_by_stage.remove(&stage);
            self.mark_all_stale();
        }
    }

    fn mark_stale(&mut self, index: Index) {
        if !std::mem::replace(&mut self.nodes[index].stale, true) {
            self.stale.push_back(index);
        }
    }

    fn mark_all_stale(&mut self) {
        self.plan.indices().for_each(|index| self.mark_stale(index));
    }

    /// Brings signals and moves up to date, touching only the neighbours of what changed.
    fn refresh(&mut self) {
        while let Some(index) = self.stale.pop_front() {
            self.nodes[index].stale = false;
            self.nodes[index].cause = self.cause(index);
            self.broadcast(index, self.signals(index));
            self.update_upcoming(index);
            let next = self.next_move(index);
            if let Some(previous) = std::mem::replace(&mut self.nodes[index].queued, next) {
                self.moves.remove(&(previous, index));
                self.leave_pool(index, previous);
            }
            self.moves.extend(next.map(|next| (next, index)));
        }
    }
}

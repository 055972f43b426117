//! The scheduling rules: what each object signals, and what it would do next.

use super::signals::Signal::{self, *};
use super::signals::Signals;
use super::urgency::Urgency;
use super::{Engine, Node};
use crate::manifest::DestructionPolicy;
use crate::outcome::{Action, Status};
use crate::plan::Index;
use crate::state::Phase;

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Move {
    Cancel,
    Settle,
    /// Tests that can use what exists go first, which spares destroys and second creates.
    Claim {
        contested: bool,
        urgency: Urgency,
    },
    Diagnose,
    Destroy,
    Begin {
        urgency: Urgency,
        claimed_at: u64,
        action: Action,
    },
    /// A claim that dooms other tests, so made only when nothing else can happen.
    LastResortClaim {
        by_resource: bool,
    },
}

/// Why an object will not run or be created.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    NotPassed { test: Index },
    NotCreated { resource: Index },
    NotDestroyed { resource: Index },
    Expired { resource: Index },
    ShutOut { resource: Index, kept: Index },
    NoRoom { pool: usize },
}

impl Engine {
    /// What dooms the object, or for a finished test, those that depend on it.
    pub(super) fn cause(&self, index: Index) -> Option<Cause> {
        let Node { state, heard, cause, .. } = &self.nodes[index];
        let links = self.plan.links(index);
        let is_test = self.plan.object(index).is_test();
        let not_passed = state.status.is_some_and(|status| status != Status::Passed);
        match state.phase {
            Phase::Finished => not_passed.then_some(Cause::NotPassed { test: index }),
            _ if !is_test && not_passed && !self.may_retry(index) => {
                Some(Cause::NotCreated { resource: index })
            }
            Phase::Abandoned => Some(Cause::NotDestroyed { resource: index }),
            _ if self.is_stuck(index) => Some(Cause::NotDestroyed { resource: index }),
            _ if state.expired => Some(Cause::Expired { resource: index }),
            _ if state.exists() || state.phase == Phase::Testing => None,
            _ if heard.dependencies.any(Doomed) => {
                cause.or_else(|| self.nodes[self.first_raising(&links.dependencies, Doomed)?].cause)
            }
            _ if heard.conflicts.any(Kept) => self
                .first_raising(&links.conflicts, Kept)
                .map(|kept| Cause::ShutOut { resource: index, kept }),
            _ => self.pool_closed_to(index).map(|pool| Cause::NoRoom { pool }),
        }
    }

    pub(super) fn signals(&self, index: Index) -> Signals {
        let Node { state, heard, cause, claims, deleted, .. } = &self.nodes[index];
        if self.plan.object(index).is_test() {
            let finished = state.phase == Phase::Finished;
            let running = state.phase == Phase::Testing;
            return Signals::of([
                (Cleared, finished && state.status == Some(Status::Passed)),
                (Usable, true),
                (Doomed, cause.is_some()),
                (Needed, running || !finished && !deleted),
                (Present, running),
                (Claimed, running || *claims && !finished && self.may_start(index)),
                (Blamed, finished && state.status.is_some_and(Status::is_bad)),
            ]);
        }
        let below = |signal| heard.dependencies.any(signal);
        let above = |signal| heard.dependents.any(signal);
        let beside = |signal| heard.conflicts.any(signal);
        let lasting = self.plan.object(index).policy().is_lasting()
            || self.options.no_cleanup
            || self.options.keep;
        let rivalled = beside(Needed) || below(Rivalled);
        let claimed = above(Claimed) || *claims && self.wants_creating(index);
        let is_spare = state.exists() && !claimed && self.is_crowded(index);
        let lacks_room = !state.exists() && self.full_pool(index).is_some();
        Signals::of([
            (Cleared, self.may_start(index)),
            (Usable, state.is_ready()),
            (Doomed, cause.is_some()),
            (Needed, state.exists() || above(Needed) || self.wants_creating(index)),
            (Present, state.exists()),
            (Leaving, state.phase == Phase::Destroying),
            (Claimed, claimed),
            (Blamed, above(Blamed)),
            (Kept, self.is_kept(index)),
            (Displaced, *deleted || is_spare || beside(Claimed) || below(Displaced)),
            (Contested, lacks_room || beside(Present) || below(Contested)),
            (Rivalled, rivalled),
            (Exclusive, lasting && rivalled && !state.exists() || below(Exclusive)),
        ])
    }

    pub(super) fn next_move(&self, index: Index) -> Option<Move> {
        let node = &self.nodes[index];
        match node.state.phase {
            Phase::Testing | Phase::Creating => {
                let unwanted = node.deleted || self.stopped.is_some();
                (unwanted && !node.cancelled).then_some(Move::Cancel)
            }
            Phase::Diagnosing => {
                (!self.may_diagnose(index) && !node.cancelled).then_some(Move::Cancel)
            }
            Phase::Standing if self.is_due_for_diagnose(index) => Some(Move::Diagnose),
            Phase::Waiting if self.plan.object(index).is_test() => self.test_move(index),
            Phase::Waiting | Phase::Destroyed => self.create_move(index),
            Phase::Standing => self.is_due_for_destroy(index).then_some(Move::Destroy),
            Phase::Finished | Phase::Destroying | Phase::Abandoned => None,
        }
    }

    fn test_move(&self, index: Index) -> Option<Move> {
        let node = &self.nodes[index];
        if self.settlement(index).is_some() {
            Some(Move::Settle)
        } else if !self.may_start(index) || !self.stage_is_open(index) {
            None
        } else if node.signals.has(Claimed) {
            self.begin(index, Action::Test)
        } else {
            self.claim(index, |signal| node.heard.dependencies.any(signal))
        }
    }

    fn create_move(&self, index: Index) -> Option<Move> {
        let node = &self.nodes[index];
        if node.cause.is_some() || self.stopped.is_some() || !self.may_start(index) {
            None
        } else if node.signals.has(Claimed) {
            self.begin(index, Action::Create).filter(|_| !node.heard.conflicts.any(Present))
        } else if self.wants_creating(index) {
            self.claim(index, |signal| node.signals.has(signal))
        } else {
            None
        }
    }

    fn claim(&self, index: Index, needs_one: impl Fn(Signal) -> bool) -> Option<Move> {
        if needs_one(Displaced) {
            None
        } else if needs_one(Exclusive) {
            Some(Move::LastResortClaim { by_resource: !self.plan.object(index).is_test() })
        } else {
            Some(Move::Claim {
                contested: needs_one(Contested),
                urgency: self.nodes[index].urgency,
            })
        }
    }

    fn begin(&self, index: Index, action: Action) -> Option<Move> {
        let Node { urgency, claimed_at, .. } = self.nodes[index];
        self.all_dependencies(index, Usable).then_some(Move::Begin { urgency, claimed_at, action })
    }

    fn may_diagnose(&self, index: Index) -> bool {
        self.diagnoses && !self.nodes[index].deleted && self.plan.object(index).diagnoses()
    }

    fn is_due_for_diagnose(&self, index: Index) -> bool {
        let state = self.nodes[index].state;
        self.may_diagnose(index) && !state.is_stuck() && self.failures(index) > state.diagnosed
    }

    /// Whether a resource whose last create failed gets another.
    fn may_retry(&self, index: Index) -> bool {
        let (node, object) = (&self.nodes[index], self.plan.object(index));
        node.state.status.is_some_and(|status| status != Status::Passed)
            && (1..=object.retries()).contains(&node.state.failed_creates)
            && object.policy() != DestructionPolicy::Never
            && !node.deleted
            && self.stopped.is_none()
    }

    fn is_due_for_destroy(&self, index: Index) -> bool {
        let Node { state, heard, signals, .. } = &self.nodes[index];
        let unwanted = !state.is_ready() || signals.has(Displaced) || !heard.dependents.any(Needed);
        unwanted && !signals.has(Kept) && !heard.dependents.any(Present)
    }

    fn is_kept(&self, index: Index) -> bool {
        let Node { state, heard, deleted, .. } = &self.nodes[index];
        let by_policy = match self.plan.object(index).policy() {
            _ if self.plan.object(index).loan.is_some() => false,
            DestructionPolicy::Never => true,
            _ if *deleted || self.may_retry(index) => false,
            _ if self.options.no_cleanup => true,
            // A half-made resource is of no use to anyone.
            _ if !state.is_ready() => false,
            _ if self.options.keep => true,
            DestructionPolicy::OnDeletion => true,
            DestructionPolicy::OnTestSuccess => {
                heard.dependents.any(Blamed) || self.options.lacks_tests
            }
            DestructionPolicy::OnTestCompletion => false,
        };
        state.stands() && (by_policy || self.is_stuck(index) || heard.dependents.any(Kept))
    }

    pub(super) fn is_stuck(&self, index: Index) -> bool {
        self.nodes[index].state.failed_destroys >= self.options.destroy_tries
    }

    /// A lasting or requested resource is created once even if no test needs it.
    fn wants_creating(&self, index: Index) -> bool {
        let node = &self.nodes[index];
        let object = self.plan.object(index);
        (object.requested || object.policy().is_lasting())
            && (node.state.attempts == 0 || self.may_retry(index))
            && node.cause.is_none()
            && !node.deleted
            && self.stopped.is_none()
    }

    fn may_start(&self, index: Index) -> bool {
        let node = &self.nodes[index];
        !node.barred && !node.deleted && self.all_dependencies(index, Cleared)
    }

    pub(super) fn stage_is_open(&self, index: Index) -> bool {
        let stage = self.plan.object(index).stage;
        self.unfinished_by_stage.keys().next().is_none_or(|&first| stage <= first)
    }

    fn all_dependencies(&self, index: Index, signal: Signal) -> bool {
        let raised = self.nodes[index].heard.dependencies.count(signal);
        raised == self.plan.links(index).dependencies.len()
    }

    pub(super) fn first_raising(&self, among: &[Index], signal: Signal) -> Option<Index> {
        among.iter().copied().find(|&index| self.nodes[index].signals.has(signal))
    }
}

//! What a run's record adds up to, also where parts of it are gone.

use std::fmt;

use super::{History, ObjectEvent, Record, StepRecord, Stop};
use crate::manifest::DestructionPolicy;
use crate::outcome::{Action, Status, Verdict};
use crate::plan::Index;
use crate::state::Phase;

/// What the whole run came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Conclusion {
    /// Every test has passed or was skipped, and nothing else went wrong.
    Passed,
    Failed,
    Inconclusive,
    Interrupted,
    /// Still going, or abandoned.
    #[default]
    Unfinished,
}

impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Inconclusive => "inconclusive",
            Self::Interrupted => "interrupted",
            Self::Unfinished => "unfinished",
        })
    }
}

impl Record {
    /// A test that has no verdict when its run has ended counts as `other`.
    pub fn conclusion(&self) -> Conclusion {
        let tests = || self.plan.indices().filter(|&index| self.plan.object(index).is_test());
        let status = |index: Index| self.histories[index].verdict().map(|it| it.status);
        let has = |wanted| tests().any(|it| status(it).unwrap_or(Status::Other) == wanted);
        let is_untidy = || {
            self.histories.iter().any(|history| !self.failed_resource_steps(history).is_empty())
                || !self.uncreated().is_empty()
                || !self.problems().is_empty()
        };
        match self.stop {
            Some(Stop::Interrupted | Stop::Deleted) => Conclusion::Interrupted,
            _ if self.ended.is_none() => Conclusion::Unfinished,
            _ if has(Status::Failed) => Conclusion::Failed,
            _ if has(Status::Other) || is_untidy() => Conclusion::Inconclusive,
            _ => Conclusion::Passed,
        }
    }

    /// Trouble that belongs to no step.
    pub fn problems(&self) -> Vec<String> {
        let broken = match &self.stop {
            Some(Stop::Broken(cause)) => Some(format!("The run was stopped: {cause}")),
            _ => None,
        };
        let untidy = self.leftover.as_ref().map(|it| format!("Clean-up is unfinished: {it}"));
        let vanished = self.vanished.iter().filter(|&&it| self.histories[it].state.exists());
        let vanished = vanished.map(|&index| {
            let name = &self.plan.object(index).name;
            format!(
                "The Resource {name} may still exist: its object is gone, but no destroy is known"
            )
        });
        broken.into_iter().chain(untidy).chain(vanished).collect()
    }

    /// A resource's last create if that failed, and its last destroy if the run could not mend that.
    pub fn failed_resource_steps<'a>(&self, history: &'a History) -> Vec<(Action, &'a Verdict)> {
        let is_of_run = |step: &&StepRecord| self.ended.is_none_or(|ended| step.started <= ended);
        let last = |action| {
            let step = history.steps.iter().filter(is_of_run).rfind(|it| it.action == action)?;
            let verdict = &step.outcome.as_ref()?.verdict;
            (verdict.status != Status::Passed).then_some((action, verdict))
        };
        [Action::Create, Action::Destroy].into_iter().filter_map(last).collect()
    }

    /// The store no longer has the object, so its history is only as it was last seen. `was_final`
    /// says that the run had ended by then, and `is_paid` that it is known to owe nothing now.
    pub fn lose(&mut self, index: Index, was_final: bool, is_paid: bool) {
        let (object, history) = (self.plan.object(index), &mut self.histories[index]);
        if object.is_test() && history.verdict().is_none() {
            let verdict = Verdict::other("Its object was deleted before its result was read");
            let at = history.steps.last().map_or(0, |it| it.started);
            let outcome = verdict.clone().into();
            history.apply(&ObjectEvent::Finished { at, outcome }, 0);
            history.apply(&ObjectEvent::Settled { at, verdict }, 0);
        }
        let state = &mut history.state;
        let is_done = matches!(state.phase, Phase::Destroyed | Phase::Abandoned);
        let may_exist = !object.is_test() && (state.exists() || !was_final && !is_done);
        let is_debt = object.policy() != DestructionPolicy::Never && object.loan.is_none();
        match (may_exist, is_debt && is_paid) {
            (false, _) => {}
            (true, true) if state.exists() => state.phase = Phase::Destroyed,
            (true, true) => {}
            (true, false) => {
                state.phase = Phase::Standing;
                self.vanished.extend(is_debt.then_some(index));
            }
        }
    }
}

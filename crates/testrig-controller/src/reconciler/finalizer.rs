//! Which members have the finalizer, by which deleting them waits for the controller.

use std::time::Duration;

use testrig_core::manifest::DestructionPolicy;

use super::group::Group;
use super::member::Member;

/// A finalizer takes two requests, which a run's test is spared if it is over within this time.
const BRIEF: Duration = Duration::from_secs(5);

impl Group {
    /// Whether a member is to have the finalizer, if that is a change.
    pub fn finalizer_change(&self, member: &Member) -> Option<bool> {
        match member.has_finalizer {
            true => (!self.needs_finalizer(member)).then_some(false),
            false => {
                (member.is_running() && !member.custom.is_deleted() && !self.is_spared(member))
                    .then_some(true)
            }
        }
    }

    /// The Jobs of a run's test go with it anyway. But a resource must not be destroyed under it.
    fn is_spared(&self, member: &Member) -> bool {
        let mut dependencies = self.plan.links(member.index).dependencies.iter();
        member.is_test_of_a_run()
            && member.running_since.is_none_or(|since| since.elapsed() < BRIEF)
            && !self.keeps_jobs_of(member)
            && dependencies.all(|&index| self.plan.object(index).is_test())
    }

    /// Only while there is something to undo, so that what has ended never blocks a deletion.
    fn needs_finalizer(&self, member: &Member) -> bool {
        let custom = &member.custom;
        let is_let_go = self.run.as_ref().is_some_and(|run| run.status.released)
            || custom.is_deleted()
                && custom.object.policy() == DestructionPolicy::Never
                && self.engine.used_by(member.index).is_none();
        member.is_running()
            || member.history.state.exists() && !is_let_go
            || member.has_jobs
            || member.is_at_chores
            || self.has_chores(member)
            || member.has_finalizer && custom.unreadable.is_some()
    }
}

//! The engine's reasons, in words. They are as of its last [`Engine::decide`].

use super::Engine;
use super::rules::{Cause, Move};
use super::signals::Signal::{self, *};
use crate::manifest::DestructionPolicy;
use crate::outcome::{Status, Verdict};
use crate::plan::Index;
use crate::state::Phase;

const NAMES_SHOWN: usize = 3;

impl Engine {
    /// The verdict of a waiting test that is not going to run.
    pub(super) fn settlement(&self, index: Index) -> Option<Verdict> {
        let node = &self.nodes[index];
        let verdict = (self.plan.object(index).preset.as_deref().cloned())
            .or_else(|| node.cause.map(|cause| self.verdict_for(cause)))
            .or_else(|| self.skip_after_bad_stage(index))
            .or_else(|| self.stopped.clone())
            .or_else(|| node.deleted.then(|| Verdict::other(self.cancellation_reason())))?;
        // Losing a retry does not undo the attempt before it.
        Some(Verdict { status: node.state.status.unwrap_or(verdict.status), ..verdict })
    }

    fn skip_after_bad_stage(&self, index: Index) -> Option<Verdict> {
        let bad = self.plan.object(self.first_bad.filter(|_| !self.options.keep_going)?);
        let phase = bad.report.suite.first().map_or("an earlier", String::as_str);
        (bad.stage < self.plan.object(index).stage && self.stage_is_open(index)).then(|| {
            let name = bad.display_name();
            Verdict::skipped(format!("Not run: {name} did not pass in the {phase} phase"))
        })
    }

    fn verdict_for(&self, cause: Cause) -> Verdict {
        match cause {
            Cause::NotPassed { test } => {
                let ending = match self.nodes[test].state.status {
                    Some(Status::Skipped) => "was skipped",
                    Some(Status::Failed) => "failed",
                    _ => "was inconclusive",
                };
                Verdict::skipped(format!("Depends on {}, which {ending}", self.name(test)))
            }
            Cause::NotCreated { resource } => {
                let how =
                    if self.plan.object(resource).loan.is_some() { "borrowed" } else { "created" };
                Verdict::other(format!("Resource {} could not be {how}", self.name(resource)))
            }
            Cause::NotDestroyed { resource } => Verdict::other(format!(
                "Resource {} could not be destroyed, so it cannot be created again",
                self.name(resource)
            )),
            Cause::Expired { resource } => {
                Verdict::other(format!("Resource {} has expired", self.name(resource)))
            }
            Cause::NoRoom { pool } => Verdict::other(format!(
                "The instances that are kept leave no room under {}",
                self.plan.bounds().all[pool].title
            )),
            Cause::ShutOut { resource, kept } => Verdict::other(format!(
                "Resource {} conflicts with {}, which is kept",
                self.name(resource),
                self.name(kept)
            )),
        }
    }

    pub(super) fn cancellation_reason(&self) -> String {
        self.stopped.as_ref().map_or("Cancelled: it was deleted".into(), |it| it.message.clone())
    }

    /// What an object that has yet to start is waiting for.
    pub fn waiting_for(&self, index: Index) -> Option<String> {
        let node = &self.nodes[index];
        let links = self.plan.links(index);
        if !matches!(node.state.phase, Phase::Waiting | Phase::Destroyed)
            || !node.signals.has(Needed)
            || node.cause.is_some()
        {
            return None;
        }
        let lacking = |signal| self.names(&links.dependencies, signal, false);
        let displaced = self.names(&links.dependencies, Displaced, true);
        if let Some(pool) = node.parked {
            return Some(format!("its turn under {}", self.plan.bounds().all[pool].title));
        }
        Some(match node.queued {
            Some(Move::Begin { .. }) => "a free slot".into(),
            Some(Move::LastResortClaim { .. }) => "tests that need a conflicting resource".into(),
            _ if !self.stage_is_open(index) => "an earlier phase".into(),
            _ => lacking(Cleared)
                .or(displaced.map(|names| format!("{names}, behind a conflicting resource")))
                .or_else(|| lacking(Usable))
                .or_else(|| Some(self.names(&links.conflicts, Present, true)? + " to be destroyed"))
                .unwrap_or_else(|| "a test to need it".into()),
        })
    }

    /// Why an existing resource is not going to be destroyed, if it is not.
    pub fn why_kept(&self, index: Index) -> Option<String> {
        let node = &self.nodes[index];
        let keeper = self.names(&self.plan.links(index).dependents, Kept, true);
        node.signals.has(Kept).then(|| match (self.plan.object(index).policy(), keeper) {
            _ if self.is_stuck(index) => "it could not be destroyed".into(),
            (DestructionPolicy::Never, _) => "its destructionPolicy is never".into(),
            (_, Some(keeper)) => format!("it is needed by {keeper}"),
            _ if self.options.no_cleanup => "--no-cleanup was given".into(),
            _ if self.options.keep => "it was asked to be kept".into(),
            (DestructionPolicy::OnTestSuccess, _) => "a test that needs it did not pass".into(),
            _ => "its destructionPolicy is onDeletion".into(),
        })
    }

    /// Why a resource that is wanted for its own sake is not going to be created, if that is a
    /// fault. Waiting in vain for a test is none: that test's verdict speaks for it.
    pub fn why_not_created(&self, index: Index) -> Option<String> {
        let node = &self.nodes[index];
        let object = self.plan.object(index);
        let is_due = !object.is_test() && object.is_root() && node.state.attempts == 0;
        let verdict = node.cause.map(|cause| self.verdict_for(cause)).or(self.stopped.clone())?;
        (is_due && verdict.status.is_bad()).then_some(verdict.message)
    }

    /// The running tests and existing resources that stand on a resource.
    pub fn used_by(&self, index: Index) -> Option<String> {
        self.names(&self.plan.links(index).dependents, Present, true)
    }

    fn name(&self, index: Index) -> &str {
        self.plan.object(index).display_name()
    }

    /// The first few of `among` whose `signal` is as `raised` says.
    fn names(&self, among: &[Index], signal: Signal, raised: bool) -> Option<String> {
        let mut matching = among.iter().filter(|&&it| self.nodes[it].signals.has(signal) == raised);
        let shown = Vec::from_iter(matching.by_ref().take(NAMES_SHOWN).map(|&it| self.name(it)));
        let more = if matching.next().is_some() { " and others" } else { "" };
        (!shown.is_empty()).then(|| shown.join(", ") + more)
    }
}

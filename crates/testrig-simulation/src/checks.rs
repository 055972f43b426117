//! The promises. Each compares what testrig says or does with what has really happened.

use std::sync::Arc;

use testrig_core::manifest::DestructionPolicy;
use testrig_core::outcome::{Action, Millis, Status};
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Conclusion, Record};
use testrig_core::state::{Phase, State};
use testrig_step::step::StepId;
use tokio::time::Instant;

use crate::pods::Process;
use crate::scenario::{Bug, Kind};
use crate::world::{DriverId, World};

/// Of each object. One that never ran has none: which of two causes is found first may differ.
pub type Verdicts = Vec<Option<Status>>;

pub fn same_verdicts(journal: &Option<Verdicts>, statuses: &Option<Verdicts>) -> Option<String> {
    let (journal, statuses) = journal.as_ref().zip(statuses.as_ref())?;
    (journal != statuses).then(|| format!("the stores disagree: {journal:?} and {statuses:?}"))
}

impl World {
    /// The cluster's objects, as a CLI reads them that knows only the suite.
    pub fn as_read(&self) -> Record {
        let mut record = self.record().clone();
        let gone = Vec::from_iter(record.plan.indices().filter(|&it| self.customs[it].is_gone));
        for &index in &gone {
            record.histories[index] = Default::default();
            record.lose(index, false, self.has(Bug::VanishedReadAsDestroyed));
        }
        if self.has(Bug::MissingTestLeftOut) {
            let present = || record.plan.indices().filter(|index| !gone.contains(index));
            let plan = Plan::new(present().map(|it| record.plan.object(it).clone()).collect()).0;
            let histories = present().map(|index| record.histories[index].clone()).collect();
            return Record { plan: Arc::new(plan), histories, vanished: [].into(), ..record };
        }
        record
    }

    /// At the run's end. Returns its verdicts, if nothing can have changed them.
    pub fn check_report(&mut self, record: &Record) -> Option<Verdicts> {
        self.check_exit_code(record);
        self.check_listing(record);
        let ran = record.histories.iter().map(|it| it.verdict().filter(|_| !it.steps.is_empty()));
        let is_comparable = !self.is_disturbed && self.scenario.is_orderless();
        is_comparable.then(|| ran.map(|verdict| Some(verdict?.status)).collect())
    }

    fn check_exit_code(&mut self, record: &Record) {
        let plan = self.scenario.record.plan.clone();
        let ending = |index| Some(self.processes.iter().rfind(|it| it.index == index)?.status);
        let skips = |index| ending(index) == Some(Some(Status::Skipped));
        let is_good = |&index: &Index| match ending(index) {
            Some(status) => status.is_some_and(|status| !status.is_bad()),
            None => (0..).zip(plan.needed_by([index])).any(|(it, needed)| needed && skips(it)),
        };
        let bad = plan.indices().filter(|&it| plan.object(it).is_test()).find(|it| !is_good(it));
        if let Some(index) = bad.filter(|_| record.conclusion() == Conclusion::Passed) {
            self.fail(format!("exit 0, though {} neither passed nor skipped", self.name(index)));
        }
    }

    fn check_listing(&mut self, record: &Record) {
        let listed = record.existing();
        let is_listed =
            |index| record.plan.find(self.name(index)).is_some_and(|it| listed.contains_key(&it));
        if let Some(&(index, _)) = self.things.iter().find(|(index, _)| !is_listed(*index)) {
            self.fail(format!("{} exists, and is not listed", self.name(index)));
        }
    }

    /// After a reaping that `began` then.
    pub fn check_reaping(&mut self, record: &Record, began: Millis) {
        self.check_listing(record);
        let is_payable =
            !self.is_disturbed && !record.histories.iter().any(|it| it.state.is_stuck());
        if let Some(&index) = record.to_reap(began).first().filter(|_| is_payable) {
            self.fail(format!("{} was due, and was not reaped", self.name(index)));
        }
    }

    /// Why the resource must not be destroyed now, whoever would do it.
    fn protection(&self, index: Index) -> Option<&'static str> {
        let (plan, record) = (&self.scenario.record.plan, self.record());
        let is_short_lived = |it: Index| {
            plan.object(it)
                .resource()
                .and_then(|it| it.expires_after)
                .is_some_and(|it| it.0.as_secs() < 2)
        };
        let is_kept = plan.object(index).policy().is_lasting() || record.header.options.keep;
        let is_spared = is_kept
            && record.histories[index].state.status == Some(Status::Passed)
            && !plan.resources_under(index).into_iter().chain([index]).any(is_short_lived);
        let is_destroying = |it: &Process| (it.index, it.id.action) == (index, Action::Destroy);
        if self.borrowed.as_ref().is_some_and(|borrowed| borrowed.contains(&index)) {
            Some("while another run borrowed it")
        } else if self.running_processes().any(is_destroying) && !self.is_disturbed {
            Some("beside another destroy")
        } else if is_spared && !record.deleted && !self.is_disturbed {
            Some("although it is kept and has not expired")
        } else {
            None
        }
    }

    /// After `testrig delete`.
    pub fn check_deletion(&mut self, record: &Record) {
        self.check_listing(record);
        let is_payable = self.scenario.scripts.iter().all(|it| it.failing_destroys < u32::MAX);
        if is_payable && !self.is_disturbed && !record.debts().is_empty() {
            self.fail("the deletion left a debt that it could have paid".into());
        }
        // The report of a run must not turn green later either.
        if self.kind == Kind::Statuses {
            self.check_exit_code(record);
        }
    }

    pub fn check_start(&mut self, process: &Process, driver: DriverId) {
        let (id, index) = (&process.id, process.index);
        let step = format!("{} {} {}", id.action, id.name, id.attempt);
        let stored = &self.stores[process.store];
        let durable = if self.kind == Kind::Journal { &stored.synced } else { &stored.record };
        let is_owed = durable.histories[index].state.running()
            == Some((Action::Create, id.attempt))
            && self.vault.get(&index).is_some_and(|debt| debt.state.attempts == id.attempt);
        let last = stored.record.histories[index].steps.last().filter(|it| it.handle.is_some());
        let is_findable = last.is_some_and(|it| (it.action, it.attempt) == (id.action, id.attempt));
        // A destroy is safe to repeat, and a record that has lost one repeats its number.
        let may_repeat = id.action == Action::Destroy && self.kind == Kind::Journal;
        if driver != self.holder() {
            self.fail(format!("driver {driver} started {step} after it had lost the lease"));
        } else if id.action == Action::Create && !is_owed {
            self.fail(format!("{step} started without a saved debt"));
        } else if id.action == Action::Create
            && self.vault.get(&index).is_some_and(|it| !it.is_fenced)
        {
            self.fail(format!("{step} started with no renewal after its debt"));
        } else if self.kind == Kind::Statuses && !is_findable {
            self.fail(format!("{step} started before a later leader could have found it"));
        } else if !may_repeat && self.processes.iter().any(|earlier| earlier.id == *id) {
            self.fail(format!("{step} started twice"));
        } else if let Some(rule) = self.broken_rule(process) {
            self.fail(format!("{step} started {rule}"));
        }
    }

    /// The engine's rules must hold of real processes too, whichever drivers started them.
    fn broken_rule(&self, process: &Process) -> Option<&'static str> {
        let (plan, index) = (&self.scenario.record.plan, process.index);
        let shares_a_bound = |other: Index| {
            let bounds = plan.bounds().containing(other);
            plan.bounds().containing(index).iter().any(|bound| bounds.contains(bound))
        };
        let shares_a_lock =
            |other: &Process| plan.object(index).is_test() && shares_a_bound(other.index);
        let takes_its_room = |&(other, _): &(Index, u32)| {
            other != index && shares_a_bound(other) && !self.customs[other].is_gone
        };
        let has_passed = |&test: &Index| {
            let last = self.processes.iter().rfind(|it| it.index == test);
            last.is_some_and(|it| it.status == Some(Status::Passed) && it.ends <= Instant::now())
        };
        let mut tests =
            plan.links(index).dependencies.iter().filter(|&&it| plan.object(it).is_test());
        let is_new_create = process.id.action == Action::Create;
        if plan.object(index).loan.is_some() && process.id.action != Action::Diagnose {
            Some("for what is only borrowed")
        } else if let Some(why) =
            self.protection(index).filter(|_| process.id.action == Action::Destroy)
        {
            Some(why)
        } else if self.running_processes().any(shares_a_lock) {
            Some("beside a test with the same lock")
        } else if is_new_create && self.things.iter().any(|thing| thing.0 == index) {
            Some("before the last create was destroyed")
        } else if is_new_create && self.things.iter().any(takes_its_room) {
            Some("beyond its maxParallel")
        } else if is_new_create && !tests.all(has_passed) {
            Some("before a test that it depends on had passed")
        } else if process.id.action == Action::Destroy && self.lacks_diagnose(index) {
            Some("before a failure was diagnosed")
        } else {
            None
        }
    }

    /// But for those whose objects were taken away.
    fn running_processes(&self) -> impl Iterator<Item = &Process> {
        let is_known = |it: &&Process| !self.customs[it.index].is_gone;
        self.processes.iter().filter(|it| it.ends > Instant::now()).filter(is_known)
    }

    /// Whether a create or test has failed for good since the resource's last diagnose began.
    fn lacks_diagnose(&self, index: Index) -> bool {
        let plan = &self.scenario.record.plan;
        let is_failure = |it: &&Process| match it.id.action {
            Action::Create => it.index == index && it.status != Some(Status::Passed),
            Action::Test => {
                it.status.is_some_and(Status::is_bad)
                    && it.id.attempt > plan.object(it.index).retries()
                    && plan.resources_under(it.index).contains(&index)
            }
            _ => false,
        };
        let last_failure = self.processes.iter().filter(is_failure).map(|it| it.ends).max();
        let mut diagnoses = self
            .processes
            .iter()
            .filter(|it| (it.index, it.id.action) == (index, Action::Diagnose));
        plan.object(index).diagnoses()
            && !self.is_disturbed
            // A deletion does not wait for one.
            && (self.kind == Kind::Statuses || self.holder() == 0)
            && last_failure.is_some_and(|failed| !diagnoses.any(|it| it.ends >= failed))
    }

    /// Of the service that the create `id` started.
    pub fn check_stopping(&mut self, id: &StepId, driver: DriverId) {
        let plan = self.scenario.record.plan.clone();
        let Some(index) = plan.find(&id.name).filter(|_| !self.is_disturbed) else { return };
        let uses_it = |it: &Process| plan.resources_under(it.index).contains(&index);
        if let Some(why) = self.protection(index).filter(|_| driver == self.holder()) {
            self.fail(format!("the service {} was stopped {why}", id.name));
        } else if driver == self.holder() && self.running_processes().any(uses_it) {
            self.fail(format!("the service {} was stopped while it was in use", id.name));
        } else if self.lacks_diagnose(index) {
            self.fail(format!("the service {} was stopped before its diagnose", id.name));
        }
    }

    pub fn check_forgetting(&mut self, index: Index, state: State) {
        let (record, name) = (self.record(), self.name(index));
        let is_kept =
            |it| self.scenario.record.plan.object(it).policy() == DestructionPolicy::Never;
        let keepers = self.scenario.record.plan.indices().filter(|&it| is_kept(it));
        let is_given_up = state.phase == Phase::Abandoned
            || record.deleted && self.scenario.record.plan.needed_by(keepers)[index];
        if self.things.contains(&(index, state.attempts)) && !is_given_up {
            self.fail(format!("the debt of {name} was forgotten with no destroy or abandon"));
        }
    }

    pub fn check_release(&mut self, id: &StepId, store: usize, driver: DriverId) {
        let record = &self.stores[store].record;
        let Some(index) = record.plan.find(&id.name) else { return };
        let mut steps = record.histories[index].steps.iter();
        let step = steps.find(|step| (step.action, step.attempt) == (id.action, id.attempt));
        let outcome = step.and_then(|step| step.outcome.as_ref());
        let has_outputs = self.vault.get(&index).is_some_and(|it| !it.memory.outputs.is_empty());
        let lacks_outputs = driver == self.holder()
            && id.action == Action::Create
            && outcome.is_some_and(|it| it.verdict.status == Status::Passed)
            && record.histories[index].state.exists()
            && !has_outputs;
        if outcome.is_none() || lacks_outputs {
            let step = format!("{} {} {}", id.action, id.name, id.attempt);
            self.fail(format!("{step} was released before its outcome and outputs were saved"));
        }
    }

    pub fn check_closing(&mut self, store: usize) {
        let record = &self.stores[store].record;
        let is_unsaved = |&index: &Index| {
            record.histories[index].state.running().is_some() && !self.customs[index].is_gone
        };
        if let Some(index) = record.plan.indices().find(is_unsaved) {
            self.fail(format!("{} was released before its end was saved", self.name(index)));
        }
    }

    pub fn check_write(&mut self, part: usize, before: DriverId, writer: DriverId) {
        self.log(format_args!("driver {writer} saves {part}"));
        if writer < before {
            self.fail(format!("driver {writer} overwrote what driver {before} had saved"));
        }
    }
}

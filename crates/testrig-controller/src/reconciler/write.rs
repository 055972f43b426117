//! A group as its driver's store: which statuses and finalizers are written, and when.

use std::time::Duration;

use futures::{StreamExt, stream};
use testrig_core::machine::{Changes, Input, Key, RunMachine, Saved};
use testrig_core::manifest::DestructionPolicy;
use testrig_driver::{Lease, Store};
use testrig_step::store::StepFolder;
use tokio::time::{Instant, timeout_at};

use super::group::Group;
use super::member::Member;
use super::update::Update;

const AT_ONCE: usize = 16;
/// A patch takes far more memory than the state that it is made from.
const BATCH: usize = 64;
/// Steps wait while messages are written, so a large suite gets them a few at a time.
const MESSAGES_AT_ONCE: usize = 100;
/// How long the routine news of a run's test waits, since its outcome often overtakes it.
const ROUTINE_LAG: Duration = Duration::from_secs(20);
/// A finalizer takes two requests, which a run's test is spared if it is over within this time.
const BRIEF: Duration = Duration::from_secs(5);

impl Store for Group {
    async fn save(&mut self, machine: &RunMachine, changes: Changes) -> Saved {
        let mut keys = changes.objects;
        // A run's own status may say that the others are final, so it goes last.
        let first = machine.keys().first().copied().filter(|_| self.run.is_some());
        let last = first.filter(|first| changes.run || keys.contains(first));
        keys.retain(|&key| Some(key) != last);
        let leads = self.world.term.confirm().await.is_ok() && self.give_receipt(machine).await;
        let mut refused = Vec::new();
        for batch in keys.chunks(BATCH).chain([last.as_slice()]) {
            let update = |&key: &Key| Some((key, self.update(machine, key)?));
            let send = |(key, mut update): (Key, Update)| async move {
                let sent = if leads { update.send().await } else { Ok(false) };
                (key, update, sent)
            };
            let updates = Vec::from_iter(batch.iter().filter_map(update).map(send));
            let mut sent = stream::iter(updates).buffer_unordered(AT_ONCE);
            while let Some((key, update, sent)) = sent.next().await {
                if let Err(error) = &sent {
                    tracing::warn!("cannot update {}: {error:#}", update.name);
                    self.world.monitor.failed_writes.inc();
                }
                let is_written = sent.unwrap_or(false);
                refused.extend((!is_written).then_some(key));
                self.acknowledge(key, update, is_written);
            }
        }
        if !refused.is_empty() {
            self.write_at_leisure();
        }
        Saved::Except { run: last.is_some_and(|it| refused.contains(&it)), objects: refused }
    }

    async fn requests(&mut self, machine: &RunMachine) -> Vec<Input> {
        let running = machine.engine().running() as i64;
        self.world.monitor.running.inc_by(running - std::mem::replace(&mut self.running, running));
        self.register_loans(machine.record());
        loop {
            self.read_inbox();
            let wishes = self.wishes(machine);
            if !wishes.is_empty() {
                return wishes;
            }
            if self.leisure.take_if(|due| *due <= Instant::now()).is_some() {
                return vec![Input::Resave(self.stale_messages(machine))];
            }
            let next_expiry = self.next_expiry(machine);
            if next_expiry == Some(Duration::ZERO) {
                return vec![Input::Reap];
            }
            let wake =
                self.leisure.into_iter().chain(next_expiry.map(|it| Instant::now() + it)).min();
            let message = match wake {
                Some(due) => timeout_at(due, self.inbox.recv()).await.ok().flatten(),
                None => self.inbox.recv().await,
            };
            message.into_iter().for_each(|message| self.hear(message));
        }
    }
}

impl Group {
    /// A run gets its receipt before its last object can go. Returns false if that failed.
    async fn give_receipt(&mut self, machine: &RunMachine) -> bool {
        let record = machine.record();
        let Some(run) = self.run.as_mut().filter(|run| run.is_due_a_receipt && record.at_rest)
        else {
            return true;
        };
        if !record.debts().is_empty() {
            return true;
        }
        run.is_due_a_receipt = self.world.term.write(Some(&record.header.id)).await.is_err();
        !run.is_due_a_receipt
    }

    /// The members whose status or finalizer is due. Notes whether others will be.
    fn stale_messages(&mut self, machine: &RunMachine) -> Vec<Key> {
        let (mut due, mut any_later) = (Vec::new(), false);
        for (index, &key) in machine.keys().iter().enumerate() {
            let (member, history) = (&self.members[&key], &machine.record().histories[index]);
            if !is_writable(member) {
                continue;
            }
            let is_stale = member.written != Some(self.status_of(machine, index));
            // A status on the last object tells a later leader that the run was whole.
            let proves_start = member.written.is_none() && index + 1 == machine.keys().len();
            let can_wait = member.is_test_of_a_run()
                && !member.step.is_eventful
                && !proves_start
                && member.written_at.elapsed() < ROUTINE_LAG;
            if is_stale && !can_wait || self.finalizer_change(machine, index).is_some() {
                due.push(key);
            } else {
                any_later |=
                    is_stale || history.state.running().is_some() && !member.basis.has_finalizer();
            }
            if due.len() == MESSAGES_AT_ONCE {
                break;
            }
        }
        if any_later || due.len() == MESSAGES_AT_ONCE {
            self.write_at_leisure();
        }
        due
    }

    /// Nothing if the object is as it should be.
    fn update(&self, machine: &RunMachine, key: Key) -> Option<Update> {
        let (member, index) =
            (self.members.get(&key).filter(|it| is_writable(it))?, machine.index(key)?);
        let (status, finalizer) =
            (self.status_of(machine, index), self.finalizer_change(machine, index));
        let (custom, state) = (&member.custom, status.history.state);
        let is_changed = member.written.as_ref() != Some(&status);
        let needs_claim = !member.basis.is_claimed && (state.exists() || state.running().is_some());
        let with_folder = |(action, attempt)| {
            let steps = self.world.steps_folder(custom);
            (action, attempt, StepFolder::new(&steps, &custom.object.name, action, attempt))
        };
        (is_changed || needs_claim || finalizer.is_some()).then(|| Update {
            api: custom.kind.api(&self.world.connection),
            name: custom.name().into(),
            uid: custom.uid().into(),
            term: self.world.term.clone(),
            basis: member.basis.clone(),
            status,
            replaces: is_changed.then_some(member.written.is_some()),
            excerpts: member.unwritten_excerpts.iter().copied().map(with_folder).collect(),
            finalizer,
        })
    }

    fn acknowledge(&mut self, key: Key, update: Update, is_written: bool) {
        let Some(member) = self.members.get_mut(&key) else { return };
        member.basis = update.basis;
        if is_written {
            (member.written, member.unwritten_excerpts) = (Some(update.status), Vec::new());
            member.written_at = Instant::now();
            super::announce::send(&self.world.announcer, member);
        }
    }

    /// Whether an object is to have the finalizer, by which deleting it waits for the controller,
    /// if that is a change.
    fn finalizer_change(&self, machine: &RunMachine, index: usize) -> Option<bool> {
        let (key, plan) = (machine.keys()[index], &machine.record().plan);
        let (member, state) = (&self.members[&key], machine.record().histories[index].state);
        let (custom, is_running) = (&member.custom, state.running().is_some());
        if !member.basis.has_finalizer() {
            // The Jobs of a run's test go with it anyway. But a resource must not be destroyed
            // under it.
            let is_spared = member.is_test_of_a_run()
                && member.step.running_since.is_none_or(|since| since.elapsed() < BRIEF)
                && !self.keeps_jobs_of(member)
                && plan.links(index).dependencies.iter().all(|&it| plan.object(it).is_test());
            return (is_running && !custom.is_deleted() && !is_spared).then_some(true);
        }
        let is_let_go = machine.is_discharged()
            || custom.is_deleted()
                && custom.object.policy() == DestructionPolicy::Never
                && machine.engine().used_by(index).is_none();
        // Only while there is something to undo, so that what has ended never blocks a deletion.
        let is_needed = is_running
            || state.exists() && !is_let_go
            || member.has_jobs
            || machine.is_untidy(key)
            || custom.unreadable.is_some();
        (!is_needed).then_some(false)
    }
}

/// The status of an object that has run, but cannot be read, may be the only record of a debt.
fn is_writable(member: &Member) -> bool {
    let has_run = member.written.as_ref().is_some_and(|status| !status.history.steps.is_empty());
    member.custom.unreadable.is_none() || !member.basis.has_finalizer() && !has_run
}

//! The objects that share a driver: those of one run, or all that belong to none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use testrig_builtins::agents;
use testrig_core::machine::{Input, Key, Lifetime, RunMachine, Seat, Wishes};
use testrig_core::outcome::Millis;
use testrig_core::plan::Flaw;
use testrig_core::record::{Header, Record, Stop};
use testrig_driver::Driver;
use testrig_kube::Removal;
use testrig_step::clock::now;
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::World;
use super::member::{Glimpse, Member};
use crate::custom::{self, Custom};
use crate::guard::Guarded;
use crate::status::RunStatus;
use crate::vault::Version;

/// How long a mere message, such as a line of progress, may wait to be written.
const LEISURE: Duration = Duration::from_secs(1);

pub enum Message {
    Seen(Box<Custom>, Option<Box<(Memory, Version)>>),
    Gone(String),
    /// A change to what is known of an object's running step.
    Glimpsed(Key, Box<dyn FnOnce(&mut Glimpse) + Send>),
}

pub struct Group {
    pub world: Arc<World>,
    pub header: Header,
    /// Absent for the objects that belong to no run.
    pub run: Option<Run>,
    /// Also those that are gone, until their machine dismisses them.
    pub members: BTreeMap<Key, Member>,
    /// Of those that are there, by uid.
    keys: HashMap<String, Key>,
    next_key: usize,
    pub secrets: Secrets,
    /// Users have added, changed or deleted objects since the last plan.
    is_stale: bool,
    /// When waiting messages are written, and failed writes tried again.
    pub leisure: Option<Instant>,
    /// When destroys that have failed to reap are next tried.
    pub next_reaping: Millis,
    /// Its share of the metric of running steps.
    pub running: i64,
    pub sender: mpsc::UnboundedSender<Message>,
    pub inbox: mpsc::UnboundedReceiver<Message>,
}

pub struct Run {
    size: usize,
    /// It has been whole, or is being deleted. Until then, what its engine would decide is wrong.
    has_begun: bool,
    /// As an earlier leader left it. Only `began` and `deletion` are kept up to date.
    pub status: RunStatus,
    /// A request to delete it that has yet to be taken up.
    request: Option<String>,
    /// Whether it is to get a receipt once it owes nothing. It is not if a debt may be lost.
    pub is_due_a_receipt: bool,
    pub executor: Guarded,
}

impl Group {
    pub fn new(first: &Custom, world: Arc<World>) -> Self {
        let defaults = &world.config.settings;
        let mut header = first.membership.as_ref().map_or_else(
            || Header { id: first.run().into(), settings: defaults.clone(), ..Header::default() },
            |membership| membership.header.clone(),
        );
        world.complete(&mut header.settings);
        world.loans.enter(&header.id, header.lenders.clone());
        let run = first.membership.as_ref().map(|membership| Run {
            size: membership.size,
            has_begun: false,
            status: RunStatus::default(),
            request: None,
            is_due_a_receipt: false,
            executor: world.executor(&header.id, header.settings.clone(), Removal::of_run(&header)),
        });
        let (sender, inbox) = mpsc::unbounded_channel();
        let (members, keys, next_key, secrets, leisure, next_reaping, running) = Default::default();
        let is_stale = true;
        Self {
            world,
            header,
            run,
            members,
            keys,
            next_key,
            secrets,
            is_stale,
            leisure,
            next_reaping,
            running,
            sender,
            inbox,
        }
    }

    /// Returns once the group has no object left.
    pub async fn drive(mut self) {
        self.read_inbox();
        while self.run.as_ref().is_some_and(|run| !run.has_begun) && !self.keys.is_empty() {
            self.inbox.recv().await.into_iter().for_each(|message| self.hear(message));
        }
        let mut record = Record::new(self.header.clone(), Arc::default());
        let (mut lifetime, mut is_discharged, mut deadline) = (Lifetime::Endless, false, None);
        if let Some(Run { status, size, is_due_a_receipt, .. }) = &mut self.run {
            status.copy_into(&mut record);
            status.began = if status.began == 0 { now() } else { status.began };
            let spent = Duration::from_millis(now().saturating_sub(status.began));
            let left = self.header.timeout.map(|limit| limit.0.saturating_sub(spent));
            deadline = left.and_then(|left| Instant::now().checked_add(left));
            (lifetime, is_discharged) = (Lifetime::WhileStored, status.released);
            let objects = || self.members.values().map(|member| &member.custom);
            let resources = objects().filter(|custom| !custom.object.is_test()).count();
            let submitted = objects().find_map(|custom| custom.membership.as_ref()?.resources);
            let is_whole = submitted.map_or(self.keys.len() >= *size, |count| resources >= count);
            let may_owe = !status.at_rest || objects().any(Custom::has_finalizer);
            *is_due_a_receipt = resources > 0 && is_whole && may_owe;
        }
        let machine = RunMachine::new(record, lifetime).discharged(is_discharged);
        let (inputs, lease) = (self.wishes(&machine), self.world.term.clone());
        let mut driver = Driver::new(machine, self, lease);
        inputs.into_iter().for_each(|input| driver.tell(input));
        driver.time_out_at(deadline);
        driver.run().await;
    }

    pub fn read_inbox(&mut self) {
        while let Ok(message) = self.inbox.try_recv() {
            self.hear(message);
        }
    }

    pub fn hear(&mut self, message: Message) {
        match message {
            Message::Seen(custom, recalled) => self.see(*custom, recalled.map(|it| *it)),
            Message::Gone(uid) => {
                let Some(key) = self.keys.remove(&uid) else { return };
                if self.members.get(&key).is_some_and(|member| member.past.is_some()) {
                    self.members.remove(&key);
                }
                self.is_stale = true;
            }
            Message::Glimpsed(key, change) => {
                self.members.entry(key).and_modify(|member| change(&mut member.step));
                self.write_at_leisure();
            }
        }
    }

    pub fn write_at_leisure(&mut self) {
        self.leisure.get_or_insert_with(|| Instant::now() + LEISURE);
    }

    fn see(&mut self, custom: Custom, recalled: Option<(Memory, Version)>) {
        let asks_to_delete = custom.asks_to_delete.is_some();
        if let Some(member) = self.keys.get(custom.uid()).and_then(|it| self.members.get_mut(it)) {
            self.is_stale |= member.refresh(custom);
        } else {
            let (key, member) = (Key(self.next_key), Member::new(custom, recalled, &self.world));
            member.memory.recall_into(&self.secrets);
            if let (Some(run), Some(written)) = (&mut self.run, &member.written) {
                run.has_begun = true;
                run.status = written.run.clone().unwrap_or(std::mem::take(&mut run.status));
            }
            self.keys.insert(member.custom.uid().into(), key);
            self.members.insert(key, member);
            (self.next_key, self.is_stale) = (key.0 + 1, true);
        }
        if let Some(run) = &mut self.run {
            run.has_begun |= asks_to_delete || self.keys.len() >= run.size;
        }
    }

    /// What users have asked since the last call, by annotation or by changing objects.
    pub fn wishes(&mut self, machine: &RunMachine) -> Vec<Input> {
        let is_deletion_due = self.run.as_ref().is_some_and(|run| run.request.is_some());
        if !std::mem::take(&mut self.is_stale) && (!is_deletion_due || machine.is_closing()) {
            return Vec::new();
        }
        let mut order = Vec::from_iter(self.keys.values().copied());
        order.sort_by_cached_key(|key| self.members[key].custom.place());
        let mut is_deleted = false;
        if let Some(run) = &mut self.run {
            let request =
                order.iter().find_map(|it| self.members[it].custom.asks_to_delete.clone());
            run.request = request.filter(|it| Some(it) != run.status.deletion.as_ref());
            if let Some(request) = run.request.take_if(|_| !machine.is_closing()) {
                (run.status.deletion, is_deleted) = (Some(request), true);
            }
            let is_there = |key: &Key| self.keys.contains_key(self.members[key].custom.uid());
            let mut histories = machine.keys().iter().zip(&machine.record().histories);
            run.is_due_a_receipt &= histories.all(|(key, it)| is_there(key) || !it.state.exists());
        }
        let replan = self.replan(&order);
        let members = || order.iter().map(|key| &self.members[key]);
        let is_cut = self.run.as_ref().is_some_and(|run| order.len() < run.size)
            || members().any(|member| member.custom.is_deleted());
        let flawed = members().find_map(|it| Some((&it.custom.object.name, it.flaw.as_ref()?)));
        let reasons = [
            members().any(|member| member.custom.asks_to_stop).then_some(Stop::Interrupted),
            is_deleted.then_some(Stop::Deleted),
            is_cut.then(|| Stop::Broken("one of the run's objects was deleted".into())),
            flawed.map(|(name, flaw)| Stop::Broken(format!("{name}: {}", flaw.message))),
        ];
        // The first object has the run's own status.
        let first =
            Input::Resave(order.iter().copied().take(1).filter(|_| self.run.is_some()).collect());
        self.write_at_leisure();
        [replan, first].into_iter().chain(reasons.into_iter().flatten().map(Input::Stop)).collect()
    }

    fn replan(&mut self, order: &[Key]) -> Input {
        let customs = Vec::from_iter(order.iter().map(|key| &self.members[key].custom));
        let (plan, mut flaws) = custom::plan_of(&customs);
        for (index, object) in plan.objects().iter().enumerate() {
            flaws.extend(agents::flaws(index, object));
            let objection = agents::objection_to_pods(object);
            flaws.extend(objection.map(|it| Flaw::new(index, "spec.agent.uses", it)));
            flaws.extend(customs[index].unreadable.as_ref().map(|it| Flaw::new(index, "spec", it)));
        }
        // There is no need to wait for a Resource that only stands in the way.
        flaws.retain(|flaw| flaw.missing.is_none() || !flaw.path.contains(&"conflictsWith".into()));
        // Of an object's flaws, the last is shown: the one that waiting cannot mend.
        flaws.sort_by_key(|flaw| flaw.missing.is_none());
        let mut flaws: HashMap<_, _> = flaws.into_iter().map(|flaw| (flaw.object, flaw)).collect();
        let seat = |(index, &key): (usize, &Key)| {
            let is_untidy = self.has_unwanted_jobs(&self.members[&key]);
            let member = self.members.get_mut(&key)?;
            member.flaw = flaws.remove(&index);
            let (deleted, abandoned) = (member.custom.is_deleted(), member.custom.is_abandoned);
            let (barred, expires) = (member.flaw.is_some(), member.custom.asks_to_expire);
            let wishes = Wishes { deleted, abandoned, barred, expires };
            Some(Seat { key, past: member.past.take(), wishes, is_untidy })
        };
        Input::Replan(Arc::new(plan), order.iter().enumerate().filter_map(seat).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.world.monitor.running.dec_by(self.running);
        self.world.loans.enter(&self.header.id, Vec::new());
    }
}

//! The objects that share an engine: those of one run, or all that belong to none.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use testrig_core::engine::{Decision, Engine, Options};
use testrig_core::outcome::Action;
use testrig_core::plan::Plan;
use testrig_core::record::{Event, Header, Settings, Stop};
use testrig_kube::Removal;
use testrig_step::clock::now;
use testrig_step::mask::Secrets;
use tokio::sync::watch;
use tokio::time::Instant;

use super::member::{Member, Uid};
use super::{World, announce};
use crate::custom::Custom;
use crate::guard::Guarded;
use crate::status::{self, RunStatus};

pub struct Group {
    pub header: Header,
    /// Absent for the objects that belong to no run.
    pub run: Option<Run>,
    pub members: HashMap<Uid, Box<Member>>,
    /// The members, in the order of the plan.
    pub order: Vec<Uid>,
    pub plan: Arc<Plan>,
    pub engine: Engine,
    /// The plan and the engine must be built again.
    pub is_stale: bool,
    pub secrets: Secrets,
    /// Members with something to write before anything is done for them.
    pub unrecorded: BTreeSet<Uid>,
    /// Members for which there may be something to do.
    pub active: BTreeSet<Uid>,
    /// Any member's message may be out of date.
    pub has_stale_messages: bool,
    /// How many members are at their chores.
    pub chores: usize,
}

pub struct Run {
    pub size: usize,
    /// It has been whole, or is being deleted. Until then, what its engine would decide is wrong.
    has_begun: bool,
    pub status: RunStatus,
    pub executor: Guarded,
    /// Its Jobs are being swept up, so none may start.
    pub is_closing: bool,
    /// Its members share a folder of evidence.
    evidence_writers: watch::Sender<()>,
}

impl Group {
    pub fn new(first: &Custom, world: &World) -> Self {
        let defaults = &world.config.settings;
        let mut header = first.membership.as_ref().map_or_else(
            || Header {
                id: first.run().into(),
                options: Options { destroy_tries: u32::MAX, ..Options::default() },
                settings: defaults.clone(),
                ..Header::default()
            },
            |membership| membership.header.clone(),
        );
        let Settings { default_image, testrig_image, .. } = &mut header.settings;
        for (image, default) in
            [(default_image, &defaults.default_image), (testrig_image, &defaults.testrig_image)]
        {
            if image.is_empty() {
                image.clone_from(default);
            }
        }
        header.settings.programs.clone_from(&defaults.programs);
        let run = first.membership.as_ref().map(|membership| Run {
            size: membership.size,
            has_begun: false,
            status: RunStatus::default(),
            executor: world.executor(&header.id, header.settings.clone(), Removal::of_run(&header)),
            is_closing: false,
            evidence_writers: watch::Sender::default(),
        });
        Self {
            header,
            run,
            members: HashMap::new(),
            order: Vec::new(),
            plan: Arc::default(),
            engine: Engine::new(Arc::default(), Options::default(), []),
            is_stale: true,
            secrets: Secrets::default(),
            unrecorded: BTreeSet::new(),
            active: BTreeSet::new(),
            has_stale_messages: false,
            chores: 0,
        }
    }

    pub fn admit(&mut self, mut member: Member) {
        member.memory.recall_into(&self.secrets);
        if let Some(run) = &self.run {
            member.evidence_writers = run.evidence_writers.clone();
        }
        if let (Some(run), Some(written)) = (&mut self.run, &member.written) {
            run.has_begun = true;
            run.status = written.run.clone().unwrap_or(std::mem::take(&mut run.status));
        }
        self.members.insert(member.custom.uid().into(), Box::new(member));
        self.is_stale = true;
    }

    /// When `--timeout` runs out.
    pub fn deadline(&self) -> Option<Instant> {
        let RunStatus { began, stop, ended, .. } = &self.run.as_ref()?.status;
        let applies = *began > 0 && stop.is_none() && ended.is_none();
        let spent = Duration::from_millis(now().saturating_sub(*began));
        let left = self.header.timeout.filter(|_| applies)?.0.saturating_sub(spent);
        // One that has passed must lie before any moment at which it is asked for.
        match left.is_zero() {
            true => Instant::now().checked_sub(Duration::from_secs(1)),
            false => Instant::now().checked_add(left),
        }
    }

    pub fn has_unwritten(&self) -> bool {
        self.has_stale_messages || !self.unrecorded.is_empty()
    }

    pub async fn turn(&mut self, world: &mut World, at_leisure: bool) {
        if let Some(run) = &mut self.run {
            run.has_begun = run.has_begun
                || self.members.len() >= run.size
                || self.members.values().any(|member| member.custom.asks_to_delete.is_some());
            if !run.has_begun {
                return;
            }
        }
        if let Some(limit) = self.header.timeout
            && self.deadline().is_some_and(|deadline| deadline <= Instant::now())
        {
            self.stop(Stop::TimedOut(limit));
        }
        if self.is_stale {
            self.rebuild();
        }
        self.write(world).await;
        if self.run.as_ref().is_none_or(|run| !run.is_closing && !run.status.released) {
            self.decide();
        }
        if at_leisure {
            self.find_stale_messages();
        }
        self.write(world).await;
        self.act(world);
    }

    /// The first reason stands, and a run that has ended stays as it ended.
    pub fn stop(&mut self, reason: Stop) {
        let Some(Run { status, .. }) = &mut self.run else { return };
        if status.stop.is_none() && status.ended.is_none() {
            status.stop = Some(reason);
            self.is_stale = true;
        }
    }

    fn decide(&mut self) {
        for uid in Vec::from_iter(self.active.iter().cloned()) {
            let Some(member) = self.members.get(&uid).filter(|it| it.custom.is_abandoned) else {
                continue;
            };
            let state = member.history.state;
            match state.running() {
                Some((Action::Destroy, _)) => member.cancel.request("It was abandoned".into()),
                None if state.is_stuck() => self.abandon(&uid),
                _ => {}
            }
        }
        while let Some(decision) = self.engine.decide() {
            let (Decision::Start(index, _)
            | Decision::Settle(index, _)
            | Decision::Cancel(index, _)) = decision;
            let (uid, at, name) = (self.order[index].clone(), now(), String::new());
            let Some(member) = self.members.get_mut(&uid) else { return };
            match decision {
                Decision::Start(_, Action::Destroy) if member.custom.is_abandoned => {
                    self.abandon(&uid)
                }
                Decision::Start(_, action) => {
                    (member.cancel, member.is_adopted) = Default::default();
                    if action != Action::Destroy {
                        member.outputs.clear();
                    }
                    self.record(&uid, &Event::Started { at, name, action });
                }
                Decision::Settle(_, verdict) => {
                    self.record(&uid, &Event::Settled { at, name, verdict })
                }
                Decision::Cancel(_, reason) => member.cancel.request(reason),
            }
        }
    }

    fn abandon(&mut self, uid: &str) {
        self.record(uid, &Event::Abandoned { at: now(), name: String::new() });
    }

    /// Adds an event to a member's history, which is written before anything follows from it.
    pub fn record(&mut self, uid: &str, event: &Event) {
        let Some(member) = self.members.get_mut(uid) else { return };
        member.history.apply(event, member.custom.object.retries());
        status::bound(&mut member.history);
        member.announcements.extend(announce::announcement(event, &member.history));
        if !self.is_stale {
            self.engine.update(member.index, member.history.state);
            // A deleted resource may have been waiting for this one to get off it.
            let below =
                self.plan.links(member.index).dependencies.iter().map(|&it| &self.order[it]);
            let is_deleted = |uid: &&Uid| self.members[*uid].custom.is_deleted();
            self.unrecorded.extend(below.filter(is_deleted).cloned());
        }
        self.unrecorded.insert(uid.into());
        self.active.insert(uid.into());
        self.has_stale_messages = true;
    }
}

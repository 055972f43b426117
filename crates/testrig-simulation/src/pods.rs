//! An executor whose pods do as their scripts say, and go on when their driver does not.

use std::time::Duration;

use futures::future::BoxFuture;
use testrig_core::outcome::{Action, Status};
use testrig_core::plan::Index;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Executor, Exit};
use testrig_step::frame::Frame;
use testrig_step::memory::SecretData;
use testrig_step::step::{Mode, Step, StepId};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::replica::Replica;
use crate::scenario::Bug;
use crate::world::{DriverId, Life, World};

#[derive(Default)]
pub struct Pod {
    /// Its place among the world's processes, once it has one.
    process: Option<usize>,
    /// It was told to stop, so it will not start.
    is_stopped: bool,
    /// The drivers that have a stream to it.
    streams: Vec<DriverId>,
    /// It is a service's, which only its destroy removes.
    is_service: bool,
}

pub struct Process {
    pub index: Index,
    pub id: StepId,
    /// Of the record by which it was started.
    pub store: usize,
    pub ends: Instant,
    /// Nothing if it was cut short.
    pub status: Option<Status>,
}

impl World {
    /// Does nothing to a pod that is gone, stopped or started.
    fn start(&mut self, step: &Step, label: &str, index: Index, by: &Pods) {
        let position = self.processes.len();
        let is_waiting = |pod: &&mut Pod| pod.process.is_none() && !pod.is_stopped;
        let Some(pod) = self.pods.get_mut(label).filter(is_waiting) else { return };
        pod.process = Some(position);
        let (id, script) = (step.id.clone(), &self.scenario.scripts[index]);
        let status = match id.action {
            Action::Test => script.endings[id.attempt as usize % 2],
            Action::Create if self.scenario.record.plan.object(index).retries() > 0 => {
                script.endings[id.attempt as usize % 2]
            }
            Action::Create => script.endings[0],
            Action::Diagnose => script.endings[1],
            Action::Destroy if id.attempt <= script.failing_destroys => Status::Failed,
            Action::Destroy => Status::Passed,
        };
        let ends = Instant::now() + Duration::from_millis(script.millis);
        self.log(format_args!("{} {} {} starts", id.action, id.name, id.attempt));
        let process = Process { index, id, store: by.store, ends, status: Some(status) };
        self.check_start(&process, by.replica.id);
        match (process.id.action, status) {
            (Action::Create, _) => drop(self.things.insert((index, process.id.generation))),
            (Action::Destroy, Status::Passed) => {
                self.things.remove(&(index, process.id.generation));
            }
            _ => {}
        }
        self.processes.push(process);
    }

    fn stop(&mut self, label: &str) {
        let Some(pod) = self.pods.get_mut(label) else { return };
        pod.is_stopped = true;
        let process = pod.process.map(|position| &mut self.processes[position]);
        if let Some(process) = process.filter(|process| process.ends > Instant::now()) {
            (process.ends, process.status) = (Instant::now(), None);
        }
    }

    pub fn remove_pod(&mut self, label: &str) {
        self.stop(label);
        let served = self.process_of(label).map(|it| (it.index, it.id.generation));
        if self.pods.remove(label).is_some_and(|pod| pod.is_service) {
            self.things.retain(|&thing| Some(thing) != served);
        }
    }

    pub fn lose_a_pod(&mut self) {
        let chosen = self.rng.usize(..=self.pods.len());
        let label = self.pods.keys().nth(chosen).cloned();
        if let Some(label) = label {
            self.is_disturbed |= self.pods[&label].is_service;
            self.remove_pod(&label);
        }
    }

    fn begin_warming(&mut self, step: &StepId, place: (DriverId, String)) {
        let is_leader = place.0 + 1 == self.drivers.len();
        let has_started = is_leader && self.processes.iter().any(|it| it.id == *step);
        if self.scenario.record.header.options.warm == 0 || has_started || !self.warm.insert(place)
        {
            self.fail(format!("{} is warmed twice, too late or unasked", step.name));
        }
    }

    fn check_cooled(&mut self, driver: DriverId) {
        if let Some((_, label)) = self.warm.iter().find(|it| it.0 == driver) {
            self.fail(format!("the run is closed while {label} is warm"));
        }
    }

    fn process_of(&self, label: &str) -> Option<&Process> {
        Some(&self.processes[self.pods.get(label)?.process?])
    }
}

#[derive(Clone)]
pub struct Pods {
    pub replica: Replica,
    pub store: usize,
}

impl Pods {
    async fn run_step(&self, step: &Step, evidence: &mut Evidence, cancel: &Cancel) -> Exit {
        let (label, replica, world) = (step.label(), &self.replica, &self.replica.world);
        let scenario = world.lock().scenario.clone();
        let Some(index) = scenario.record.plan.find(&step.id.name) else {
            return Exit::fault("it is not in the suite");
        };
        let (is_gated, is_new) = (scenario.scripts[index].is_gated, step.mode == Mode::Start);
        let make = |world: &mut World| {
            let pod = world.pods.entry(label.clone()).or_default();
            pod.is_service = step.service.is_some();
            pod.process.is_none()
        };
        let mut is_fresh = false;
        if is_new && is_gated {
            is_fresh = replica.request(make).await;
            evidence.launched(&label);
        } else if is_new {
            evidence.launched(&label);
            if let Err(exit) = self.go(step, cancel).await {
                return exit.unstarted();
            }
            world.change(|world| (make(world), world.start(step, &label, index, self)));
        }
        replica.moment().await;
        if step.gate.confirm().await.is_ok() {
            self.attach(&label);
        }
        if is_gated {
            match self.go(step, cancel).await {
                Ok(()) => world.change(|world| world.start(step, &label, index, self)),
                Err(exit) if is_fresh => return exit.unstarted(),
                Err(_) => {}
            }
        }
        let mut exit = self.collect(&label, evidence, cancel).await;
        exit.unstarted = scenario.bug == Some(Bug::CancelledEntrypointUnstarted)
            && !is_gated
            && exit.ending == Ending::Terminated;
        exit
    }

    /// A driver that is paused within the instant between Go and a start cannot be fenced, so
    /// one that has been paused asks again.
    async fn go(&self, step: &Step, cancel: &Cancel) -> Result<(), Exit> {
        step.go(cancel).await?;
        self.replica.awake().await;
        step.go(cancel).await
    }

    fn attach(&self, label: &str) {
        self.replica.world.change(|world| {
            let displaces = !world.has(Bug::LingeringStream);
            if let Some(pod) = world.pods.get_mut(label) {
                pod.streams.retain(|&older| !displaces || older > self.replica.id);
                pod.streams.push(self.replica.id);
            }
        });
    }

    async fn collect(&self, label: &str, evidence: &mut Evidence, cancel: &Cancel) -> Exit {
        let world = &self.replica.world;
        let ends = world.lock().process_of(label).map(|process| process.ends);
        if ends.is_some() {
            evidence.accept(Frame::Outputs(b"made=yes\n".into())).await;
        }
        tokio::select! {
            biased;
            () = sleep_until(ends.unwrap_or_else(Instant::now)) => {}
            () = cancel.requested() => {}
        }
        let collect = |world: &mut World| {
            world.stop(label);
            if !world.pods.contains_key(label) {
                world.is_disturbed = true;
                return Exit::fault("Pod not found");
            }
            match world.process_of(label).and_then(|process| process.status) {
                Some(Status::Passed) => Ending::Exited(0).into(),
                Some(Status::Failed) => Ending::Exited(1).into(),
                Some(Status::Skipped) => Exit { message: "no".into(), ..Ending::Exited(2).into() },
                Some(Status::Other) => Ending::OutOfMemory.into(),
                None => Ending::Terminated.into(),
            }
        };
        self.replica.request(collect).await
    }

    /// A pod with a stream that nobody reads cannot be taken down.
    async fn remove(&self, label: &str) {
        let (world, me) = (&self.replica.world, self.replica.id);
        let is_stalled = |world: &World| {
            let streams = world.pods.get(label).map_or(&[][..], |pod| &pod.streams);
            let is_asleep = |&it: &DriverId| world.drivers[it] == Life::Paused(None);
            streams.contains(&me) && streams.iter().any(is_asleep)
        };
        world.until(|world| !is_stalled(world)).await;
        world.change(|world| world.remove_pod(label));
    }

    pub async fn remove_all(&self) {
        let of_steps = |world: &mut World| {
            Vec::from_iter(world.pods.iter().filter(|it| !it.1.is_service).map(|it| it.0.clone()))
        };
        let labels = self.replica.request(of_steps).await;
        for label in labels {
            self.remove(&label).await;
        }
    }
}

impl Executor for Pods {
    fn secret<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<SecretData>> {
        Box::pin(async move { anyhow::bail!("there is no Secret {name}") })
    }

    fn is_absent<'a>(&'a self, label: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(self.replica.request(|world| !world.pods.contains_key(label)))
    }

    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit> {
        Box::pin(self.run_step(step, evidence, cancel))
    }

    fn warm(&self, step: Step, unwanted: CancellationToken) -> BoxFuture<'static, ()> {
        let (replica, place) = (self.replica.clone(), (self.replica.id, step.label()));
        replica.world.change(|world| world.begin_warming(&step.id, place.clone()));
        Box::pin(async move {
            unwanted.cancelled().await;
            replica.moment().await;
            replica.world.change(|world| world.warm.remove(&place));
        })
    }

    fn follow<'a>(
        &'a self,
        step: &'a Step,
        _: &'a mut Evidence,
        stop: &'a Cancel,
        leave: &'a CancellationToken,
    ) -> BoxFuture<'a, Option<Exit>> {
        Box::pin(leave.run_until_cancelled(async {
            let label = step.label();
            tokio::select! {
                biased;
                () = self.replica.world.until(|it| !it.pods.contains_key(&label)) => {
                    Exit::fault("Pod not found")
                }
                () = stop.requested() => Ending::Terminated.into(),
            }
        }))
    }

    fn ask_again<'a>(&'a self, _: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(self.replica.request(|_| Ok(())))
    }

    fn remove_service<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            self.replica.awake().await;
            self.replica.world.lock().check_stopping(&step.id, self.replica.id);
            self.replica.moment().await;
            self.remove(&step.label()).await;
            self.replica.moment().await;
            Ok(())
        })
    }

    fn release<'a>(&'a self, step: &'a Step, _: Status) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            self.replica.awake().await;
            self.replica.world.lock().check_release(&step.id, self.store, self.replica.id);
            self.replica.moment().await;
            self.remove(&step.label()).await;
            self.replica.moment().await;
        })
    }

    fn close(&self, _: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(async {
            self.replica.world.lock().check_cooled(self.replica.id);
            self.remove_all().await;
            Ok(Vec::new())
        })
    }
}

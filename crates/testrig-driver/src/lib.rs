//! The one loop that drives a run. Internal to testrig, with no stable interface.
//!
//! A [`Driver`] hands each piece of news to its [`RunMachine`] and carries out the effects that
//! come back. It decides nothing, and orders no writes. What differs between the CLI and the
//! controller is behind [`Store`], [`Vault`], [`Lease`], [`Observer`] and [`Site`].

mod host;
mod ports;
mod steps;
mod survivors;
mod tenure;
mod warming;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::OptionFuture;
use testrig_core::machine::{Effect, Input, Key, RunMachine};
use testrig_core::record::Stop;
use testrig_step::perform::Performed;
use testrig_step::survivor::Survivor;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use ports::{Lease, Listener, Neighbours, Observer, Place, Site, Store, Vault};
use steps::{Attended, Unreleased};
pub use tenure::Tenure;
use warming::WarmPlaces;

/// The most news that is taken in before the machine gets a turn.
const BATCH: usize = 1000;

/// What the driver's tasks tell it.
enum News {
    Input(Input),
    /// There is nothing after a fault of testrig's own.
    Ended(Key, Option<Box<Performed>>),
}

/// Drives one run. Dropping it ends its tasks and leaves the steps running, as a crash would.
pub struct Driver<W> {
    machine: RunMachine,
    world: W,
    lease: Arc<dyn Lease>,
    /// When `--timeout` runs out.
    deadline: Option<Instant>,
    attended: BTreeMap<Key, Attended>,
    unreleased: BTreeMap<Key, Unreleased>,
    survivors: BTreeMap<Key, Survivor>,
    warm: WarmPlaces,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<News>,
    news: mpsc::UnboundedReceiver<News>,
}

impl<W: Store + Observer + Site + 'static> Driver<W> {
    /// Nothing is done until [`Driver::run`].
    pub fn new(machine: RunMachine, world: W, lease: Arc<dyn Lease>) -> Self {
        let (sender, news) = mpsc::unbounded_channel();
        let (deadline, attended, unreleased, survivors, warm, tasks) = Default::default();
        Self {
            machine,
            world,
            lease,
            deadline,
            attended,
            unreleased,
            survivors,
            warm,
            tasks,
            sender,
            news,
        }
    }

    /// Lets the run's `--timeout`, if it has one, run out at `deadline`.
    pub fn time_out_at(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// Hands the machine an input.
    pub fn tell(&mut self, input: Input) {
        match &input {
            Input::Replan(_, seats) => self.trace(format_args!("input Replan({})", seats.len())),
            input => self.trace(format_args!("input {input:?}")),
        }
        self.machine.handle(input, self.world.now());
    }

    /// Returns once the machine is over, and the last of its effects is carried out. If the
    /// future is dropped, the driver is good only for [`Driver::into_parts`].
    pub async fn run(&mut self) {
        let lease = self.lease.clone();
        let mut lost = std::pin::pin!(lease.tenure().lost());
        loop {
            if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some()
                && let Some(limit) = self.machine.record().header.timeout
            {
                self.tell(Input::Stop(Stop::TimedOut(limit)));
            }
            while let Some(effect) = self.machine.next_effect(self.world.now()) {
                self.carry_out(effect).await;
            }
            if self.machine.is_over() {
                break;
            }
            tokio::select! {
                biased;
                () = &mut lost => self.tell(Input::Deposed),
                Some(()) = OptionFuture::from(self.deadline.map(sleep_until)) => {}
                inputs = self.world.requests(&self.machine) => {
                    inputs.into_iter().for_each(|input| self.tell(input));
                }
                Some(news) = self.news.recv() => self.hear(news),
            }
            for _ in 0..BATCH {
                let Ok(news) = self.news.try_recv() else { break };
                self.hear(news);
            }
            while self.tasks.try_join_next().is_some() {}
        }
        if self.machine.is_deposed() {
            self.tasks.abort_all();
        }
        self.leave_survivors(..).await;
        while self.tasks.join_next().await.is_some() {}
    }

    /// Ends whatever is still under way.
    pub fn into_parts(self) -> (RunMachine, W) {
        (self.machine, self.world)
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Input(input) => self.tell(input),
            News::Ended(key, performed) => self.conclude(key, performed),
        }
    }

    async fn carry_out(&mut self, effect: Effect) {
        self.trace(format_args!("effect {effect:?}"));
        match effect {
            Effect::Show(key, event) => self.world.event(&self.machine, key, &event),
            Effect::ShowOfRun(event) => self.world.event_of_run(&self.machine, &event),
            Effect::Save(changes) => {
                let saved = self.world.save(&self.machine, changes).await;
                self.tell(Input::Saved(saved));
            }
            Effect::Prepare(key, origin) => self.prepare(key, origin),
            Effect::Warm(key) => self.warm(key),
            Effect::Cool(key) => self.warm.cool(key),
            Effect::Renew(key) => self.renew(key),
            Effect::Recall(key) => self.recall(key),
            Effect::Go(key) => self.attended.get(&key).into_iter().for_each(|it| it.go.cancel()),
            Effect::Cancel(key, reason) => {
                self.attended.get(&key).inspect(|step| step.cancel.request(reason));
            }
            Effect::Tidy { key, release, forget } => self.tidy(key, release, forget),
            Effect::Dismiss { key, release } => {
                self.unreleased.remove(&key);
                let leaving = self.leave_survivors(key..=key);
                let dismissal = self.world.dismiss(key, release);
                self.tasks.spawn(self.fenced(leaving.then(|()| dismissal)).map(drop));
            }
            Effect::Sweep => {
                self.spawn(self.fenced(self.world.sweep()).map(|_| News::Input(Input::Swept)));
            }
            Effect::Close => {
                if let Some(loss) = self.world.lost_evidence(&self.machine) {
                    self.tell(Input::Stop(Stop::Broken(loss)));
                }
                let (leaving, closing) =
                    (self.leave_survivors(..), self.world.close(&self.machine));
                let closing = self.fenced(leaving.then(|()| closing));
                let closing = self.warm.settled().then(|()| closing);
                self.spawn(closing.map(|closed| {
                    News::Input(Input::Closed(closed.flatten().map_err(|it| format!("{it:#}"))))
                }));
            }
        }
    }

    /// Does `work` only if this driver still has the lease.
    fn fenced<T, F: Future<Output = T>>(
        &self,
        work: F,
    ) -> impl Future<Output = anyhow::Result<T>> + use<W, T, F> {
        let lease = self.lease.clone();
        async move {
            lease.confirm().await?;
            Ok(work.await)
        }
    }

    fn spawn(&mut self, work: impl Future<Output = News> + Send + 'static) {
        let sender = self.sender.clone();
        self.tasks.spawn(work.map(move |news| drop(sender.send(news))));
    }

    fn trace(&self, what: std::fmt::Arguments) {
        let run = &self.machine.record().header.id;
        tracing::debug!("{run}: {}", self.world.secrets().masker().mask_text(&what.to_string()));
    }
}

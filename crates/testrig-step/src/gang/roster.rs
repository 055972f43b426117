//! Where the ranks of a gang wait for each other, and through which they reach their driver.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::watch;

use super::tag;
use crate::evidence::{Host, Notice};
use crate::executor::Gate;
use crate::memory::Memory;

/// How far each rank has got.
pub struct Roster(watch::Sender<Vec<Progress>>);

#[derive(Clone, Default)]
struct Progress {
    handle: Option<String>,
    /// What keeps it from starting.
    obstacle: Option<String>,
    address: Option<String>,
    is_ready: bool,
}

impl Roster {
    pub(super) fn new(size: usize) -> Self {
        Self(watch::Sender::new(vec![Progress::default(); size]))
    }

    /// Says that `rank` is placed at `address`, and gives the addresses of all once they are.
    pub async fn meet(&self, rank: u32, address: String) -> Vec<String> {
        self.change(rank, |own| (own.address, own.obstacle) = (Some(address), None));
        self.until_placed().await;
        self.0.borrow().iter().filter_map(|it| it.address.clone()).collect()
    }

    /// What keeps the first rank that is held up from starting.
    pub fn obstacle(&self) -> Option<String> {
        let describe = |(rank, it): (usize, &Progress)| {
            it.obstacle.as_ref().map(|obstacle| format!("rank {rank}: {obstacle}"))
        };
        self.0.borrow().iter().enumerate().find_map(describe)
    }

    pub(super) async fn until_placed(&self) {
        self.until_all(|it| it.address.is_some()).await;
    }

    /// An adopted rank may have passed long ago, and nobody needs to wait for it.
    pub(super) fn excuse(&self, rank: u32) {
        self.change(rank, |own| {
            own.address.get_or_insert_default();
            own.is_ready = true;
        });
    }

    async fn until_all(&self, condition: fn(&Progress) -> bool) {
        let _ = self.0.subscribe().wait_for(|all| all.iter().all(condition)).await;
    }

    fn change(&self, rank: u32, change: impl FnOnce(&mut Progress)) {
        self.0.send_modify(|all| change(&mut all[rank as usize]));
    }

    /// That of rank 0, but not before all are launched: a saved handle says that nothing is left
    /// to make.
    fn handle(&self) -> Option<String> {
        let all = self.0.borrow();
        all.first()?.handle.clone().filter(|_| all.iter().all(|it| it.handle.is_some()))
    }
}

/// The driver, as one rank sees it.
pub(super) struct Seat {
    pub rank: u32,
    pub roster: Arc<Roster>,
    pub host: Arc<dyn Host>,
    pub gate: Arc<dyn Gate>,
}

impl Seat {
    /// One rank's progress must not hide what holds up another.
    fn show_start(&self, obstacle: Option<&str>, otherwise: Notice) {
        self.roster.change(self.rank, |own| own.obstacle = obstacle.map(String::from));
        match self.roster.obstacle() {
            Some(obstacle) => self.host.notice(Notice::Waiting(&obstacle)),
            None => self.host.notice(otherwise),
        }
    }
}

impl Host for Seat {
    fn remember<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        if self.rank == 0 { self.host.remember(memory) } else { Box::pin(async { Ok(()) }) }
    }

    fn notice(&self, notice: Notice) {
        match notice {
            Notice::Launched(handle) => {
                self.roster.change(self.rank, |own| own.handle = Some(handle.into()));
                self.roster.handle().inspect(|handle| self.host.notice(Notice::Launched(handle)));
            }
            Notice::Waiting(obstacle) => self.show_start(Some(obstacle), notice),
            Notice::Starting(_) => self.show_start(None, notice),
            Notice::Running if self.rank > 0 => {}
            Notice::Progress(line) => self.host.notice(Notice::Progress(&(tag(self.rank) + line))),
            _ => self.host.notice(notice),
        }
    }
}

impl Gate for Seat {
    fn go(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            self.roster.change(self.rank, |own| own.is_ready = true);
            self.roster.until_all(|it| it.is_ready).await;
            self.gate.go().await
        })
    }

    fn confirm(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        self.gate.confirm()
    }
}

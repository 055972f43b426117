//! Gives the pod of a rank the addresses of its gang, before it may start.

use std::time::Duration;

use anyhow::ensure;
use testrig_core::duration::Period;
use testrig_step::executor::Exit;
use testrig_step::gang::Roster;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};

use super::{Follower, Refusals};
use crate::job::COLLECTOR;
use crate::pod::{PEERS_WRITTEN, peers_command};
use crate::requests::RETRY_PAUSE;
use crate::watches::PodView;

const ANSWER_TIME: Duration = Duration::from_secs(30);

impl Follower<'_> {
    /// Returns once the pod has them, or has no more use for them and says why itself.
    pub async fn introduce(&self) -> Result<(), Exit> {
        let Some(roster) = &self.step.roster else { return Ok(()) };
        tokio::select! {
            biased;
            () = self.cancel.requested() => Ok(()),
            told = async { self.tell(self.meet(roster).await?).await } => told,
            () = self.until_pod(|pod| pod.deleted || pod.has_ended(self.shape.container)) => Ok(()),
        }
    }

    async fn meet(&self, roster: &Roster) -> Result<Vec<String>, Exit> {
        let address = |pod: &PodView| pod.status.pod_ip.clone();
        let meet = async {
            self.until_pod(|pod| address(pod).is_some()).await;
            let own = self.view.borrow().pod.as_ref().and_then(address);
            roster.meet(self.step.id.rank, own.unwrap_or_default()).await
        };
        // The others may take the timeout to be scheduled and again to start. They would wait for
        // a quota or a queue without limit, but this pod holds room meanwhile.
        let limit = Period(self.settings.start_timeout.0.saturating_mul(2));
        timeout(limit.0, meet).await.map_err(|_| {
            let obstacle = roster.obstacle().map(|it| format!("; {it}")).unwrap_or_default();
            Exit::fault(format!("The rest of its gang was not placed within {limit}{obstacle}"))
        })
    }

    async fn tell(&self, peers: Vec<String>) -> Result<(), Exit> {
        let command = peers_command(self.testrig(), peers);
        let (began, mut refusals) = (Instant::now(), Refusals::default());
        while let Err(cause) = self.tell_once(command.clone()).await {
            if let Some(refusal) = refusals.last_word(&cause) {
                return Err(Exit::fault(refusal));
            }
            let limit = self.settings.start_timeout;
            if began.elapsed() > limit.0 {
                let message = format!("TESTRIG_PEERS was not written within {limit}: {cause:#}");
                return Err(Exit::fault(message));
            }
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    async fn tell_once(&self, command: Vec<String>) -> anyhow::Result<()> {
        let (mut link, mut answer) = (self.exec(COLLECTOR, command).await?, Vec::new());
        timeout(ANSWER_TIME, link.frames.read_to_end(&mut answer)).await??;
        drop(link);
        ensure!(
            answer == PEERS_WRITTEN,
            "the pod's testrig cannot write it, or is too old for gangs"
        );
        Ok(())
    }
}

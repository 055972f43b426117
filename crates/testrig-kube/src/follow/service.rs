//! Waits for a service to stand, by running its attendant in the server's own container.

use std::net::IpAddr;

use anyhow::Context;
use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_step::evidence::Evidence;
use testrig_step::executor::Exit;
use testrig_step::service::{self, Attended, Surroundings};
use tokio::io::AsyncReadExt;

use super::Follower;
use crate::pod;

impl Follower<'_> {
    /// Leaves the server running, unless it has ended by itself.
    pub async fn until_attended(&self, evidence: &mut Evidence) -> Exit {
        let first = service::first_of(self.until_ended(evidence), self.attend()).await;
        service::conclude(self.step, first, evidence).await
    }

    /// Of a service that has stood before.
    pub async fn ask_again(&self) -> anyhow::Result<()> {
        let host = self.address().filter(|_| !self.has_ended()).context("it has ended")?;
        service::answer(&self.output_of(service::asking_again(self.attendant(host))).await?)
    }

    async fn attend(&self) -> Attended {
        self.until_pod(|pod| pod.status.pod_ip.is_some()).await;
        let Some(host) = self.address() else { return std::future::pending().await };
        service::attend(self.step, host, || self.output_of(self.attendant(host))).await
    }

    fn address(&self) -> Option<IpAddr> {
        self.view.borrow().pod.as_ref()?.status.pod_ip.as_ref()?.parse().ok()
    }

    async fn output_of(&self, command: Vec<String>) -> anyhow::Result<Vec<u8>> {
        let (mut link, mut printed) = (self.exec(self.shape.container, command).await?, Vec::new());
        link.frames.read_to_end(&mut printed).await?;
        drop(link);
        Ok(printed)
    }

    fn attendant(&self, host: IpAddr) -> Vec<String> {
        let is_wrapped = self.shape.is_wrapped();
        let is_own_image = self.step.agent.image.as_ref().unwrap_or(&self.settings.default_image)
            == &self.settings.testrig_image;
        let (flag, folder) =
            (pod::started_flag(), self.step.freight.working_folder(pod::FREIGHT.as_ref()));
        let around = Surroundings {
            inputs: pod::INPUTS.as_ref(),
            workspace: &pod::workspace(),
            testrig: if is_wrapped && !is_own_image { pod::INSTALLED } else { TESTRIG_BINARY }
                .as_ref(),
            host,
            started_flag: is_wrapped.then_some(&flag),
            folder: folder.as_deref().filter(|_| is_wrapped),
        };
        service::attendant(self.step, &around)
    }
}

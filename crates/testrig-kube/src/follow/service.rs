//! Waits for a service to stand, by running its attendant in the server's own container.

use std::net::IpAddr;

use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_step::evidence::Evidence;
use testrig_step::executor::Exit;
use testrig_step::service::{self, Attended, Surroundings};
use tokio::io::AsyncReadExt;

use super::Follower;
use crate::pod;
use crate::watches::PodView;

impl Follower<'_> {
    /// Leaves the server running, unless it has ended by itself.
    pub async fn until_attended(&self, evidence: &mut Evidence) -> Exit {
        let first = service::first_of(self.until_ended(evidence), self.attend()).await;
        service::conclude(self.step, first, evidence).await
    }

    async fn attend(&self) -> Attended {
        let address = |pod: &PodView| pod.status.pod_ip.as_ref()?.parse::<IpAddr>().ok();
        self.until_pod(|pod| address(pod).is_some()).await;
        let known = self.view.borrow().pod.as_ref().and_then(address);
        let Some(host) = known else { return std::future::pending().await };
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
        let command = service::attendant(self.step, &around);
        let run = || async {
            let mut link = self.exec(self.shape.container, command.clone()).await?;
            let mut report = Vec::new();
            link.frames.read_to_end(&mut report).await?;
            drop(link);
            Ok(report)
        };
        service::attend(self.step, host, run).await
    }
}

//! What a step's node can do to it: stop answering, or be of another architecture than its image.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use testrig_step::executor::{Ending, Exit};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Follower, OUTAGE, expiry};
use crate::connection::Connection;
use crate::requests::{code, once};
use crate::signs::is_foreign_program;
use crate::watches::{PodView, View};

/// How long a node may stay silent about a pod that should have ended.
const NODE_PATIENCE: Duration = Duration::from_secs(60);
const PROBE_PAUSE: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for the one line with which a runtime says that it cannot run a program.
const COMPLAINT_BYTES: i64 = 512;

/// Completes once the pod's node has not answered for [`NODE_PATIENCE`], while the API server did.
pub(crate) async fn until_node_is_lost(connection: &Connection, view: &watch::Receiver<View>) {
    let mut heard = Instant::now();
    while heard.elapsed() < NODE_PATIENCE {
        sleep(PROBE_PAUSE).await;
        let pod = view.borrow().pod.clone();
        if !is_silent(connection, pod.unwrap_or_default()).await {
            heard = Instant::now();
        }
    }
}

/// A log comes from the kubelet, and takes no right to look at nodes.
async fn is_silent(connection: &Connection, pod: PodView) -> bool {
    let container = pod.first_container.clone();
    let read = timeout(PROBE_TIMEOUT, start_of_log(connection, &pod, &container)).await;
    let has_failed = match read {
        Ok(read) => read.err().as_ref().and_then(code).is_some_and(|code| code >= 500),
        Err(_) => true,
    };
    has_failed && once(connection.client.apiserver_version()).await.is_ok()
}

async fn start_of_log(
    connection: &Connection,
    pod: &PodView,
    container: &str,
) -> kube::Result<String> {
    let (container, limit_bytes) = (Some(container.to_owned()), Some(COMPLAINT_BYTES));
    let params = LogParams { container, limit_bytes, ..LogParams::default() };
    once(connection.api::<Pod>().logs(&pod.name, &params)).await
}

impl Follower<'_> {
    /// Nothing until the pod is scheduled.
    pub fn node(&self) -> Option<String> {
        self.view.borrow().pod.as_ref()?.node.clone()
    }

    /// Completes if the step should be over, and its node cannot be asked.
    pub(super) async fn until_stranded(&self) -> Exit {
        let limit = self.step.agent.timeout.map(|limit| limit.0);
        let why = tokio::select! {
            () = self.until_pod(|pod| pod.deleted) => "its pod was deleted",
            () = expiry(Instant::now(), limit) => "the step's timeout passed",
        };
        until_node_is_lost(self.connection, &self.view).await;
        self.is_stranded.cancel();
        let (node, seconds) = (self.node().unwrap_or_default(), NODE_PATIENCE.as_secs());
        Exit::fault(format!("Lost the node {node}: it has not answered for {seconds}s since {why}"))
    }

    /// Completes if only a watch could tell of the step's end, and that has long been failing.
    pub(super) async fn until_unwatched(&self) -> Exit {
        let mut view = self.view.clone();
        let failure = |view: &View| view.watch_failure.as_ref().map(|it| it.message.clone());
        while !self.shape.is_wrapped() && view.wait_for(|it| failure(it).is_some()).await.is_ok() {
            if timeout(OUTAGE, view.wait_for(|it| failure(it).is_none())).await.is_err() {
                let (job, cause) = (self.job, failure(&self.view.borrow()).unwrap_or_default());
                return Exit::fault(format!("Lost contact with the pod of Job {job}: {cause}"));
            }
        }
        std::future::pending().await
    }

    /// Tells an image that the node cannot run from a step that failed.
    pub async fn explain_foreign_image(&self, exit: Exit) -> Exit {
        let complaint = match &exit.ending {
            Ending::Fault(cause) if is_foreign_program(cause) => Some(cause.clone()),
            Ending::Fault(_) => self.complaint_of_runtime().await,
            Ending::Exited(_) if !self.shape.is_wrapped() => self.complaint_of_runtime().await,
            _ => None,
        };
        let Some(complaint) = complaint else { return exit };
        let ending = Ending::Fault(format!(
            "{complaint}\nThe node {} cannot run this program: the image is for another \
             architecture, or a script lacks its #! line. Use an image for that node, or choose \
             other nodes by kubernetes.io/arch in `nodeSelector`",
            self.node().unwrap_or_default()
        ));
        Exit { ending, ..exit }
    }

    /// runc finds out only once the container counts as started, so it says this in its log.
    async fn complaint_of_runtime(&self) -> Option<String> {
        let pod = self.view.borrow().pod.clone()?;
        pod.end_of(self.shape.container).filter(|it| matches!(it.exit_code, 1 | 255))?;
        let log = start_of_log(self.connection, &pod, self.shape.container).await.ok()?;
        let line = log.trim();
        (line.starts_with("exec ") && line.lines().count() == 1 && is_foreign_program(line))
            .then(|| line.to_owned())
    }
}

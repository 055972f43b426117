//! Following a probe's pod, and giving up on one that will not get on.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ContainerState, Event, Node, Pod};
use kube::Api;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use testrig_kube::signs;
use tokio::time::{Instant, interval_at, sleep_until};

use super::{PROBE_CONTAINER, Workloads, address, node_of};
use crate::cluster::{self, explain, find_obstacle, request};
use crate::nodes;
use crate::validators::Inconclusive;

/// How long a pod may stay unschedulable, or its image fail to pull for a reason that will last.
const PATIENCE: Duration = Duration::from_secs(30);
/// A pod's status stands still when its node dies.
const NODE_POLL: Duration = Duration::from_secs(10);

/// A pod whose container has run.
pub(in crate::validators) struct Ended {
    /// As admission left it.
    pub pod: Pod,
    pub exit_code: i32,
}

impl Workloads {
    pub async fn until_running(&self, name: &str) -> Result<Pod> {
        self.wait(name, "start", |pod| match state(pod)? {
            ContainerState { terminated: Some(end), .. } => {
                Some(Err(anyhow!("Pod {name} ended early with exit code {}", end.exit_code)))
            }
            ContainerState { running: Some(_), .. } if address(pod).is_ok() => {
                Some(Ok(pod.clone()))
            }
            _ => None,
        })
        .await
    }

    pub async fn until_ended(&self, name: &str) -> Result<Ended> {
        self.wait(name, "finish", |pod| {
            let end = state(pod)?.terminated.as_ref()?;
            Some(match end.reason.as_deref() {
                Some("StartError") => {
                    Err(anyhow!("Pod {name} could not start: {}", explain(&None, &end.message)))
                }
                _ => Ok(Ended { pod: pod.clone(), exit_code: end.exit_code }),
            })
        })
        .await
    }

    /// As it is at this moment.
    pub async fn pod(&self, name: &str) -> Result<Pod> {
        request(&format!("get pod {name}"), self.pods.get(name)).await
    }

    /// Watches a pod until `reached` has an answer, or the pod will clearly never get there.
    async fn wait<T>(
        &self,
        name: &str,
        goal: &str,
        reached: impl Fn(&Pod) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut changes = pin!(watcher::watch_object(self.pods.clone(), name).default_backoff());
        let mut looks = interval_at(Instant::now() + NODE_POLL, NODE_POLL);
        let (mut obstacle, mut node, mut throttled) = (None, None::<String>, false);
        let mut give_up = self.deadline;
        loop {
            let change = tokio::select! {
                Some(change) = changes.next() => change,
                () = sleep_until(give_up) => break,
                _ = looks.tick() => {
                    if let Some(node) = &node && self.is_down(node).await {
                        bail!("Pod {name} cannot {goal}: node {node} is not Ready");
                    }
                    continue;
                }
            };
            let pod = match change {
                Ok(Some(pod)) => pod,
                Ok(None) => {
                    bail!(Inconclusive(format!("Pod {name} was deleted before it could {goal}")))
                }
                Err(error) => {
                    eprintln!("watching pod {name}: {error}");
                    continue;
                }
            };
            if let Some(answer) = reached(&pod) {
                return answer;
            }
            if let Some(status) =
                pod.status.as_ref().filter(|s| s.phase.as_deref() == Some("Failed"))
            {
                bail!("Pod {name} failed: {}", explain(&status.reason, &status.message));
            }
            node = node_of(&pod).map(String::from);
            obstacle = find_obstacle(&pod);
            throttled = obstacle.as_deref().is_some_and(|it| is_throttled(it, throttled));
            give_up = match obstacle {
                Some(_) if !throttled => give_up.min(Instant::now() + PATIENCE),
                _ => self.deadline,
            };
        }
        match obstacle {
            Some(it) if is_pull(&it) => {
                bail!(Inconclusive(format!("Pod {name} cannot {goal}: {it}")))
            }
            Some(it) => bail!("Pod {name} cannot {goal}: {it}"),
            None => bail!("Pod {name} did not {goal} in time{}", self.last_warning(name).await),
        }
    }

    async fn is_down(&self, name: &str) -> bool {
        let api = Api::<Node>::all(self.client.clone());
        let found = request("get a node", api.get_opt(name)).await;
        found.is_ok_and(|node| !node.is_some_and(|node| nodes::is_ready(&node)))
    }

    /// Only an event tells of a sandbox or a device that could not be set up.
    async fn last_warning(&self, pod: &str) -> String {
        let events = Api::<Event>::namespaced(self.client.clone(), &self.namespace);
        let which =
            ListParams::default().fields(&format!("involvedObject.name={pod},type=Warning"));
        let last = cluster::list(&events, which).await.unwrap_or_default().pop();
        last.map(|it| format!(": {}", explain(&it.reason, &it.message))).unwrap_or_default()
    }
}

fn is_pull(obstacle: &str) -> bool {
    ["ErrImage", "ImagePullBackOff", "RegistryUnavailable"]
        .iter()
        .any(|it| obstacle.starts_with(it))
}

/// Older kubelets do not say what a back-off is for, so that keeps the answer from `before`.
fn is_throttled(obstacle: &str, before: bool) -> bool {
    is_pull(obstacle)
        && (signs::is_throttled_pull(obstacle)
            || before && obstacle.starts_with("ImagePullBackOff"))
}

fn state(pod: &Pod) -> Option<&ContainerState> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.iter().find(|status| status.name == PROBE_CONTAINER)?.state.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttled_pull_stays_one_through_its_back_off() {
        let back_off = "ImagePullBackOff: Back-off pulling image \"a\"";
        assert!(is_throttled("ErrImagePull: pull QPS exceeded", false));
        assert!(is_throttled(back_off, true) && !is_throttled(back_off, false));
        assert!(!is_throttled("ErrImagePull: a: not found", true));
        assert!(!is_throttled("Unschedulable: binding timed out", false));
    }
}

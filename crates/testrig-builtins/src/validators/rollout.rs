//! Whether a workload is rolled out.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};

use super::Finding;

/// What the three kinds' statuses have in common.
#[derive(Debug, Default)]
struct Rollout {
    /// Its controller has seen the latest spec.
    observed: bool,
    desired: i32,
    available: i32,
    /// Pods that the update strategy has yet to replace.
    outdated: i32,
}

impl Rollout {
    fn finding(&self) -> Finding {
        let counts = format!("{} of {} pods available", self.available, self.desired);
        match self {
            Self { observed: false, .. } => Err("its latest change has not been acted on".into()),
            // Nothing is missing, but a recipe that expects a workload expects it to run.
            Self { desired: 0, .. } => Err("it is scaled to zero or matches no node".into()),
            _ if self.available < self.desired => Err(counts),
            _ if self.outdated > 0 => Err(format!("{} pods are not updated yet", self.outdated)),
            _ => Ok(counts),
        }
    }
}

pub(super) fn of_deployment(deployment: Deployment) -> Finding {
    let status = deployment.status.unwrap_or_default();
    let desired = deployment.spec.and_then(|spec| spec.replicas).unwrap_or(1);
    Rollout {
        observed: status.observed_generation >= deployment.metadata.generation,
        desired,
        available: status.available_replicas.unwrap_or(0),
        outdated: status.replicas.unwrap_or(0).max(desired) - status.updated_replicas.unwrap_or(0),
    }
    .finding()
}

pub(super) fn of_daemon_set(set: DaemonSet) -> Finding {
    let status = set.status.unwrap_or_default();
    let desired = status.desired_number_scheduled;
    let strategy = set.spec.and_then(|spec| spec.update_strategy?.type_);
    let to_update = if strategy.as_deref() == Some("OnDelete") { 0 } else { desired };
    Rollout {
        observed: status.observed_generation >= set.metadata.generation,
        desired,
        available: status.number_available.unwrap_or(0),
        outdated: to_update - status.updated_number_scheduled.unwrap_or(0),
    }
    .finding()
}

pub(super) fn of_stateful_set(set: StatefulSet) -> Finding {
    let status = set.status.unwrap_or_default();
    let spec = set.spec.unwrap_or_default();
    let desired = spec.replicas.unwrap_or(1);
    let strategy = spec.update_strategy.unwrap_or_default();
    let to_update = match strategy.type_.as_deref() {
        Some("OnDelete") => 0,
        _ => desired - strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0),
    };
    Rollout {
        observed: status.observed_generation >= set.metadata.generation,
        desired,
        available: status.available_replicas.unwrap_or(0),
        outdated: to_update - status.updated_replicas.unwrap_or(0),
    }
    .finding()
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    fn rolled_out<K: DeserializeOwned>(
        judge: fn(K) -> Finding,
        spec: Value,
        status: Value,
    ) -> bool {
        let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        judge(serde_json::from_value(object).unwrap()).is_ok()
    }

    #[test]
    fn a_deployment_whose_old_pods_still_serve_is_not_rolled_out() {
        let status = |generation, replicas| {
            json!({"observedGeneration": generation, "replicas": replicas,
                   "updatedReplicas": 1, "availableReplicas": 1})
        };
        assert!(rolled_out(of_deployment, json!({"replicas": 1}), status(2, 1)));
        assert!(!rolled_out(of_deployment, json!({"replicas": 1}), status(2, 2)));
        assert!(!rolled_out(of_deployment, json!({"replicas": 1}), status(1, 1)));
        assert!(!rolled_out(of_deployment, json!({"replicas": 0}), status(2, 0)));
    }

    #[test]
    fn pods_that_the_strategy_holds_back_are_not_outdated() {
        let status = json!({"observedGeneration": 2, "availableReplicas": 3, "updatedReplicas": 1});
        let partitioned =
            |at| json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": at}}});
        assert!(rolled_out(of_stateful_set, partitioned(2), status.clone()));
        assert!(!rolled_out(of_stateful_set, partitioned(1), status));

        let status =
            json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "numberAvailable": 2});
        let strategy = |kind| json!({"updateStrategy": {"type": kind}});
        assert!(rolled_out(of_daemon_set, strategy("OnDelete"), status.clone()));
        assert!(!rolled_out(of_daemon_set, strategy("RollingUpdate"), status));
    }
}

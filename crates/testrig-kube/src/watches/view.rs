//! What the watches show of one step.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStatus, PodStatus,
};

/// What is known of one step's Job. It keeps the last word on objects that are gone.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub run: String,
    pub job: Option<JobView>,
    pub pod: Option<PodView>,
    /// The latest warning on the Job, and on its pod.
    pub job_warning: Option<Warning>,
    pub pod_warning: Option<Warning>,
    /// Why the last pull failed, by container.
    pub pull_failures: BTreeMap<String, String>,
    /// With this, all the rest may be out of date.
    pub watch_failure: Option<WatchFailure>,
}

/// Why one of the watches shows nothing new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchFailure {
    pub message: String,
    /// It has gone on for longer than a restart of the API server takes.
    pub is_lasting: bool,
}

/// A step's Job, as last seen.
#[derive(Clone, Debug, Default)]
pub struct JobView {
    pub uid: String,
    pub gone: bool,
    pub suspended: bool,
    /// It will make no further pod, for this reason.
    pub finished: Option<String>,
}

/// A step's pod, as last seen.
#[derive(Clone, Debug, Default)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    /// Deletion has been asked for; true also once it is `gone`.
    pub deleted: bool,
    pub gone: bool,
    /// Nothing until it is scheduled.
    pub node: Option<String>,
    pub first_container: String,
    /// It unpacks testrig, rather than having it in an image.
    pub is_sent: bool,
    pub status: PodStatus,
}

/// A Kubernetes Event of the type `Warning`.
#[derive(Clone, Debug)]
pub struct Warning {
    pub reason: String,
    pub message: String,
    /// How often it has been given.
    pub count: i32,
}

impl PodView {
    /// Where testrig's containers have the program.
    pub fn testrig(&self) -> &'static str {
        if self.is_sent {
            crate::pod::INSTALLED
        } else {
            testrig_core::cluster_names::TESTRIG_BINARY
        }
    }

    /// Init containers first.
    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let PodStatus { init_container_statuses, container_statuses, .. } = &self.status;
        init_container_statuses.iter().chain(container_statuses).flatten()
    }

    /// Nothing until the kubelet has told of the container.
    pub fn state_of(&self, container: &str) -> Option<&ContainerState> {
        self.containers().find(|status| status.name == container)?.state.as_ref()
    }

    /// How the container ended, if its status says so.
    pub fn end_of(&self, container: &str) -> Option<&ContainerStateTerminated> {
        self.state_of(container)?.terminated.as_ref()
    }

    /// When a pod is stopped, containers that never ran are shown as terminated too.
    pub fn has_run(&self, container: &str) -> bool {
        self.state_of(container).is_some_and(|state| {
            state.running.is_some()
                || state.terminated.as_ref().is_some_and(|it| it.started_at.is_some())
        })
    }

    /// Whether nothing in it runs or will run.
    pub fn is_over(&self) -> bool {
        self.gone || matches!(self.status.phase.as_deref(), Some("Failed" | "Succeeded"))
    }

    /// Whether the container has ended, or never will run.
    pub fn has_ended(&self, container: &str) -> bool {
        self.is_over() || self.end_of(container).is_some()
    }
}

impl View {
    /// The node says this before it stops the pod, whose status changes only afterwards.
    pub fn eviction(&self) -> Option<&Warning> {
        self.pod_warning.as_ref().filter(|warning| warning.reason == "Evicted")
    }

    /// Whether its Job is held back, and may make a pod later.
    pub fn is_suspended(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.suspended)
    }

    /// Whether its pod is being deleted or evicted.
    pub fn is_taken_away(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.deleted) || self.eviction().is_some()
    }

    pub(super) fn exists(&self) -> bool {
        self.job.as_ref().is_some_and(|job| !job.gone)
            || self.pod.as_ref().is_some_and(|pod| !pod.gone)
    }
}

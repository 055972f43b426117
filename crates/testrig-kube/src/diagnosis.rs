//! Reads a view: why a step has not started, and what ended it from outside.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use testrig_core::record::Settings;
use testrig_step::executor::Ending;

use crate::job::{COLLECTOR, Shape};
use crate::watches::{PodView, View};

const PULL_PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for a ServiceAccount or Secret that is being made, or for a watch to catch up.
const BRIEF_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Startup {
    Started,
    Stalled(Stall, String),
}

/// A step fails once it has been in one sort of stall for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    Quota,
    Unscheduled,
    Starting,
    Pull,
    Refused,
    Hopeless,
}

impl Stall {
    pub fn patience(self, settings: &Settings) -> Option<Duration> {
        match self {
            Self::Quota => None,
            Self::Unscheduled | Self::Starting => Some(settings.start_timeout.0),
            Self::Pull => Some(PULL_PATIENCE.min(settings.start_timeout.0)),
            Self::Refused => Some(BRIEF_PATIENCE),
            Self::Hopeless => Some(Duration::ZERO),
        }
    }

    pub fn message(self, reason: &str, settings: &Settings) -> String {
        let limit = settings.start_timeout;
        match self {
            Self::Unscheduled => format!("Pod not scheduled within {limit}: {reason}"),
            Self::Starting => format!("Pod not started within {limit}: {reason}"),
            _ => reason.to_owned(),
        }
    }
}

pub(crate) fn is_quota(message: &str) -> bool {
    message.contains("exceeded quota") || message.contains("status unknown for quota")
}

pub(crate) fn pod_not_found(job: &str) -> String {
    format!("Pod not found for Job {job}: it was deleted from outside")
}

pub(crate) fn startup(view: &View, job: &str, shape: Shape, settings: &Settings) -> Startup {
    let Some(pod) = &view.pod else {
        let (stall, reason) = match (&view.job, &view.job_warning) {
            (Some(it), _) if it.gone => (Stall::Hopeless, pod_not_found(job)),
            (Some(it), _) if it.finished.is_some() => (Stall::Refused, pod_not_found(job)),
            (_, Some(it)) if is_quota(&it.message) => (Stall::Quota, it.message.clone()),
            (_, Some(it)) => (Stall::Refused, format!("The pod was refused: {}", it.message)),
            (_, None) => (Stall::Unscheduled, "the Job has made no pod yet".into()),
        };
        return Startup::Stalled(stall, reason);
    };
    // When a pod is stopped, containers that never ran are shown as terminated too.
    let has_run = |container| {
        pod.state_of(container).is_some_and(|state| {
            state.running.is_some()
                || state.terminated.as_ref().is_some_and(|it| it.started_at.is_some())
        })
    };
    if has_run(shape.container) && (!shape.is_wrapped() || has_run(COLLECTOR)) {
        return Startup::Started;
    }
    if pod.deleted || pod.is_over() {
        let failed = pod.containers().find_map(|status| {
            let ended =
                status.state.as_ref()?.terminated.as_ref().filter(|it| it.exit_code != 0)?;
            Some(format!("The container {} {}", status.name, describe(ended)))
        });
        let reason = disruption(view, job).or(failed);
        return Startup::Stalled(Stall::Hopeless, reason.unwrap_or("The pod ended early".into()));
    }
    let stalled = pod.containers().find_map(|status| container_stall(status, settings));
    let (stall, reason) = stalled.unwrap_or_else(|| pod_stall(view, pod));
    Startup::Stalled(stall, reason)
}

fn container_stall(status: &ContainerStatus, settings: &Settings) -> Option<(Stall, String)> {
    let waiting = status.state.as_ref()?.waiting.as_ref()?;
    let (reason, image) = (waiting.reason.as_deref()?, &status.image);
    let detail = waiting.message.as_deref().unwrap_or_default();
    let stall = match reason {
        "InvalidImageName" | "ErrImageNeverPull" => Stall::Hopeless,
        // No registry has this one: it is there only if it was loaded.
        "ErrImagePull" | "ImagePullBackOff" if image == Settings::TESTRIG_IMAGE => Stall::Hopeless,
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" | "ImageInspectError" => {
            Stall::Pull
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            return Some((Stall::Refused, format!("{reason}: {detail}")));
        }
        _ => return None,
    };
    let advice = match *image == settings.testrig_image {
        true => {
            "\nThis is testrig's own image. Build it with `cargo xtask image`. Then load \
                 target/testrig-image.tar into the cluster (`kind load image-archive`), or push it \
                 to a registry and pass --testrig-image."
        }
        false => "",
    };
    Some((stall, format!("{reason}: cannot pull the image {image}: {detail}{advice}")))
}

fn pod_stall(view: &View, pod: &PodView) -> (Stall, String) {
    if !pod.scheduled {
        let mut conditions = pod.status.conditions.iter().flatten();
        let reason =
            conditions.find(|it| it.type_ == "PodScheduled").and_then(|it| it.message.clone());
        return (Stall::Unscheduled, reason.unwrap_or("the scheduler has not answered".into()));
    }
    match view.pod_warning.as_ref().filter(|warning| warning.reason != "FailedScheduling") {
        Some(it) if it.reason == "FailedMount" && is_missing(&it.message) && !has_sandbox(pod) => {
            (Stall::Refused, format!("FailedMount: {}", it.message))
        }
        Some(it) => (Stall::Starting, format!("{}: {}", it.reason, it.message)),
        None => (Stall::Starting, "its containers are being created".into()),
    }
}

fn is_missing(message: &str) -> bool {
    message.ends_with("not found") || message.contains("non-existent")
}

/// Volumes are mounted before the sandbox is made, so with one a failed mount is in the past.
fn has_sandbox(pod: &PodView) -> bool {
    let mut conditions = pod.status.conditions.iter().flatten();
    conditions.any(|it| it.type_ == "PodReadyToStartContainers" && it.status == "True")
}

/// What took the pod away, if something did.
pub(crate) fn disruption(view: &View, job: &str) -> Option<String> {
    let pod = view.pod.as_ref()?;
    let named = |reason: &Option<String>, message: &Option<String>| {
        let (reason, message) = (reason.as_deref()?, message.as_deref().unwrap_or_default());
        let what = match reason {
            "PreemptionByScheduler" | "Preempting" => "preempted",
            _ if reason.contains("Evict") => "evicted",
            _ => "disrupted",
        };
        Some(format!("Pod was {what} ({reason}): {}", message.trim()))
    };
    let mut conditions = pod.status.conditions.iter().flatten();
    let targeted = conditions.find(|it| it.type_ == "DisruptionTarget" && it.status == "True");
    let evicted = view.pod_warning.clone().filter(|warning| warning.reason == "Evicted");
    let overdue =
        view.job.as_ref().is_some_and(|it| it.finished.as_deref() == Some("DeadlineExceeded"));
    named(&pod.status.reason, &pod.status.message)
        .or_else(|| evicted.and_then(|it| named(&Some(it.reason), &Some(it.message))))
        .or_else(|| targeted.and_then(|it| named(&it.reason, &it.message)))
        .or_else(|| overdue.then(|| format!("Job {job} passed its deadline with no driver")))
        .or_else(|| pod.deleted.then(|| pod_not_found(job)))
}

/// How the step's container ended, by the kubelet's account.
pub(crate) fn ending(view: &View, job: &str, container: &str) -> Option<Ending> {
    let pod = view.pod.as_ref()?;
    let ended = pod.state_of(container).and_then(|state| state.terminated.as_ref());
    if ended.is_some_and(|ended| ended.reason.as_deref() == Some("OOMKilled")) {
        return Some(Ending::OutOfMemory);
    }
    if let Some(disruption) = disruption(view, job) {
        return Some(Ending::Fault(disruption));
    }
    let ended = ended?;
    Some(match ended.reason.as_deref() {
        None | Some("Completed" | "Error") => Ending::of_container(ended.exit_code),
        Some(_) => Ending::Fault(format!("The container {}", describe(ended))),
    })
}

fn describe(ended: &ContainerStateTerminated) -> String {
    let (reason, code) = (ended.reason.as_deref().unwrap_or("Error"), ended.exit_code);
    let detail = ended.message.as_ref().map(|it| format!(": {}", it.trim())).unwrap_or_default();
    format!("ended with {reason} (exit code {code}){detail}")
}

//! Why a step has not started, and how long that may last.

use std::time::Duration;

use k8s_openapi::api::core::v1::ContainerStatus;
use testrig_core::delivery::Programs;
use testrig_core::record::Settings;

use super::ending::{describe, disruption, pod_not_found};
use crate::job::{COLLECTOR, INSTALLER, Shape};
use crate::signs::{is_quota, is_refusal, is_slowness, is_throttled_pull};
use crate::watches::{PodView, View, Warning};

const PULL_PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for a ServiceAccount or Secret that is being made, or for a watch to catch up.
pub(crate) const BRIEF_PATIENCE: Duration = Duration::from_secs(5);
/// The kubelet makes this many in about four seconds.
const MOUNT_ATTEMPTS: i32 = 4;
const SUSPENDED: &str = "its Job is suspended, until a queue such as Kueue admits it";
const OWN_IMAGE_ADVICE: &str = "\nThis is testrig's own image. Leave out --testrig-image, and testrig \
    sends itself. Or build it with `cargo xtask image`, and load or push target/testrig-image.tar.";
const DEFAULT_IMAGE_ADVICE: &str = "\ntestrig unpacks itself in this image. Pass --default-image with \
    one that the nodes can get, and that has sh, gzip and sha256sum.";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Startup {
    Started,
    /// A stage that every pod passes through, with nothing in its way.
    Proceeding(Stall, &'static str),
    Stalled(Stall, String),
}

impl Startup {
    pub fn stall(&self) -> Option<Stall> {
        match self {
            Self::Started => None,
            Self::Proceeding(stall, _) | Self::Stalled(stall, _) => Some(*stall),
        }
    }
}

/// A step fails once it has been in one sort of stall for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    /// A quota or a queue has no room yet.
    Quota,
    Unscheduled,
    Starting,
    Pull,
    ThrottledPull,
    Refused,
    Hopeless,
}

impl Stall {
    pub fn patience(self, settings: &Settings) -> Option<Duration> {
        match self {
            Self::Quota => None,
            Self::Unscheduled | Self::Starting | Self::ThrottledPull => {
                Some(settings.start_timeout.0)
            }
            Self::Pull => Some(PULL_PATIENCE.min(settings.start_timeout.0)),
            Self::Refused => Some(BRIEF_PATIENCE),
            Self::Hopeless => Some(Duration::ZERO),
        }
    }

    pub fn message(self, reason: &str, view: &View, settings: &Settings) -> String {
        let limit = settings.start_timeout;
        if let (Self::Unscheduled | Self::Starting, Some(failure)) = (self, &view.watch_failure) {
            return format!("Pod not seen to start within {limit}: {}", failure.message);
        }
        match self {
            Self::Unscheduled => format!("Pod not scheduled within {limit}: {reason}"),
            Self::Starting | Self::ThrottledPull => {
                format!("Pod not started within {limit}: {reason}")
            }
            _ => reason.to_owned(),
        }
    }
}

pub(crate) fn startup(view: &View, job: &str, shape: Shape, settings: &Settings) -> Startup {
    let last_seen = as_last_seen(view, job, shape, settings);
    let stall = match last_seen.stall() {
        // Nothing would tell of the end of this wait.
        Some(Stall::Quota) => Stall::Unscheduled,
        Some(stall @ (Stall::Unscheduled | Stall::Starting)) => stall,
        _ => return last_seen,
    };
    let failure = view.watch_failure.as_ref().filter(|failure| failure.is_lasting);
    failure.map_or(last_seen, |failure| Startup::Stalled(stall, failure.message.clone()))
}

fn as_last_seen(view: &View, job: &str, shape: Shape, settings: &Settings) -> Startup {
    let Some(pod) = &view.pod else {
        let (stall, reason) = match (&view.job, &view.job_warning) {
            (Some(it), _) if it.gone => (Stall::Hopeless, pod_not_found(job)),
            (Some(it), _) if it.finished.is_some() => (Stall::Refused, pod_not_found(job)),
            (Some(it), _) if it.suspended => (Stall::Quota, SUSPENDED.into()),
            (_, Some(it)) if is_quota(&it.message) => (Stall::Quota, it.message.clone()),
            (_, Some(it)) if is_refusal(&it.message) => {
                (Stall::Refused, format!("The pod was refused: {}", it.message))
            }
            (_, Some(it)) => (Stall::Unscheduled, it.message.clone()),
            (_, None) => {
                return Startup::Proceeding(Stall::Unscheduled, "the Job has made no pod yet");
            }
        };
        return Startup::Stalled(stall, reason);
    };
    if pod.has_run(shape.container) && (!shape.is_wrapped() || pod.has_run(COLLECTOR)) {
        return Startup::Started;
    }
    // Nothing holds a plain container back, and a pod's status stands still while it is stopped.
    if !shape.is_wrapped() && pod.node.is_some() && !pod.is_over() && view.is_taken_away() {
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
    let stalled = pod.containers().find_map(|status| container_stall(status, view, settings));
    stalled.map_or_else(
        || pod_stall(view, pod, settings),
        |(stall, reason)| Startup::Stalled(stall, reason),
    )
}

fn container_stall(
    status: &ContainerStatus,
    view: &View,
    settings: &Settings,
) -> Option<(Stall, String)> {
    let waiting = status.state.as_ref()?.waiting.as_ref()?;
    let (reason, image) = (waiting.reason.as_deref()?, &status.image);
    let mut detail = waiting.message.as_deref().unwrap_or_default();
    if reason == "ImagePullBackOff" {
        // Before Kubernetes 1.32, a back-off does not say what it follows.
        detail = view.pull_failures.get(&status.name).map_or(detail, String::as_str);
    }
    let stall = match reason {
        "InvalidImageName" | "ErrImageNeverPull" => Stall::Hopeless,
        // No registry has this one: it is there only if it was loaded.
        "ErrImagePull" | "ImagePullBackOff" if image == Settings::TESTRIG_IMAGE => Stall::Hopeless,
        "ErrImagePull" | "ImagePullBackOff" if is_throttled_pull(detail) => Stall::ThrottledPull,
        "RegistryUnavailable" => Stall::ThrottledPull,
        "ErrImagePull" | "ImagePullBackOff" | "ImageInspectError" => Stall::Pull,
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            let stall = if is_slowness(detail) { Stall::Starting } else { Stall::Refused };
            return Some((stall, format!("{reason}: {detail}")));
        }
        _ => return None,
    };
    let advice = match settings.sent() {
        Some(_) if [COLLECTOR, INSTALLER].contains(&&*status.name) => DEFAULT_IMAGE_ADVICE,
        _ if *image == settings.testrig_image => OWN_IMAGE_ADVICE,
        _ => "",
    };
    Some((stall, format!("{reason}: cannot pull the image {image}: {detail}{advice}")))
}

/// For a user who may not list nodes, the scheduler is the first to tell of their architecture.
fn with_architecture(reason: String, settings: &Settings) -> String {
    match settings.sent().and_then(Programs::only_architecture) {
        Some(only) if reason.contains("node affinity/selector") => format!(
            "{reason}\nThis build of testrig has a program only for {only} nodes; for others, use \
             the release archive or pass --testrig-image."
        ),
        _ => reason,
    }
}

fn pod_stall(view: &View, pod: &PodView, settings: &Settings) -> Startup {
    if pod.node.is_none() {
        let mut conditions = pod.status.conditions.iter().flatten();
        return match conditions
            .find(|it| it.type_ == "PodScheduled")
            .and_then(|it| it.message.clone())
        {
            Some(reason) => {
                Startup::Stalled(Stall::Unscheduled, with_architecture(reason, settings))
            }
            None => Startup::Proceeding(Stall::Unscheduled, "the scheduler has not answered"),
        };
    }
    match view.pod_warning.as_ref().filter(|warning| warning.reason != "FailedScheduling") {
        // Calling this a stall would alarm the user, and have warm pods make way for nothing.
        Some(it) if may_be_cache_lag(it) => {
            Startup::Proceeding(Stall::Starting, "its volumes are being mounted")
        }
        Some(it) if is_missing_volume(it) && !has_sandbox(pod) => {
            Startup::Stalled(Stall::Refused, format!("FailedMount: {}", it.message))
        }
        Some(it) => Startup::Stalled(Stall::Starting, format!("{}: {}", it.reason, it.message)),
        None => Startup::Proceeding(Stall::Starting, "its containers are being created"),
    }
}

/// The kubelet's cache can lack what was just made, and the pod's status tells late that a mount
/// has since succeeded. So only a failure that has been repeated counts.
fn may_be_cache_lag(warning: &Warning) -> bool {
    let is_unsynced = warning.reason == "FailedMount" && warning.message.contains("failed to sync");
    (is_unsynced || is_missing_volume(warning)) && warning.count < MOUNT_ATTEMPTS
}

fn is_missing_volume(Warning { reason, message, .. }: &Warning) -> bool {
    reason == "FailedMount" && (message.ends_with("not found") || message.contains("non-existent"))
}

/// Volumes are mounted before the sandbox is made, so with one a failed mount is in the past.
fn has_sandbox(pod: &PodView) -> bool {
    let mut conditions = pod.status.conditions.iter().flatten();
    conditions.any(|it| it.type_ == "PodReadyToStartContainers" && it.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::Form;
    use crate::watches::{JobView, WatchFailure};

    fn stall_of(view: &View) -> Stall {
        let shape = Shape { container: "agent", form: Form::Wrapped };
        startup(view, "job", shape, &Settings::default()).stall().unwrap()
    }

    #[test]
    fn a_mount_that_the_kubelets_cache_can_explain_stalls_only_once_it_has_been_tried_again() {
        let stall = |cause: &str, count| {
            let message = format!(r#"MountVolume.SetUp failed for volume "v" : {cause}"#);
            let pod_warning = Some(Warning { reason: "FailedMount".into(), message, count });
            let pod = PodView { node: Some("node".into()), ..PodView::default() };
            match pod_stall(&View { pod_warning, ..View::default() }, &pod, &Settings::default()) {
                Startup::Stalled(stall, _) => Some(stall),
                _ => None,
            }
        };
        let (missing, unsynced) = (r#"secret "s" not found"#, "failed to sync secret cache");
        assert_eq!(
            [1, 3, 4].map(|count| stall(missing, count)),
            [None, None, Some(Stall::Refused)]
        );
        assert_eq!([3, 4].map(|count| stall(unsynced, count)), [None, Some(Stall::Starting)]);
        assert_eq!(stall("mount failed: exit status 32", 1), Some(Stall::Starting));
    }

    #[test]
    fn only_a_judgement_on_the_pod_is_a_refusal() {
        for (message, expected) in [
            (r#"pods "a" is forbidden: violates PodSecurity "restricted:latest""#, Stall::Refused),
            (r#"admission webhook "w" denied the request: no"#, Stall::Refused),
            (r#"pods "a" is forbidden: failed quota: q: must specify limits.cpu"#, Stall::Refused),
            (r#"pods "a" is forbidden: exceeded quota: q, requested: pods=1"#, Stall::Quota),
            (r#"Operation cannot be fulfilled on resourcequotas "q""#, Stall::Quota),
            (
                r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' denied request"#,
                Stall::Refused,
            ),
            (r#"Internal error occurred: failed calling webhook "w": refused"#, Stall::Unscheduled),
            (r#"Post "https://api": connect: connection refused"#, Stall::Unscheduled),
            (r#"pods is forbidden: User "u" cannot create resource "pods""#, Stall::Unscheduled),
        ] {
            let warning =
                Warning { reason: "FailedCreate".into(), message: message.into(), count: 1 };
            let view = View { job_warning: Some(warning), ..View::default() };
            assert_eq!(stall_of(&view), expected, "{message}");
        }
    }

    #[test]
    fn a_back_off_is_as_patient_as_the_failure_before_it() {
        let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image"});
        let status =
            json!({"containerStatuses": [{"name": "agent", "state": {"waiting": waiting}}]});
        let pod = PodView { status: serde_json::from_value(status).unwrap(), ..PodView::default() };
        let mut view = View { pod: Some(pod), ..View::default() };
        for (failure, expected) in
            [("pull QPS exceeded", Stall::ThrottledPull), ("not found", Stall::Pull)]
        {
            view.pull_failures.insert("agent".into(), failure.into());
            assert_eq!(stall_of(&view), expected);
        }
    }

    #[test]
    fn a_failing_watch_is_blamed_and_ends_the_wait_for_a_queue() {
        let job = JobView { suspended: true, ..JobView::default() };
        let mut view = View { job: Some(job), ..View::default() };
        assert_eq!(stall_of(&view), Stall::Quota);
        let message = "cannot watch pods: forbidden".to_owned();
        view.watch_failure = Some(WatchFailure { message, is_lasting: true });
        let verdict = stall_of(&view).message("no pod yet", &view, &Settings::default());
        assert_eq!(verdict, "Pod not seen to start within 5m: cannot watch pods: forbidden");
    }

    #[test]
    fn a_slow_kubelet_gets_the_whole_start_timeout() {
        for (message, expected) in [
            ("failed to sync secret cache: timed out waiting for the condition", Stall::Starting),
            (r#"secret "login" not found"#, Stall::Refused),
        ] {
            let waiting = json!({"reason": "CreateContainerConfigError", "message": message});
            let status =
                json!({"containerStatuses": [{"name": "agent", "state": {"waiting": waiting}}]});
            let pod =
                PodView { status: serde_json::from_value(status).unwrap(), ..PodView::default() };
            assert_eq!(
                stall_of(&View { pod: Some(pod), ..View::default() }),
                expected,
                "{message}"
            );
        }
    }
}

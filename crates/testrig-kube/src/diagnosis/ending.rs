//! What ended a step from outside.

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use testrig_step::executor::Ending;

use crate::watches::View;

const SUSPENDED: &str = "Pod was preempted: its Job was suspended, as a queue such as Kueue does";

pub(crate) fn pod_not_found(job: &str) -> String {
    format!("Pod not found for Job {job}: it was deleted from outside")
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
    let evicted = view.eviction().cloned();
    let overdue =
        view.job.as_ref().is_some_and(|it| it.finished.as_deref() == Some("DeadlineExceeded"));
    named(&pod.status.reason, &pod.status.message)
        .or_else(|| evicted.and_then(|it| named(&Some(it.reason), &Some(it.message))))
        .or_else(|| targeted.and_then(|it| named(&it.reason, &it.message)))
        .or_else(|| (pod.deleted && view.is_suspended()).then(|| SUSPENDED.into()))
        .or_else(|| overdue.then(|| format!("Job {job} passed its deadline with no driver")))
        .or_else(|| pod.deleted.then(|| pod_not_found(job)))
}

/// What ended the step, by the cluster's account.
pub(crate) fn ending(view: &View, job: &str, container: &str) -> Option<Ending> {
    match view.pod.as_ref()?.end_of(container).map(own_ending) {
        Some(Ending::OutOfMemory) => Some(Ending::OutOfMemory),
        own => disruption(view, job).map(Ending::Fault).or(own),
    }
}

/// How a container ended, whatever has become of its pod.
pub(crate) fn own_ending(ended: &ContainerStateTerminated) -> Ending {
    match ended.reason.as_deref() {
        None | Some("Completed" | "Error") => Ending::of_container(ended.exit_code),
        Some("OOMKilled") => Ending::OutOfMemory,
        Some(_) => Ending::Fault(format!("The container {}", describe(ended))),
    }
}

pub(super) fn describe(ended: &ContainerStateTerminated) -> String {
    let (reason, code) = (ended.reason.as_deref().unwrap_or("Error"), ended.exit_code);
    let detail = ended.message.as_ref().map(|it| format!(": {}", it.trim())).unwrap_or_default();
    format!("ended with {reason} (exit code {code}){detail}")
}

//! A cluster's nodes, pods, events and logs, for a diagnose.
//!
//! Only states are kept, never whole objects, whose variables may hold secrets.

use serde_json::Value;

use super::findings::Findings;
use super::kubernetes::{Kube, NODES, is_ready, name_of, within};
use super::tool::log;
use super::{items, text_of};

/// How many of the lines that show trouble are printed, of each kind.
const SHOWN_LINES: usize = 30;
const PODS_WITH_LOGS: usize = 20;

/// A line about an object, and whether it shows trouble.
type Line = (String, bool);

/// The whole cluster, with the logs of the pods that are in trouble.
pub fn cluster(kube: &Kube, findings: &mut Findings) {
    // A cluster that does not answer this would only be waited for twice more.
    let Some(nodes) = findings.tried("nodes", kube.list(NODES, "")) else { return };
    report("nodes", nodes.iter().map(node_line), findings);
    workloads(kube, |plural| format!("/api/v1/{plural}"), is_troubled, findings);
}

/// One namespace, with the logs of all its pods.
pub fn namespace(kube: &Kube, namespace: &str, findings: &mut Findings) {
    workloads(kube, |plural| within(namespace, plural), |_| true, findings);
}

fn workloads(
    kube: &Kube,
    collection: impl Fn(&str) -> String,
    wants_logs: fn(&Value) -> bool,
    findings: &mut Findings,
) {
    let pods = findings.tried("pods", kube.list(&collection("pods"), ""));
    if let Some(pods) = &pods {
        report("pods", pods.iter().map(|pod| (pod_line(pod), is_troubled(pod))), findings);
    }
    if let Some(mut events) = findings.tried("events", kube.list(&collection("events"), "")) {
        events.sort_by_key(|event| time_of(event).to_owned());
        report("events", events.iter().map(event_line), findings);
    }
    let mut pods = pods.unwrap_or_default();
    pods.retain(wants_logs);
    pods.sort_by_key(|pod| !is_troubled(pod));
    pods.iter().take(PODS_WITH_LOGS).for_each(|pod| keep_logs(kube, pod, findings));
}

fn report(kind: &str, lines: impl Iterator<Item = Line>, findings: &mut Findings) {
    let lines = Vec::from_iter(lines);
    findings.keep(
        &format!("{kind}.txt"),
        &String::from_iter(lines.iter().map(|it| it.0.clone() + "\n")),
    );
    let troubled = Vec::from_iter(lines.iter().filter(|it| it.1));
    log(format!("== {kind}.txt: {} of {} show trouble", troubled.len(), lines.len()));
    troubled[troubled.len().saturating_sub(SHOWN_LINES)..].iter().for_each(|it| log(&it.0));
}

fn keep_logs(kube: &Kube, pod: &Value, findings: &mut Findings) {
    for container in containers(pod) {
        let name = text_of(&container["name"]);
        let file = format!("logs/{}/{name}", full_name(&pod["metadata"]));
        let has_started = container["state"]["waiting"].is_null();
        let has_ended_before = container["lastState"]["terminated"].is_object();
        for (exists, previous, end) in
            [(has_started, false, "log"), (has_ended_before, true, "previous.log")]
        {
            let file = format!("{file}.{end}");
            if exists && let Some(text) = findings.tried(&file, kube.log(pod, name, previous)) {
                findings.keep(&file, &text);
            }
        }
    }
}

fn node_line(node: &Value) -> Line {
    let (status, info) = (&node["status"], &node["status"]["nodeInfo"]);
    // Every condition but `Ready` names a fault.
    let faults = items(&status["conditions"])
        .filter(|it| (it["type"] == "Ready") != (it["status"] == "True"));
    let faults = Vec::from_iter(faults.map(|it| {
        format!("{} is {} ({})", text_of(&it["type"]), text_of(&it["status"]), cause(it))
    }));
    let taints = items(&node["spec"]["taints"])
        .map(|it| format!("tainted {}:{}", text_of(&it["key"]), text_of(&it["effect"])));
    let readiness = if is_ready(node) { "Ready" } else { "NotReady" };
    let facts =
        [name_of(node), readiness, text_of(&info["kubeletVersion"]), text_of(&info["osImage"])];
    let line = join(facts.map(String::from).into_iter().chain(taints).chain(faults.clone()));
    (line, !is_ready(node) || !faults.is_empty())
}

pub fn is_troubled(pod: &Value) -> bool {
    let has_restarted = containers(pod).any(|it| it["restartCount"].as_u64() > Some(0));
    pod["status"]["phase"] != "Succeeded" && (!is_ready(pod) || has_restarted)
}

/// A pod's name, phase and node, and what holds it up.
pub fn pod_line(pod: &Value) -> String {
    let status = &pod["status"];
    let facts = [
        full_name(&pod["metadata"]),
        text_of(&status["phase"]).into(),
        text_of(&pod["spec"]["nodeName"]).into(),
        cause(status),
    ];
    let unscheduled = items(&status["conditions"]).filter(|it| it["type"] == "PodScheduled");
    join(
        facts.into_iter().chain(unscheduled.map(cause)).chain(containers(pod).map(container_state)),
    )
}

fn container_state(container: &Value) -> String {
    let ending = |it: &Value| format!("exited with {} ({})", it["exitCode"], cause(it));
    let (now, before) = (&container["state"], &container["lastState"]["terminated"]);
    let mut state = match (now.get("waiting"), now.get("terminated")) {
        (Some(waiting), _) => format!("waits ({})", cause(waiting)),
        (_, Some(ended)) => ending(ended),
        _ if container["ready"] == true => "is ready".into(),
        _ => "runs, and is not ready".into(),
    };
    if before.is_object() {
        state +=
            &format!(", restarted {} times, last {}", container["restartCount"], ending(before));
    }
    format!("{} {state}", text_of(&container["name"]))
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).chain(items(&pod["status"]["containerStatuses"]))
}

fn event_line(event: &Value) -> Line {
    let subject = &event["involvedObject"];
    let subject = format!("{} {}", text_of(&subject["kind"]), full_name(subject));
    let line = join([time_of(event).into(), text_of(&event["type"]).into(), subject, cause(event)]);
    (line, event["type"] != "Normal")
}

fn time_of(event: &Value) -> &str {
    event["lastTimestamp"].as_str().unwrap_or(text_of(&event["metadata"]["creationTimestamp"]))
}

fn full_name(metadata: &Value) -> String {
    let name = format!("{}/{}", text_of(&metadata["namespace"]), text_of(&metadata["name"]));
    name.trim_start_matches('/').to_owned()
}

/// The reason and the message that Kubernetes gives for a state.
fn cause(state: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|key| state[key].as_str());
    Vec::from_iter(parts).join(": ").trim().replace('\n', " ")
}

fn join(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("  ")
}

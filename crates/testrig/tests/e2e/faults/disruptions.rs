//! Running pods that are taken away.

use serde_json::{Value, json};
use testrig_testkit::{Backend, DEFAULT_IMAGE, Rig, on_cluster_backends};

use super::suite::{Form, Suite};
use super::{
    IDLE, LEAVE_EVIDENCE, assert_evidence, assert_other, name_of, object_of, owned_by_namespace,
    wait_for_pods_to_print,
};

/// A pod that goes without notice keeps only what a driver has seen, so these steps wait for one.
const AWAIT_DRIVER: &str = "until [ -e /testrig/.Attended ]; do sleep 0.2; done";

/// Each scenario, and what its message says.
const SCENARIOS: [(&str, &str); 5] = [
    ("pod-deleted", "Pod not found for Job "),
    ("pod-forced", "Pod not found for Job "),
    ("job-deleted", "Pod not found for Job "),
    ("evicted", "Pod was evicted (EvictionByEvictionAPI)"),
    ("preempted", "Pod was preempted (PreemptionByScheduler)"),
];

on_cluster_backends!(a_pod_that_is_taken_away_never_passes);
fn a_pod_that_is_taken_away_never_passes(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let namespace = rig.namespace();
    let lowly = json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": owned_by_namespace(&rig),
        "value": -1,
    });
    namespace.apply(&lowly.to_string());
    // Pods that claim one host port compete for the node, without crowding out anyone else.
    let first_port = fastrand::u16(20_000..30_000);
    let claim = |form: Form| json!([{"containerPort": 80, "hostPort": first_port + form as u16}]);
    let obliging = format!("trap 'echo during; exit 0' TERM {LEAVE_EVIDENCE} {IDLE}");
    for form in Form::BOTH_KINDS {
        for (scenario, _) in SCENARIOS {
            let first = if scenario == "pod-forced" { AWAIT_DRIVER } else { "" };
            let spec = suite.test(scenario, form, &format!("{first}\n{obliging}"));
            if scenario == "preempted" {
                let containers = json!([{"ports": claim(form)}]);
                spec.pod(json!({"priorityClassName": namespace.name(), "containers": containers}));
            }
        }
    }
    suite.script("bystander", "echo before; until [ -e /tmp/go ]; do sleep 0.2; done");

    let run = rig.run(&suite.to_string()).spawn();
    wait_for_pods_to_print(&rig, "before", 2 * SCENARIOS.len() + 1);
    let (jobs, pods) = (namespace.list("jobs"), namespace.list("pods"));
    for form in Form::BOTH_KINDS {
        let pod = |scenario| name_of(object_of(&pods, &form.name(scenario)));
        let job = name_of(object_of(&jobs, &form.name("job-deleted")));
        namespace.kubectl(&["delete", "--wait=false", "pod", pod("pod-deleted")]);
        namespace.kubectl(&["delete", "--wait=false", "--force", "pod", pod("pod-forced")]);
        namespace.kubectl(&["delete", "--wait=false", "job", job]);
        evict(&rig, pod("evicted"));
        start_rival(&rig, &form.name("rival"), claim(form));
    }
    namespace.kubectl(&["exec", name_of(object_of(&pods, "bystander")), "--", "touch", "/tmp/go"]);

    let report = run.finish().assert_code(3).ctrf();
    for form in Form::BOTH_KINDS {
        for (scenario, message) in SCENARIOS {
            let name = form.name(scenario);
            assert_other(&report, &name, &[message]);
            assert_evidence(&rig, &name);
            // A pod that is deleted by force gets no time to speak.
            if scenario != "pod-forced" {
                assert_eq!(report.stdout(&name), ["before", "during"], "{name}");
            }
        }
    }
    report.assert_entry("bystander", "passed", "");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn an_eviction_by_the_node_is_named() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let text = format!(
        "trap 'exit 0' TERM {LEAVE_EVIDENCE} {AWAIT_DRIVER}; fallocate -l 300M /big; {IDLE}"
    );
    for form in Form::BOTH_KINDS {
        suite.test("hoarder", form, &text).with(json!({"limits": {"ephemeral-storage": "200Mi"}}));
    }
    let report = rig.run(&suite.to_string()).finish().assert_code(3).ctrf();
    for name in Form::BOTH_KINDS.map(|form| form.name("hoarder")) {
        assert_other(&report, &name, &["Pod was evicted", "ephemeral"]);
        assert_evidence(&rig, &name);
    }
    rig.assert_nothing_left();
}

fn evict(rig: &Rig, pod: &str) {
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let file = rig.write("eviction.json", eviction.to_string());
    let url = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", rig.namespace().name());
    rig.namespace().kubectl(&["create", "--raw", &url, "--filename", file.to_str().unwrap()]);
}

fn start_rival(rig: &Rig, name: &str, ports: Value) {
    let container = json!({"name": "main", "image": DEFAULT_IMAGE, "ports": ports});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    });
    rig.namespace().apply(&pod.to_string());
}

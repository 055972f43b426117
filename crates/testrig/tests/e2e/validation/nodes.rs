//! Validators among several nodes, of which some are cut off, cordoned, dead or new.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Node, Rig, Worker};

use super::direct::{Judged, TIMEOUT, apply, check, patch, probe};
use super::{shell_validator, validate_with};

/// Drops what the pods of two workers send each other, which all passes through the first node.
struct CutLink<'a>(&'a Node<'a>);

impl<'a> CutLink<'a> {
    fn make(node: &'a Node<'a>) -> Self {
        let cut = Self(node);
        cut.route("add");
        cut
    }

    fn route(&self, verb: &str) {
        self.0.exec(&[
            "ip",
            "rule",
            verb,
            "from",
            "10.89.2.0/24",
            "to",
            "10.89.3.0/24",
            "blackhole",
        ]);
    }
}

impl Drop for CutLink<'_> {
    fn drop(&mut self) {
        self.route("del");
    }
}

/// Undoes what the test did to the first node, and removes the one without a kubelet.
struct Restore<'a>(&'a Rig);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        patch(self.0, "node/node-1", json!({"spec": {"taints": null}}));
        let release =
            ["patch", "node/new", "--type=merge", r#"-p={"metadata": {"finalizers": null}}"#];
        let _ = self.0.namespace().command().args(release).output();
        self.0.namespace().kubectl(&["delete", "node/new", "--ignore-not-found"]);
    }
}

pub fn readiness(status: &str) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status}]})
}

/// One test, because starting the workers is most of its time.
#[test]
#[ignore = "needs node, exclusive"]
fn a_cut_link_is_named_and_nodes_that_take_no_pods_are_avoided() {
    let rig = Rig::exclusive(Backend::Kubernetes);
    let (node, none) = (rig.namespace().node(), json!({}));
    let workers = node.add_workers(2);
    let _restore = Restore(&rig);
    let taint = |name: &str, key: &str| {
        patch(&rig, name, json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}));
    };
    taint("node/node-1", "team");

    let between_workers = probe(&rig, "network-throughput", &none).spawn();
    let whole = probe(&rig, "pod-networking", &none).finish();
    whole.assert_verdict("passed", "From node-3 to node-1 by address");
    assert_eq!(whole.stdout.matches(": reached").count(), 3 * (3 + 2), "{whole}");
    between_workers.finish().assert_verdict("passed", "Gbit/s from node-3 to node-2");
    {
        let (_cut, _no_dns) = (CutLink::make(&node), node.stop("coredns"));
        let cut = probe(&rig, "pod-networking", &none).env(TIMEOUT, "30s").finish();
        for fault in [
            "From node-2 to node-3 by address",
            "From node-3 to node-2 by Service",
            "does not resolve",
        ] {
            cut.assert_verdict("failed", fault);
        }
        let with_first =
            cut.stdout.lines().filter(|it| it.contains("node-1") && it.contains("by address"));
        assert_eq!(with_first.filter(|it| it.ends_with(": reached")).count(), 5, "{cut}");
    }

    a_new_node_is_waited_for_and_one_that_leaves_is_left_out(&rig);

    // Both workers are empty and have room, so the scheduler would prefer them.
    workers.power_off();
    patch(&rig, &format!("node/{}", Worker::NAME), json!({"status": readiness("Unknown")}));
    taint("node/node-2", "lost");
    taint("node/node-3", "parked");
    rig.namespace().kubectl(&["cordon", "node-3"]);
    let run = validate_with(&rig, &[shell_validator("placed", "deployment", "true")]);
    let run = run.arg("--no-cleanup").spawn();
    probe(&rig, "pod-networking", &none).finish().assert_verdict("passed", "From node-1 to node-1");
    let report = run.finish().assert_code(0).ctrf();
    let pod = &rig.namespace().list("jobs")[0]["spec"]["template"]["spec"];
    assert_eq!(
        pod["tolerations"],
        json!([{"key": "team", "operator": "Exists", "effect": "NoSchedule"}])
    );
    super::delete_run(&rig, report.run_id());
}

fn a_new_node_is_waited_for_and_one_that_leaves_is_left_out(rig: &Rig) {
    let metadata = json!({"name": "new", "finalizers": ["testrig.test/held"]});
    apply(rig, [json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})]);
    let nodes_ready = || check(rig, "nodes-ready", &json!({}));
    let mut patient = nodes_ready().spawn();
    nodes_ready()
        .env(TIMEOUT, "1s")
        .finish()
        .assert_verdict("failed", "Node new: has not reported");
    patient.wait_for_stderr("Waiting for node new");
    patch(rig, "node/new", json!({"status": readiness("True")}));
    patient.finish().assert_verdict("passed", "Node new: Ready");

    patch(rig, "node/new", json!({"status": readiness("False")}));
    rig.namespace().kubectl(&["delete", "node/new", "--wait=false"]);
    nodes_ready().finish().assert_verdict("passed", "Left out: new (being deleted)");
}

//! A node goes without a word, under a test, a create and the controller's leader.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, Worker, wait_until};

use super::suite::{Form, Suite};
use super::{
    IDLE, LEAVE_EVIDENCE, assert_evidence, assert_other, destroy_logs, name_of, object_of,
    owned_by_namespace,
};
use crate::engine::World;

fn on(node: &str) -> Value {
    json!({"kubernetes.io/hostname": node})
}

/// It has no kubelet, and is so empty that the scheduler prefers it. It is named like the namespace.
fn add_windows_node(rig: &Rig) {
    let mut metadata = owned_by_namespace(rig);
    metadata["labels"] = json!({"kubernetes.io/os": "windows", "kubernetes.io/arch": "amd64"});
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": "100"});
    let ready = json!({"type": "Ready", "status": "True"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [ready]});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
    let file = rig.write("windows.json", node.to_string());
    rig.namespace().kubectl(&["create", "--filename", file.to_str().unwrap()]);
    wait_until("the Windows node to take pods", || {
        rig.namespace().get(&format!("node/{}", rig.namespace().name()))["spec"]["taints"].is_null()
    });
}

#[test]
#[ignore = "needs node"]
fn every_verdict_comes_and_nothing_leaks() {
    let (rig, mut suite) = (Rig::exclusive(Backend::Kubernetes), Suite::default());
    let (namespace, node) = (rig.namespace(), rig.namespace().node());
    let worker = node.add_worker();
    // So the controller and these steps land on the worker, while the destroy will be free to move.
    let cordon = node.cordon();
    add_windows_node(&rig);
    let remote = Rig::on(Backend::Controller);
    let text = format!("{LEAVE_EVIDENCE} sleep 2; echo settled >&2; {IDLE}");
    let limit = json!({"timeout": "20s"});
    for form in Form::BOTH_KINDS {
        suite.test("overdue", form, &text).with(limit.clone());
    }
    suite.script("evicted", &text);
    suite.resource("half-made", Form::Script, &text).with(limit);
    let mut run = rig.run(&suite.to_string()).spawn();
    run.wait_until("four steps to run", |run| run.stderr().matches("settled").count() >= 4);
    drop(cordon);
    namespace.kubectl(&["delete", "node", namespace.name()]);

    let world = World::of(&remote);
    let wait = r#"touch "$WORLD/began"; until [ -e "$WORLD/go" ]; do sleep 0.5; done; echo last"#;
    let agent = json!({"script": wait, "nodeSelector": on("node-1")});
    let of_rank = json!({"script": format!("echo first; {}", wait.replace("began", "$TESTRIG_RANK")), "nodeSelector": on("node-1")});
    let led = world.resource("db", json!({"agent": {"nodeSelector": on("node-1")}}))
        + &world.test("survivor", json!({"resources": ["db"], "agent": agent}))
        + &world.test("crew", json!({"gang": {"size": 2}, "agent": of_rank}));
    let pods = namespace.list("pods");
    let mut led = remote.run(&led).spawn();
    led.wait_until("the controller's tests", |_| {
        ["began", "0", "1"].iter().all(|it| world.has(it))
    });
    worker.power_off();
    world.put("go");
    namespace.kubectl(&["delete", "pod", "--wait=false", name_of(object_of(&pods, "evicted"))]);

    // Kubernetes itself would evict these pods only after the guard on this wait has run out.
    let run = run.finish();
    let report = run.assert_code(3).ctrf();
    for name in ["overdue-script", "overdue-entrypoint", "evicted"] {
        assert_other(&report, name, &["Lost the node node-2"]);
        assert_evidence(&rig, name);
        run.assert_stderr_has(&format!("Pod {}", name_of(object_of(&pods, name))));
    }
    run.assert_stderr_has(&format!("its lost node {} returns", Worker::NAME));
    assert!(destroy_logs(&rig, "half-made-script").contains("value"));

    let led = led.finish().assert_code(0).ctrf();
    assert_eq!(led.stdout("survivor"), ["last"]);
    let mut lines = led.stdout("crew");
    lines.sort();
    assert_eq!(lines, ["[0] first", "[0] last", "[1] first", "[1] last"]);
    assert_eq!(world.log(), ["create db", "destroy db"]);
    worker.power_on();
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
    remote.assert_nothing_left();
}

//! Tests run over two nodes, and then one goes without a word, under a test, a create and the
//! controller's leader. It is all one test, since that has the cluster to itself.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Ctrf, Rig, Running, Worker, settings, wait_until};

use super::suite::{Form, Suite};
use super::{
    IDLE, LEAVE_EVIDENCE, assert_evidence, assert_other, destroy_logs, name_of, object_of,
    owned_by_namespace,
};
use crate::engine::{World, test};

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

/// Every node's kernel is judged, and a gang's ranks reach each other from two nodes.
fn assert_the_example_passes(rig: &Rig) {
    let example = rig.run_path(settings::checkout("examples/nodes.yaml"));
    let report = example.args(["--param=kernel=3.0", "--param=bandwidth=1"]).finish();
    let report = report.assert_code(0).ctrf();
    for node in ["node-1", Worker::NAME] {
        let name = format!("kernel-{node}");
        assert!(report.stdout(&name)[0].starts_with(node));
        assert_eq!(nodes_of(&report, &name), [node]);
    }
    assert_eq!(nodes_of(&report, "bandwidth"), ["node-1", Worker::NAME]);
}

fn nodes_of<'a>(report: &'a Ctrf, name: &str) -> Vec<&'a str> {
    let nodes = report.entry(name)["extra"]["testrigNodes"].as_array().into_iter().flatten();
    let mut nodes = Vec::from_iter(nodes.filter_map(Value::as_str));
    nodes.sort();
    nodes
}

/// Starts a run of the controller whose steps, on the first node, wait for the file `go`.
fn start_led_run(remote: &Rig, world: &World) -> Running {
    let agent = |mark: &str| {
        let wait = r#"until [ -e "$WORLD/go" ]; do sleep 0.5; done; echo last"#;
        let script = format!(r#"echo first; touch "$WORLD/{mark}"; {wait}"#);
        json!({"script": script, "nodeSelector": on("node-1")})
    };
    let suite = world.resource("db", json!({"agent": {"nodeSelector": on("node-1")}}))
        + &world.test("survivor", json!({"resources": ["db"], "agent": agent("began")}))
        + &world.test("crew", json!({"gang": {"size": 2}, "agent": agent("$TESTRIG_RANK")}));
    remote.run(&suite).spawn()
}

#[test]
#[ignore = "needs node, exclusive"]
fn every_verdict_comes_and_nothing_leaks() {
    let (rig, mut suite) = (Rig::exclusive(Backend::Kubernetes), Suite::default());
    let (namespace, node) = (rig.namespace(), rig.namespace().node());
    let worker = node.add_worker();
    let cordon = node.cordon();
    let remote = Rig::on(Backend::Controller);
    drop(cordon);
    let world = World::of(&remote);
    let mut led = start_led_run(&remote, &world);
    assert_the_example_passes(&remote);
    led.wait_until("its tests", |_| ["began", "0", "1"].iter().all(|it| world.has(it)));

    // So these steps land on the worker, as the controller has, while the destroy is free to move.
    let cordon = node.cordon();
    add_windows_node(&rig);
    let text = format!("{LEAVE_EVIDENCE} sleep 2; echo settled >&2; {IDLE}");
    let limit = json!({"timeout": "15s"});
    for form in Form::BOTH_KINDS {
        suite.test("overdue", form, &text).with(limit.clone());
    }
    suite.script("evicted", &text);
    suite.resource("half-made", Form::Script, &text).with(limit);
    // Kubernetes itself would evict these pods only after the guard on this command has run out.
    let mut run = rig.run(&suite.to_string()).spawn();
    run.wait_until("four steps to run", |run| run.stderr().matches("settled").count() >= 4);
    worker.power_off();
    world.put("go");
    let pods = namespace.list("pods");
    namespace.kubectl(&["delete", "pod", "--wait=false", name_of(object_of(&pods, "evicted"))]);
    namespace.kubectl(&["delete", "node", namespace.name()]);

    let each = Rig::on(Backend::Kubernetes);
    let lost = ["wait", "--for=condition=Ready=Unknown", "--timeout=2m", "node", Worker::NAME];
    namespace.kubectl(&lost);
    let on_each = test("each", json!({"nodes": {}, "agent": {"script": "echo $TESTRIG_NODE"}}));
    let report = each.run(&on_each).finish().assert_code(3).ctrf();
    report.assert_entry("each-node-1", "skipped", "The node node-1 is cordoned");
    report.assert_entry("each-node-2", "other", "The node node-2 is not Ready");
    drop(cordon);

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
    assert_eq!(led.stdout("survivor"), ["first", "last"]);
    let mut lines = led.stdout("crew");
    lines.sort();
    assert_eq!(lines, ["[0] first", "[0] last", "[1] first", "[1] last"]);
    assert_eq!(world.log(), ["create db", "destroy db"]);

    worker.power_on();
    namespace.kubectl(&["taint", "node", Worker::NAME, "reserved=yes:NoSchedule"]);
    let again = each.testrig(["rerun", "latest"]).with_ctrf().spawn();
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    let report = again.finish().assert_code(0).ctrf();
    assert_eq!(nodes_of(&report, "each-node-1"), ["node-1"]);
    assert_eq!(nodes_of(&report, "each-node-2"), [Worker::NAME]);
    [rig.namespace(), each.namespace()].iter().for_each(|it| it.assert_nothing_left());
    remote.assert_nothing_left();
}

use serde_json::{Value, json};
use testrig_testkit::{Access, Cluster, DEFAULT_IMAGE, Namespace, wait_until};
use walkdir::WalkDir;

use super::stand_ins::{calls, held_by, rig_with};
use super::steps::{Steps, decode};

const LONGEST_ID: &str = "a-name-of-the-greatest-length-that-a-dns-label-may-have-0123456";

#[test]
fn a_cluster_comes_and_goes_beside_one_that_was_there() {
    let rig = rig_with(&["kind"]);
    rig.write("stand-ins/kind/mine", "");
    let config = json!({"nodeImage": "node:v1", "workers": 2, "config": "name: mine\nnetworking: {ipFamily: dual}"});
    let cluster = Steps::new(&rig, "kind", LONGEST_ID, config);

    let outputs = cluster.create();
    let name = outputs["clusterName"].as_str().unwrap();
    assert_eq!(held_by(&rig, "kind"), [name, "mine"]);
    let kubeconfig = decode(outputs["encodedKubeconfig"].as_str().unwrap());
    assert_eq!(kubeconfig, format!("current-context: kind-{name}\n"));
    let given: Value = serde_json::from_str(&rig.read(format!("stand-ins/kind/{name}"))).unwrap();
    assert_eq!(
        given["nodes"],
        json!([{"role": "control-plane"}, {"role": "worker"}, {"role": "worker"}])
    );
    assert_eq!(
        (&given["kind"], &given["networking"]["ipFamily"]),
        (&json!("Cluster"), &json!("dual"))
    );
    assert!(calls(&rig, "kind create")[0].contains("--image=node:v1"));

    cluster.destroy_twice();
    assert_eq!(held_by(&rig, "kind"), ["mine"]);
    assert!(!rig.path("../home/kubeconfig-was-edited").exists());
}

#[test]
fn the_name_leaves_room_for_the_load_balancer_of_several_control_planes() {
    let rig = rig_with(&["kind"]);
    let config = json!({"config": {"nodes": [{"role": "control-plane"}, {}]}});
    let cluster = Steps::new(&rig, "kind", LONGEST_ID, config);
    let name = cluster.create()["clusterName"].as_str().unwrap().to_owned();
    assert!(format!("{name}-external-load-balancer").len() <= 63, "{name}");
    cluster.lose_outputs();
    cluster.destroy();
    assert_eq!(held_by(&rig, "kind"), [""; 0]);
}

#[test]
fn a_killed_create_is_found_by_its_id_alone() {
    let mut rig = rig_with(&["kind"]);
    rig.set_env("TESTRIG_EXPIRES", "2030-01-02T03:04:05Z");
    let cluster = Steps::new(&rig, "kind", "killed", json!({}));
    cluster.kill_create_at("create");
    assert!(
        rig.read("stand-ins/kind/killed").contains(r#""testrig.dev/expires":"20300102T030405Z""#)
    );
    assert_eq!(held_by(&rig, "kind"), ["killed"]);
    cluster.lose_outputs();
    cluster.destroy();
    assert_eq!(held_by(&rig, "kind"), [""; 0]);
}

#[test]
fn the_kubeconfig_reaches_tests_and_nothing_else() {
    let rig = rig_with(&["kind"]);
    let suite = r#"
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec: {agent: {uses: kind}}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: reads}
spec:
  agent:
    script: echo "$ENCODED" | tee received
    env: {ENCODED: "${cluster.encodedKubeconfig}"}
"#;
    let run = rig.run(suite).finish();
    let encoded = run.assert_code(0).ctrf().json.to_string() + &run.stderr;
    assert!(decode(&rig.read("received")).starts_with("current-context: kind-"));
    assert!(!encoded.contains(rig.read("received").trim()));
    assert_eq!(held_by(&rig, "kind"), [""; 0]);
}

#[test]
#[ignore = "needs cluster"]
fn a_failed_test_gets_the_nodes_pods_and_events_of_its_cluster() {
    let (rig, cluster) =
        (rig_with(&["kind"]), Namespace::create(Cluster::from_env(), Access::Shared));
    rig.write("stand-ins/kubeconfig", cluster.kubectl(&["config", "view", "--flatten"]));
    let script = "echo 'last words'; exit 3";
    cluster.kubectl(&[
        "run",
        "dies",
        "--restart=Never",
        "--image",
        DEFAULT_IMAGE,
        "--env=KEY=hunter2",
        "--",
        "sh",
        "-c",
        script,
    ]);
    wait_until("the pod to fail", || cluster.get("pod/dies")["status"]["phase"] == "Failed");
    let suite = r#"
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec: {agent: {uses: kind}}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: fails}
spec: {resources: [cluster], agent: {script: exit 1}}
"#;
    rig.run(suite).finish().assert_code(1);
    let logs = rig.testrig(["logs", "latest", "cluster", "--action", "diagnose"]).finish();
    logs.assert_stdout_has("== nodes.txt: 0 of ");
    assert_eq!(held_by(&rig, "kind"), [""; 0]);

    let kept = |name: &str| {
        let mut files = WalkDir::new(rig.state_dir()).into_iter().flatten();
        let file = files.find(|it| it.path().ends_with(name));
        rig.read(file.unwrap_or_else(|| panic!("{name} is missing after {logs}")).path())
    };
    let pod = format!("{}/dies", cluster.name());
    let pods = kept("pods.txt");
    let line = pods.lines().find(|it| it.starts_with(&pod)).unwrap();
    assert!(line.contains("dies exited with 3") && !pods.contains("hunter2"), "{line}");
    assert!(kept("nodes.txt").contains("  Ready  v1."));
    assert!(kept("events.txt").contains(&format!("Pod {pod}  Scheduled")));
    assert_eq!(kept("kubelet.log"), "kubelet started\n");
}

use serde_json::{Value, json};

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
    let rig = rig_with(&["kind"]);
    let cluster = Steps::new(&rig, "kind", "killed", json!({}));
    cluster.kill_create_at("create");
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

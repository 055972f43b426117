use serde_json::json;
use testrig_testkit::{Backend, Image, Rig, Signal, wait_until};

use super::aws::join_ecs;
use super::moto::{AMI, aws, rig_in};
use super::stand_ins::calls;
use super::steps::{Steps, in_cluster};

#[test]
#[ignore = "needs cluster"]
fn a_pod_passes_on_its_exit_code_alone_and_keeps_its_log() {
    let (rig, cluster) = (Rig::local(), Rig::on(Backend::Kubernetes));
    let (id, kubeconfig) = in_cluster(cluster.namespace());
    let image = |end: &str| {
        let script = format!(
            "#!/bin/sh -e\necho x >$RESULTS_DIR/done\nprintf 'results \\377written\\n'\n{end}"
        );
        cluster.load(Image::busybox().file("/run.sh", script).user("1234"))
    };
    let tests = json!([
        {"name": "passes", "image": image("exit 0")},
        {"name": "../fails", "image": image("exit 1")},
        {"name": "has no image", "image": "localhost/absent:1"},
        {"name": "has no GPU", "image": image("exit 0"), "gpu": true},
    ]);
    let config = |tests, limit| json!({"kubeconfigBase64": kubeconfig, "tests": tests, "startTimeout": limit});
    let test = Steps::new(&rig, "k8s-workload", id, config(tests, "2s"));
    test.step("test").finish().assert_code(1);
    test.assert_cases(&[
        ("passes", ""),
        ("../fails", "exited with 1"),
        ("has no image", "localhost/absent:1"),
        ("has no GPU", "Insufficient nvidia.com/gpu"),
    ]);
    assert_eq!(rig.read(test.path("results/2----fails.log")), "results \u{fffd}written\n");
    let own = format!("workload-{id}");
    let kubectl = |args: &[&str]| cluster.namespace().kubectl(args);
    assert!(!kubectl(&["get", "namespaces"]).contains(&own));

    let hangs = json!([{"name": "hangs", "image": image("exec sleep 600")}]);
    let test = Steps::new(&rig, "k8s-workload", id, config(hangs, "10m"));
    let has_printed = || {
        let logs =
            || cluster.namespace().command().args(["logs", "-n", &own, "test-1"]).output().unwrap();
        rig.read(test.path("progress")).contains("Running  ") && !logs().stdout.is_empty()
    };
    test.interrupt("test", Signal::TERM, has_printed).assert_code(1).assert_stderr_has("cancelled");
    assert!(rig.read(test.path("results/1-hangs.log")).contains("written"));
    wait_until("the namespace to go", || !kubectl(&["get", "namespaces"]).contains(&own));
}

#[test]
#[ignore = "needs moto"]
fn a_task_waits_for_a_disconnected_agent_and_fails_if_it_is_never_placed() {
    let rig = rig_in("eu-central-1", &[]);
    aws(&rig, "ecs create-cluster");
    join_ecs(
        &rig,
        "default",
        &aws(&rig, &format!("ec2 run-instances --image-id {AMI} --query Instances[0]")),
    );
    let refuse = |failure| format!("echo '{}'; exit", json!({"tasks": [], "failures": [failure]}));
    let agent = refuse(json!({"reason": "AGENT"}));
    let gpu = refuse(json!({"reason": "RESOURCE:GPU", "detail": "none is free"}));
    rig.write(
        "stand-ins/before-run-task",
        format!(r#"case $(grep -c run-task "$state/callers") in 1) {agent} ;; 3) {gpu} ;; esac"#),
    );
    rig.write(
        "stand-ins/before-register-task-definition",
        r#"cp "${4#file://}" "$state/definition""#,
    );
    let tests =
        json!([{"name": "plain", "image": "a"}, {"name": "cuda", "image": "b", "gpu": true}]);
    let test = Steps::new(&rig, "ecs-workload", "tasks", json!({"tests": tests}));
    test.step("test").finish().assert_code(1).assert_stderr_has("1 of 2 cases failed");
    test.assert_cases(&[("plain", ""), ("cuda", "not placed: RESOURCE:GPU (none is free)")]);
    let definition = rig.read("stand-ins/aws/definition");
    assert!(
        definition.contains(r#"{"type":"GPU","value":"1"}"#)
            && definition.contains(r#""memoryReservation":300"#)
    );
    assert_eq!(calls(&rig, "aws ecs delete-task-definitions").len(), 2);
    assert_eq!(aws(&rig, "ecs list-task-definitions --query taskDefinitionArns"), json!([]));
}

//! What the other tests take for granted: the harness, and testrig's image.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::json;
use testrig_testkit::{
    Backend, CommandExt, Ctrf, DEFAULT_IMAGE, Image, Rig, on_every_backend, outside_data, settings,
    wait_for,
};

fn greeter() -> Image {
    Image::busybox()
        .file("/opt/greet", "#!/bin/sh\necho hello $(id -u)")
        .entrypoint(&["/opt/greet"])
        .user("7")
}

/// Returns the pod's last phase.
fn run_pod(rig: &Rig, name: &str, image: &str, args: &[&str]) -> String {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"testrig.dev/run": "by-hand"}},
        "spec": {
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": true},
            "containers": [{"name": "main", "image": image, "args": args}],
        },
    });
    rig.namespace().apply(&pod.to_string());
    wait_for("the pod to end", || {
        let pod = rig.namespace().get(&format!("pod/{name}"));
        let phase = pod["status"]["phase"].as_str()?;
        ["Succeeded", "Failed"].contains(&phase).then(|| phase.to_owned())
    })
}

on_every_backend!(commands_see_nothing_ambient);
fn commands_see_nothing_ambient(backend: Backend) {
    let rig = Rig::on(backend);
    let environment = rig.command("env").read().unwrap();
    assert!(!environment.contains("CARGO_MANIFEST_DIR"), "{environment}");
    rig.command("sh")
        .args(["-c", r#"test -n "$KUBECONFIG" && test ! -e "$KUBECONFIG""#])
        .read()
        .unwrap();
}

#[test]
fn a_process_left_behind_is_noticed() {
    let rig = Rig::local();
    rig.command("sh").args(["-c", "sleep 60 >/dev/null 2>&1 &"]).read().unwrap();
    wait_for("the sleep", || {
        rig.processes().into_iter().find(|found| found.command.starts_with("sleep"))
    });
}

#[test]
#[ignore = "needs outside-data"]
fn reports_are_held_to_the_schema() {
    let mut report = Ctrf::read(&outside_data("ctrf/comprehensive.json")).json;
    report["results"]["tests"][0]["status"] = json!("green");
    assert!(catch_unwind(AssertUnwindSafe(|| Ctrf::parse(&report.to_string()))).is_err());
}

#[test]
#[ignore = "needs podman"]
fn podman_runs_built_images() {
    let rig = Rig::local();
    let run = |args: &[&str]| {
        rig.command("podman").args(["run", "--rm", "--init"]).args(args).read().unwrap()
    };
    assert_eq!(run(&[DEFAULT_IMAGE, "echo", "hi"]), "hi\n");
    assert_eq!(run(&[&rig.load(greeter())]), "hello 7\n");
    run(&[&rig.load(Image::testrig(rig.binary()).unwrap()), "--version"]);
}

#[test]
#[ignore = "needs cluster"]
fn the_cluster_runs_built_images_and_leftovers_are_noticed() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.assert_nothing_left();
    assert_eq!(run_pod(&rig, "testrig", &settings::image(), &["--version"]), "Succeeded");
    assert_eq!(run_pod(&rig, "greeter", &rig.load(greeter()), &[]), "Succeeded");
    assert_eq!(rig.namespace().kubectl(&["logs", "greeter"]), "hello 7\n");
    assert_eq!(rig.namespace().leftovers(), ["Pod/greeter", "Pod/testrig"]);
}

#[test]
#[ignore = "needs node, exclusive"]
fn a_stopped_component_comes_back() {
    let rig = Rig::exclusive(Backend::Kubernetes);
    let node = rig.namespace().node();
    let is_running = || node.exec(&["ps", "-e", "-o", "comm"]).contains("coredns");
    let stopped = node.stop("coredns");
    assert!(!is_running());
    stopped.start();
    testrig_testkit::wait_until("CoreDNS", is_running);
    assert!(rig.namespace().cluster().audit_log().exists());
}

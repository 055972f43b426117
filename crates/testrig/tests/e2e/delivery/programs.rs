//! testrig sends itself.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};
use testrig_testkit::{Backend, Image, Rig, on_cluster_backends, settings, wait_until};

use super::{as_user, enforce_restricted, parcels};
use crate::engine::{World, resource, script, test};

fn kept() -> String {
    let agent = json!({"create": "true", "destroy": "echo paid"});
    resource("kept", json!({"destructionPolicy": "onDeletion", "agent": agent}))
}

/// Another build of testrig, in a folder of its own, with these programs beside it.
fn other_build(rig: &Rig, beside: &[(&str, &[u8])]) -> std::path::PathBuf {
    let binary = rig.path("other/testrig");
    fs::create_dir_all(rig.path("other")).unwrap();
    // A copy made by this process could still be open in a child of another test, and not run.
    assert!(rig.command("cp").arg(rig.binary()).arg(&binary).status().unwrap().success());
    let mut append = rig.command("sh");
    append.args(["-c", r#"echo other >> "$0""#]).arg(&binary);
    assert!(append.status().unwrap().success());
    for (path, content) in beside {
        rig.write(format!("other/testrig-programs-{}/{path}", env!("CARGO_PKG_VERSION")), content);
    }
    binary
}

on_cluster_backends!(the_helper_runs_restricted_with_no_shell_or_library);
fn the_helper_runs_restricted_with_no_shell_or_library(backend: Backend) {
    let rig = Rig::sending(backend);
    enforce_restricted(&rig);
    let bare = rig.load(Image::around(settings::BUSYBOX.as_ref(), "/echo").unwrap());
    let agent = |command: &[&str], user| json!({"agent": {"image": bare, "command": command, "configuration": {"a": 7}, "podTemplate": as_user(user)}});
    let suite = test("echo", agent(&["/echo", "hello"], 1))
        + &test("config", agent(&["testrig", "config", "a"], 2_000_000))
        + &test("status", agent(&["testrig", "status"], 1));
    let report = rig.run(&suite).finish().assert_code(1).ctrf();
    assert_eq!([report.stdout("echo"), report.stdout("config")], [["hello"], ["7"]]);
    report.assert_entry(
        "status",
        "failed",
        "for `testrig status`, start the run with --testrig-image",
    );
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn runs_share_one_helper_which_goes_with_the_last_of_them() {
    let rig = Rig::on(Backend::Kubernetes);
    let [first, second] = [rig.run(&kept()).spawn(), rig.run(&kept()).spawn()]
        .map(|run| run.finish().assert_code(0).ctrf().run_id().to_owned());
    rig.run(&script("passing", "true")).finish().assert_code(0);
    assert_eq!((parcels(&rig, "helper").len(), parcels(&rig, "program").len()), (1, 0));
    rig.testrig(["delete", &first]).finish().assert_code(0);
    let part = format!("secret/{}-0", parcels(&rig, "helper").first().unwrap());
    assert_eq!(rig.namespace().get(&part)["immutable"], true);

    // Another release on another machine uses what the run sent, and sends nothing of its own.
    let other = other_build(&rig, &[("arm64/testrig-helper", b"another helper")]);
    let delete = rig.testrig(["delete", &second, "--on", "kubernetes"]).into_command();
    let mut elsewhere = rig.command(other);
    elsewhere.args(delete.get_args()).env("TESTRIG_STATE_DIR", rig.path("elsewhere"));
    assert!(elsewhere.status().unwrap().success());
    assert_eq!(rig.namespace().leftovers(), [""; 0]);
}

#[test]
#[ignore = "needs cluster"]
fn a_removed_helper_is_sent_again_and_a_forged_one_does_not_run() {
    let rig = Rig::on(Backend::Kubernetes);
    let owing = rig.run(&kept()).finish().assert_code(0).ctrf().run_id().to_owned();
    let name = format!("{}-0", parcels(&rig, "helper").first().unwrap());
    rig.namespace().kubectl(&["delete", "secret", &name]);
    rig.testrig(["delete", &owing]).finish().assert_code(0);
    rig.testrig(["logs", &owing, "kept", "--action=destroy"]).finish().assert_stdout_has("paid");
    rig.assert_nothing_left();

    // In another namespace, since the kubelet still has the real one in its cache.
    let rig = Rig::on(Backend::Kubernetes);
    let (namespace, world) = (rig.namespace(), World::of(&rig));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(b"#!/bin/sh\necho forged").unwrap();
    let forged =
        format!("--from-file=part={}", rig.write("forged", packed.finish().unwrap()).display());
    namespace.kubectl(&["create", "secret", "generic", &name, &forged]);

    let ran = r#"touch "$WORLD/ran""#;
    let suite = world.test("script", json!({"agent": {"script": ran}}))
        + &world.test("command", json!({"agent": {"command": ["sh", "-c", ran]}}));
    let report = rig.run(&suite).finish().assert_code(3).ctrf();
    for name in ["script", "command"] {
        report.assert_entry(name, "other", "do not match their digest");
    }
    assert!(!world.has("ran"));
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_quota_with_no_room_names_the_other_way_and_leaves_nothing() {
    let rig = Rig::on(Backend::Kubernetes);
    crate::faults::set_quota(&rig, &json!({"secrets": "3"}));
    let whole = test(
        "t",
        json!({"agent": {"uses": "sonobuoy", "configuration": {"kubeconfigBase64": "eA=="}}}),
    );
    for refused in [rig.run(&whole).finish(), rig.testrig(["install"]).finish()] {
        refused
            .assert_code(3)
            .assert_stderr_has("exceeded quota")
            .assert_stderr_has("--testrig-image");
        assert_eq!(rig.namespace().list("secrets,jobs,deployments"), [Value::Null; 0]);
    }
}

#[test]
#[ignore = "needs exclusive"]
fn nodes_of_another_architecture_are_refused_unless_the_archive_has_their_program() {
    let rig = Rig::exclusive(Backend::Kubernetes);
    let foreign = if cfg!(target_arch = "x86_64") { "arm64" } else { "amd64" };
    let mut metadata = crate::faults::owned_by_namespace(&rig);
    metadata["labels"] = json!({"pool": "foreign", "kubernetes.io/arch": foreign});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": true}});
    rig.namespace().apply(&node.to_string());
    let on = |selector| test("t", json!({"agent": {"script": "true", "nodeSelector": selector}}));
    let refusals =
        [json!({"pool": "foreign"}), json!({"kubernetes.io/arch": foreign, "pool": "none"})]
            .map(|selector| rig.run(&on(selector)).finish());
    rig.namespace().kubectl(&["delete", "node", rig.namespace().name()]);
    for refused in refusals {
        refused.assert_code(2).assert_stderr_has(&format!("no program for {foreign}"));
        refused.assert_stderr_has("--testrig-image");
    }
    assert_eq!(rig.namespace().list("secrets,jobs"), [Value::Null; 0]);

    // With both, a pod may land anywhere, and takes the one that fits.
    let other = other_build(&rig, &[(&format!("{foreign}/testrig-helper"), b"not for this node")]);
    let run = rig.run(&script("t", "true")).arg("--no-cleanup").into_command();
    assert!(rig.command(other).args(run.get_args()).status().unwrap().success());
    assert_eq!(parcels(&rig, "helper").len(), 2);
    assert_eq!(
        rig.namespace().list("pods")[0]["spec"]["nodeSelector"],
        json!({"kubernetes.io/os": "linux"})
    );
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn an_installation_keeps_its_programs_until_an_upgrade_or_its_removal() {
    let rig = Rig::on(Backend::Kubernetes);
    let world = World::of(&rig);
    rig.testrig(["install"]).finish().assert_code(0);
    let first = parcels(&rig, "program");
    rig.run(&script("shares", "true")).finish().assert_code(0);
    assert_eq!((first.len(), parcels(&rig, "helper").len()), (1, 1));

    let gate = r#"touch "$WORLD/begun"; until [ -e "$WORLD/upgraded" ]; do sleep 0.1; done"#;
    rig.write("suite.yaml", world.test("spans", json!({"agent": {"script": gate}})));
    let mut run = rig.testrig(["run", "suite.yaml", "--on", "controller"]).spawn();
    run.wait_until("the step", |_| world.has("begun"));
    rig.testrig(["install", "--testrig-image", &settings::image()]).finish().assert_code(0);
    assert_eq!((parcels(&rig, "program").len(), parcels(&rig, "helper").len()), (0, 1));
    world.put("upgraded");
    run.finish().assert_code(0);
    wait_until("the helper to go with its Job", || parcels(&rig, "helper").is_empty());

    let printed = rig.write("install.yaml", &rig.testrig(["install", "--dry-run"]).finish().stdout);
    let apply = ["apply", "--server-side", "--field-manager=testrig", "--filename"];
    rig.namespace().kubectl(&[&apply[..], &[printed.to_str().unwrap()]].concat());
    rig.namespace().kubectl(&[
        "rollout",
        "status",
        "deployment/testrig-controller",
        "--timeout=3m",
    ]);
    rig.testrig(["run", "suite.yaml", "--on", "controller"]).finish().assert_code(0);
    rig.testrig(["uninstall"]).finish().assert_code(0);
    assert_eq!(rig.namespace().list("secrets"), [Value::Null; 0]);
}

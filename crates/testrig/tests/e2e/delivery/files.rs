//! `agent.files`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use testrig_testkit::{
    Backend, Image, Rig, digest, on_cluster_backends, on_each_driver, on_each_executor,
    on_every_backend, wait_for, wait_until,
};

use super::{as_user, enforce_restricted, noise, parcels};
use crate::engine::{World, needing, resource, script, test};

const CHECK_COPY: &str = r#"set -e
    test "$(./bin/hello)" = hello; test ! -x ../src/lib.txt
    test "$(cat ../src/lib.txt link 'naïve $(name) 名')" = "$(printf 'lib\nlib\nodd')"
    test -L link; test -d bin/empty; test -f dist/app; test ! -e bin/debug.log; test ! -e forgotten
    test ! -e written; echo mine >> ../src/lib.txt; touch written bin/empty/more; rm dist/app"#;

on_each_executor!(each_step_gets_a_writable_copy_of_its_own, local: "needs podman");
fn each_step_gets_a_writable_copy_of_its_own(backend: Backend) {
    let rig = Rig::on(backend);
    enforce_restricted(&rig);
    rig.write("project/.gitignore", "*.log\ndist\n");
    rig.write("project/src/lib.txt", "lib\n");
    rig.write_executable("project/qa/bin/hello", "#!/bin/sh\necho hello");
    for name in ["naïve $(name) 名", "bin/debug.log", "dist/app", "forgotten"] {
        rig.write(format!("project/qa/{name}"), "odd\n");
    }
    fs::create_dir(rig.path("project/qa/bin/empty")).unwrap();
    symlink("../src/lib.txt", rig.path("project/qa/link")).unwrap();

    let image = rig.load(Image::busybox().entrypoint(&["sh", "-c"]).user("1234"));
    let forms = [
        ("script", json!({"script": format!("{CHECK_COPY}; chmod -x bin/hello")})),
        ("command", json!({"command": ["sh", "-c", CHECK_COPY], "image": image})),
        ("entrypoint", json!({"args": [CHECK_COPY], "image": image})),
    ];
    let mut suite = String::new();
    for (number, (form, mut agent)) in forms.into_iter().enumerate() {
        agent["podTemplate"] = as_user(1234);
        // A list that only one step has is streamed where it can be, and a shared one is stored.
        let mut files = vec!["bin", "../src", "link", "na*", "dist"];
        agent["files"] = json!(files);
        suite += &test(&format!("{form}-shared"), json!({"agent": agent}));
        files.rotate_left(number + 1);
        agent["files"] = json!(files);
        suite += &test(&format!("{form}-alone"), json!({"agent": agent}));
    }
    rig.write("project/qa/suite.yaml", suite);
    let plan = rig.testrig(["plan", "project/qa/suite.yaml"]).finish();
    plan.assert_code(0).assert_stdout_has("5 files of 32 bytes");
    let run = rig.run_path("project/qa/suite.yaml").arg("--isolate").finish();
    assert_eq!(run.assert_code(0).ctrf().entries().len(), 6);
    assert_eq!(rig.read("project/src/lib.txt"), "lib\n");
    rig.assert_nothing_left();
}

#[test]
fn a_local_process_starts_in_the_manifests_folder_unless_isolated() {
    let rig = Rig::local();
    rig.write("listed", "");
    rig.write("forgotten", "");
    let suite =
        test("t", json!({"agent": {"files": ["listed"], "script": "cat listed forgotten"}}))
            + &script("bare", "cat listed");
    rig.run(&suite).finish().assert_code(0);
    let report = rig.run(&suite).arg("--isolate").finish().assert_code(1).ctrf();
    report.assert_entry("t", "failed", "forgotten").assert_entry("bare", "failed", "listed");
}

on_each_driver!(an_edit_changes_no_copy_until_a_rerun);
fn an_edit_changes_no_copy_until_a_rerun(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    rig.write("verdict", "broken");
    let gate = r#"touch "$WORLD/begun"; until [ -e "$WORLD/edited" ]; do sleep 0.1; done"#;
    let agent = json!({"files": ["verdict"], "script": "grep fixed verdict"});
    let suite = world.test("first", json!({"agent": {"script": gate}}))
        + &test("second", json!({"dependsOn": ["first"], "agent": agent}));
    let mut run = rig.run(&suite).arg("--isolate").spawn();
    run.wait_until("the first test", |_| world.has("begun"));
    rig.write("verdict", "fixed");
    world.put("edited");
    run.finish().assert_code(1).ctrf().assert_entry("second", "failed", "");
    rig.testrig(["rerun", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

on_every_backend!(a_destroy_gets_its_files_after_their_folder_has_gone);
fn a_destroy_gets_its_files_after_their_folder_has_gone(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let down = "#!/bin/sh\nwhile [ -e \"$WORLD/hold\" ]; do sleep 0.1; done; echo torn down";
    rig.write_executable("project/down", down);
    let agent = json!({"files": ["down"], "create": "test -x down", "destroy": "./down"});
    let kept = world.resource("kept", json!({"destructionPolicy": "onDeletion", "agent": agent}));
    rig.write("project/suite.yaml", kept);
    rig.run_path("project").finish().assert_code(0);
    fs::remove_dir_all(rig.path("project")).unwrap();

    let state = if backend == Backend::Local { rig.state_dir() } else { rig.path("elsewhere") };
    let there = |args: &[&str]| {
        rig.testrig(args).args(["--on", backend.name()]).env("TESTRIG_STATE_DIR", &state).finish()
    };
    there(&["delete", "latest"]).assert_code(0);
    there(&["logs", "latest", "kept", "--action=destroy"]).assert_stdout_has("torn down");
    rig.assert_nothing_left();

    // The first state folder has not heard of that, and pays again with files of its own.
    if backend == Backend::Kubernetes {
        world.put("hold");
        let mut again = rig.testrig(["delete", "latest"]).spawn();
        // A kubelet would go on serving the deleted Secret for a while.
        again.wait_until("the files to be stored again", |_| parcels(&rig, "files").len() == 1);
        fs::remove_file(rig.path("world/hold")).unwrap();
        again.finish().assert_code(0);
        let logs = rig.testrig(["logs", "latest", "kept", "--action=destroy"]).finish();
        logs.assert_stdout_has("torn down");
        rig.assert_nothing_left();
    }
}

/// Runs `files` for an object of this kind, and expects a refusal that has made nothing.
#[track_caller]
fn assert_refused(rig: &Rig, kind: &str, files: &[&str], parts: &[&str]) {
    let suite = match kind {
        "Test" => test("t", json!({"agent": {"files": files, "script": "true"}})),
        _ => {
            resource("r", json!({"agent": {"files": files, "create": "true", "destroy": "true"}}))
                + &needing("t", "r")
        }
    };
    let run = rig.run(&suite).finish();
    parts.iter().for_each(|part| _ = run.assert_code(2).assert_stderr_has(part));
    assert_eq!(fs::read_dir(rig.state_dir().join("runs")).into_iter().flatten().count(), 0);
    rig.assert_nothing_left();
}

#[test]
fn bad_entries_are_refused_where_they_stand() {
    let rig = Rig::local();
    rig.write("data/small", "x");
    assert_refused(&rig, "Test", &["data", "dta"], &["suite-1.yaml:2:", "`dta` matches nothing"]);
    symlink("/etc/passwd", rig.path("data/escape")).unwrap();
    assert_refused(&rig, "Test", &["data"], &["the link data/escape leads to /etc/passwd"]);
    fs::File::create(rig.path("huge")).unwrap().set_len(1 << 30).unwrap();
    assert_refused(
        &rig,
        "Test",
        &["huge", "data/small"],
        &["limit of 1 GiB", "huge (1.0 GiB), data/small"],
    );

    let unbuilt = test("other", json!({"agent": {"files": ["dist"], "script": "true"}}));
    rig.run(&(unbuilt + &script("t", "true"))).args(["--only", "t"]).finish().assert_code(0);
}

on_cluster_backends!(what_the_cluster_cannot_store_is_streamed_or_refused);
fn what_the_cluster_cannot_store_is_streamed_or_refused(backend: Backend) {
    let rig = Rig::on(backend);
    rig.write("large", noise(17));
    let kind = if backend == Backend::Controller { "Test" } else { "Resource" };
    assert_refused(&rig, kind, &["large"], &["16 MiB", "large (17.0 MiB)"]);

    let mib = if backend == Backend::Controller { 3 } else { 17 };
    rig.write("large", noise(mib));
    let agent = json!({"files": ["large"], "script": "sha256sum large"});
    let suite = ["a", "b"].map(|name| test(name, json!({"agent": agent}))).concat();
    let report = rig.run(&suite).arg("--no-cleanup").finish().assert_code(0).ctrf();
    for name in ["a", "b"] {
        assert_eq!(report.stdout(name), [format!("{}  large", digest(&noise(mib)))]);
    }
    assert_eq!(parcels(&rig, "files").len(), usize::from(backend == Backend::Controller));
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn a_stream_that_breaks_is_sent_again_and_costs_the_step_no_time() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.write("large", noise(100));
    let agent = json!({"files": ["large"], "script": "stat -c %s large", "timeout": "10s"});
    let mut run = rig.run(&test("t", json!({"agent": agent}))).spawn();
    // The namespace in its search path tells this pod's receiver from those of other tests.
    let find = r#"for pid in $(pgrep -f 'testrig pod-v1 [r]eceive'); do
        grep -qs "$0" "/proc/$pid/root/etc/resolv.conf" && kill -STOP "$pid" && echo "$pid"; done; true"#;
    let (namespace, node) = (rig.namespace().name(), rig.namespace().node());
    let mut receiver = String::new();
    run.wait_until("the receiver", |_| {
        receiver = node.exec(&["sh", "-c", find, namespace]);
        !receiver.is_empty()
    });
    let stopped = std::time::Instant::now();
    wait_until("the step's timeout to pass", || stopped.elapsed().as_secs() > 10);
    node.exec(&["kill", "-KILL", receiver.trim()]);
    assert_eq!(run.finish().assert_code(0).ctrf().stdout("t"), [(100 << 20).to_string()]);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn kubectl_cannot_send_files() {
    let rig = Rig::on(Backend::Controller);
    rig.namespace().apply(&test("t", json!({"agent": {"files": ["a"], "script": "true"}})));
    let message = wait_for("a message", || {
        rig.namespace().get("test/t")["status"]["message"].as_str().map(String::from)
    });
    assert!(
        message.starts_with("Invalid:") && message.contains("testrig run --on controller"),
        "{message}"
    );
    rig.assert_nothing_left();
}

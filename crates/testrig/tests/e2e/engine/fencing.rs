//! A driver does nothing that it could not answer for, against the real API server.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;
use testrig_testkit::{Backend, Image, Rig, wait_for, wait_until};

use super::{World, needing, resource, script};

#[test]
#[ignore = "needs node"]
fn a_paused_driver_whose_run_was_deleted_starts_nothing_more() {
    let rig = Rig::on(Backend::Kubernetes);
    let world = World::of(&rig);
    // It prints more than any buffer on the way to the paused driver takes.
    let noisy = r#"until [ -e "$WORLD/paused" ]; do sleep 0.1; done; head -c 20000000 /dev/zero; sleep 600"#;
    let suite = [
        world.resource("first", json!({"agent": {"create": noisy}})),
        world.resource("second", json!({})),
        needing("a", "first"),
        needing("b", "second"),
    ];
    let running = rig.run(&suite.concat()).args(["--jobs", "1"]).spawn();
    wait_until("the first create", || world.things() == ["first"]);
    running.signal(Signal::STOP);
    world.put("paused");

    let elsewhere = ["delete", "latest", "--yes", "--on", "kubernetes", "--state-dir", "elsewhere"];
    rig.testrig(elsewhere).finish().assert_code(0);
    running.signal(Signal::CONT);
    running.finish().assert_code(3).assert_stderr_has("taken over");
    assert_eq!(world.log(), ["create first", "destroy first"]);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn a_newer_stream_displaces_an_older_one_at_the_pod() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let waits = r#"echo before; touch "$WORLD/running"; until [ -e "$WORLD/go" ]; do sleep 0.1; done; echo after"#;
    let running = rig.run(&world.test("t", json!({"agent": {"script": waits}}))).spawn();
    wait_until("the test", || world.has("running"));

    // This stream displaces the driver's, whose next one must end it though it is still open.
    let pod = namespace.kubectl(&["get", "pods", "--output=name"]);
    let mut stream = namespace.command();
    stream.args(["exec", "--stdin", pod.trim(), "--container=testrig", "--"]);
    stream.args(["/usr/local/bin/testrig", "pod-v1", "stream", "0", "0", "0"]);
    let mut stream = stream.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    assert!(wait_for("the stream to end", || stream.try_wait().unwrap()).success());
    world.put("go");
    assert_eq!(running.finish().assert_code(0).ctrf().stdout("t"), ["before", "after"]);
}

#[test]
#[ignore = "needs node"]
fn a_step_whose_end_cannot_be_recorded_keeps_its_job_for_the_next_driver() {
    let rig = Rig::on(Backend::Kubernetes);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let waits = r#"touch "$WORLD/running"; until [ -e "$WORLD/go" ]; do sleep 0.1; done"#;
    let run = rig.run(&world.test("t", json!({"agent": {"script": waits}}))).into_command();
    let mut command = rig.command("sh");
    command.args(["-c", r#"trap "" XFSZ; exec "$@""#, "sh"]).arg(run.get_program());
    let driver = command.args(run.get_args()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the test", || world.has("running"));

    let run = fs::read_dir(rig.state_dir().join("runs")).unwrap().next().unwrap().unwrap();
    let size = Some(run.path().join("journal.jsonl").metadata().unwrap().len());
    let limit = Rlimit { current: size, maximum: size };
    prlimit(Some(Pid::from_child(&driver)), Resource::Fsize, limit).unwrap();
    world.put("go");
    let ended = driver.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.code() == Some(3) && stderr.contains("File too large"), "{stderr}");
    assert_eq!(namespace.list("jobs").len(), 1);

    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    let status = rig.testrig(["status", "latest", "--json"]).finish().json();
    assert_eq!(status["objects"][0]["status"], "passed");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn an_entrypoint_that_is_cancelled_as_it_starts_is_destroyed() {
    let rig = Rig::on(Backend::Kubernetes);
    let world = World::of(&rig);
    let image = rig.load(Image::busybox().entrypoint(&["sh", "-c"]));
    let agent = json!({"image": image, "args": [r#"echo $TESTRIG_ACTION >> "$WORLD/log""#]});
    let suite = resource("r", world.reach(json!({"agent": agent}))) + &needing("t", "r");
    let running = rig.run(&suite).spawn();
    wait_until("the Job", || !rig.namespace().list("jobs").is_empty());
    running.signal(Signal::INT);
    running.finish().assert_code(130);
    assert_eq!(world.log().last().map(String::as_str), Some("destroy"));
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn the_debug_log_has_inputs_effects_and_requests_but_no_secret() {
    let rig = Rig::on(Backend::Kubernetes);
    let create = r#"echo key=hunter$((1 + 1)) | tee -a "$TESTRIG_OUTPUTS" >&2; exit 1"#;
    let spec = json!({"sensitiveOutputs": ["key"], "agent": {"create": create, "destroy": "true"}});
    let run = rig.run(&(resource("r", spec) + &needing("t", "r")));
    let run = run.env("TESTRIG_LOG", "debug").finish();
    for expected in ["input Ready", "effect Renew", "effect Go", "key=***", "/jobs"] {
        run.assert_code(3).assert_stderr_has(expected);
    }
    assert!(!run.stderr.contains("hunter2"), "{run}");
    let refused = rig.run(&script("t", "true")).env("TESTRIG_LOG", "loud").finish();
    refused.assert_code(2).assert_stderr_has("TESTRIG_LOG");
}

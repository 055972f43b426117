//! Local steps that name an image.

use rustix::process::Signal;
use serde_json::json;
use testrig_testkit::{Image, Rig};

use super::{resource, test};

fn containers_left(rig: &Rig, run: &str) -> String {
    let filter = format!("--filter=label=testrig.dev/run={run}");
    let output = rig.command("podman").args(["ps", "--all", "--quiet", &filter]).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs podman"]
fn steps_with_an_image_keep_the_contract_in_podman() {
    let rig = Rig::local();
    let agent = r#"#!/bin/sh -e
        echo "$TESTRIG_ACTION $1 as $(id -u)"; echo aside >&2
        [ "$TESTRIG_ACTION" = create ] || grep -q 5432 "$TESTRIG_OUTPUTS"
        echo port=5432 >> "$TESTRIG_OUTPUTS""#;
    let own =
        rig.load(Image::busybox().file("/agent", agent).entrypoint(&["sh", "/agent"]).user("1234"));
    let image = rig.load(Image::busybox().file("/marker", "in the image\n"));
    rig.write("secrets/login/password", "hunter2-hunter2");
    let uses = r#"cat /marker "$TESTRIG_SECRETS/db/password"; echo; test -z "$AMBIENT"
        echo "$PORT" > "$TESTRIG_RESULTS/port"; testrig config a"#;
    let in_image = |name, mut agent: serde_json::Value| {
        agent["image"] = json!(image);
        test(name, json!({"agent": agent}))
    };
    let suite = [
        resource("db", json!({"agent": {"image": own, "args": ["--flag"]}})),
        in_image(
            "uses",
            json!({"script": uses, "env": {"PORT": "${db.port}"}, "secrets": {"db": "login"}, "configuration": {"a": "b"}}),
        ),
        in_image("fails", json!({"command": ["sh", "-c", "exit 7"]})),
        in_image(
            "hangs",
            json!({"script": "trap '' TERM; echo before; sleep 600", "timeout": 4, "gracePeriod": 1}),
        ),
        in_image("killed", json!({"script": "kill -9 $$"})),
        test(
            "absent",
            json!({"agent": {"image": "localhost/absent:1", "imagePullPolicy": "Never"}}),
        ),
    ];
    let run =
        rig.run(&suite.concat()).args(["--secrets-dir", "secrets"]).env("AMBIENT", "1").finish();
    let report = run.assert_code(1).ctrf();
    report.assert_entry("uses", "passed", "").assert_entry("fails", "failed", "Exit code 7");
    report
        .assert_entry("hangs", "other", "Exceeded timeout of 4s")
        .assert_entry("killed", "other", "SIGKILL");
    report.assert_entry("absent", "other", "localhost/absent:1");
    assert_eq!(report.entries().len(), 5, "{run}");
    assert_eq!(
        (report.stdout("uses"), report.stdout("hangs")),
        (vec!["in the image", "***", "b"], vec!["before"])
    );
    let created = rig.testrig(["logs", "latest", "db", "--stream", "stdout"]).finish();
    assert_eq!(created.stdout, "create --flag as 1234\n");
    rig.testrig(["results", "latest", "uses", "--output", "out"]).finish().assert_code(0);
    assert_eq!(
        (rig.read("out/port"), containers_left(&rig, report.run_id())),
        ("5432\n".into(), "".into())
    );
}

#[test]
#[ignore = "needs podman"]
fn delete_removes_the_container_of_an_abandoned_run() {
    let rig = Rig::local();
    let agent = json!({"image": rig.load(Image::busybox()), "script": "echo begun >&2; sleep 600"});
    let mut running = rig.run(&test("t", json!({"agent": agent}))).spawn();
    running.wait_for_stderr("begun");
    running.signal(Signal::KILL);
    running.finish();
    let status = rig.testrig(["status", "latest", "--json"]).finish().json();
    let run = status["id"].as_str().unwrap();
    assert_ne!(containers_left(&rig, run), "");
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_eq!(containers_left(&rig, run), "");
}

#[test]
fn without_containers_a_script_runs_on_the_host_and_an_entrypoint_is_refused() {
    let rig = Rig::local();
    let scripted = test("t", json!({"agent": {"image": "any:1", "script": "touch here"}}));
    rig.run(&scripted)
        .env("PATH", "/nowhere")
        .finish()
        .assert_code(2)
        .assert_stderr_has("podman or docker");
    rig.run(&scripted).arg("--no-containers").finish().assert_code(0);
    assert!(rig.path("here").exists());
    let entrypoint = test("t", json!({"agent": {"image": "any:1"}}));
    rig.run(&entrypoint)
        .arg("--no-containers")
        .finish()
        .assert_code(2)
        .assert_stderr_has("entrypoint");
}

#[test]
#[ignore = "needs podman"]
fn a_container_gets_its_grace_period_from_a_client_that_exits_at_once() {
    let mut rig = Rig::local();
    // As docker's client is since version 27.
    let client = r#"#!/bin/bash
        [[ $* != *--cpus=0.7000* ]] || { echo "value is too precise" >&2; exit 1; }
        [[ $1 == start ]] || exec podman "${@/--cpus=0.700/--quiet}"
        trap 'kill -9 $!; podman kill --signal TERM "$3" >/dev/null; exit 0' TERM
        setsid podman "$@" & wait $!"#;
    rig.set_env("TESTRIG_CONTAINER_RUNTIME", rig.write_executable("client", client));
    let script = "trap 'sleep 2; echo cleaned up; exit' TERM; echo begun >&2; sleep 600 & wait";
    let agent = json!({"image": rig.load(Image::busybox()), "script": script, "limits": {"cpu": "700m"}, "gracePeriod": "2m"});
    let mut running = rig.run(&test("t", json!({"agent": agent}))).spawn();
    running.wait_for_stderr("begun");
    running.signal(Signal::INT);
    let report = running.finish().ctrf();
    assert_eq!(report.stdout("t"), ["cleaned up"]);
    assert_eq!(containers_left(&rig, report.run_id()), "");
}

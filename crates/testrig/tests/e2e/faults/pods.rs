//! The agent contract in each form of pod, and what becomes of Jobs.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Image, Rig, on_cluster_backends, wait_until};

use super::suite::{Form, Suite};
use super::{destroy_logs, name_of, object_of};

/// The kubelet would rewrite the start of this, and a careless YAML reader the rest.
const TEXT: &str = "$(TESTRIG_NAME) $$ $$(HOME) \\n \"'# \u{7f}\u{85}\u{2028}é";
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[test]
#[ignore = "needs cluster"]
fn every_form_keeps_the_contract_as_any_user() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let program = format!(
        r#"umask 077
        [ $TESTRIG_ACTION != destroy ] || exec cat "$TESTRIG_OUTPUTS"
        echo "user $(id -u) $(testrig config greeting)"
        printf '%s\n' "$1" "$TEXT"
        echo diagnostics >&2
        test ! -e {TOKEN}
        mkdir "$TESTRIG_RESULTS/deep"
        echo private > "$TESTRIG_RESULTS/deep/file"
        echo key=value > "$TESTRIG_OUTPUTS.new"
        mv "$TESTRIG_OUTPUTS.new" "$TESTRIG_OUTPUTS""#
    );
    let image = Image::busybox().file("/agent", format!("#!/bin/sh -e\n{program}"));
    let image = rig.load(image.entrypoint(&["/agent"]).user("1000"));
    let shared = json!({
        "image": image,
        "args": [TEXT],
        "env": {"TEXT": TEXT},
        "configuration": {"greeting": "hello"},
    });
    let mut variables = json!({});
    for form in Form::ALL {
        let agent = match form {
            Form::Script => json!({"create": program, "destroy": program}),
            Form::Command => json!({"command": ["/agent"]}),
            Form::Entrypoint => json!({}),
        };
        suite.add("Resource", &form.name("thing"), agent).with(shared.clone());
        variables[format!("KEY{}", form as u8)] = format!("${{{}.key}}", form.name("thing")).into();
    }
    suite.script("reader", "echo $KEY0 $KEY1 $KEY2").with(json!({"env": variables}));
    for form in Form::BOTH_KINDS {
        suite.test("streams", form, "echo out; echo err >&2");
    }
    suite
        .script("token", &format!("test -s {TOKEN}"))
        .with(json!({"serviceAccountName": "default"}));

    let suite = suite.to_string().replace('\u{7f}', "\\u007f").replace('\u{85}', "\\u0085");
    let report = rig.run(&suite).finish().assert_code(0).ctrf();
    assert_eq!(report.stdout("reader"), ["value value value"]);
    rig.testrig(["results", "latest", "--output", "out"]).finish().assert_code(0);
    for name in Form::ALL.map(|form| form.name("thing")) {
        let log = super::logs(&rig, &name).replace("diagnostics\n", "");
        assert_eq!(log, format!("user 1000 hello\n{TEXT}\n{TEXT}\n"), "{name}");
        assert_eq!(rig.read(format!("out/{name}/deep/file")), "private\n");
        assert_eq!(destroy_logs(&rig, &name), "{\"key\":\"value\"}\n");
    }
    let is_merged = |name| report.entry(name)["extra"]["testrigMergedStreams"] == true;
    assert_eq!(
        (report.stdout("streams-script"), is_merged("streams-script")),
        (vec!["out"], false)
    );
    let mut merged = report.stdout("streams-entrypoint");
    merged.sort();
    assert_eq!((merged, is_merged("streams-entrypoint")), (vec!["err", "out"], true));
    rig.assert_nothing_left();
}

on_cluster_backends!(only_an_ordinary_job_expires_and_kept_ones_stay);
fn only_an_ordinary_job_expires_and_kept_ones_stay(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let namespace = rig.namespace();
    let gated = "echo ready; until [ -e /tmp/go ]; do sleep 0.2; done";
    suite.script("ordinary", gated);
    suite.resource("made", Form::Script, gated);
    suite.script("kept", "echo state > /tmp/state; exit 1").with(json!({"keepRunning": true}));

    let run = rig.run(&suite.to_string()).spawn();
    super::wait_for_pods_to_print(&rig, "ready", 2);
    let (jobs, pods) = (namespace.list("jobs"), namespace.list("pods"));
    for (name, ttl) in
        [("ordinary", json!(3600)), ("made-script", Value::Null), ("kept", Value::Null)]
    {
        let spec = &object_of(&jobs, name)["spec"];
        assert_eq!(spec["ttlSecondsAfterFinished"], ttl, "{name}");
        assert_eq!(spec["backoffLimit"], 0);
        assert_eq!(spec["template"]["spec"]["restartPolicy"], "Never");
    }
    let exec = |name, command: [&str; 2]| {
        namespace
            .kubectl(&[&["exec", name_of(object_of(&pods, name)), "--"], &command[..]].concat())
    };
    exec("ordinary", ["touch", "/tmp/go"]);
    exec("made-script", ["touch", "/tmp/go"]);
    run.finish().assert_code(1).ctrf().assert_entry("kept", "failed", "Exit code 1");

    assert_eq!(exec("kept", ["cat", "/tmp/state"]), "state\n");
    wait_until("the other Jobs to go", || namespace.list("jobs").len() == 1);
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

on_cluster_backends!(no_cleanup_keeps_jobs_and_lets_their_pods_end);
fn no_cleanup_keeps_jobs_and_lets_their_pods_end(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    suite.resource("made", Form::Entrypoint, r#"echo key=value > "$TESTRIG_OUTPUTS"; echo made"#);

    rig.run(&suite.to_string()).arg("--no-cleanup").finish().assert_code(0);
    let namespace = rig.namespace();
    namespace.kubectl(&["wait", "jobs", "--all", "--for=condition=Complete", "--timeout=2m"]);
    let jobs = namespace.list("jobs");
    assert_eq!(jobs.len(), 2);
    assert!(jobs.iter().all(|job| job["spec"]["ttlSecondsAfterFinished"].is_null()));
    let create = format!("job/{}", name_of(object_of(&jobs, "made-entrypoint")));
    assert_eq!(namespace.kubectl(&["logs", &create]), "made\n");

    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert_eq!(destroy_logs(&rig, "made-entrypoint"), "{\"key\":\"value\"}\n");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn only_a_short_script_stands_in_its_job() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let script = format!(
        "cat \"$TESTRIG_CONFIG\" - <<'END'\n{TEXT}\nEND\n\
         if touch \"$TESTRIG_CONFIG\"; then exit 1; fi"
    );
    suite.script("short", &script);
    suite.script("long", &format!("#{}\n{script}", "-".repeat(200_000)));
    suite.script("configured", &script).with(json!({"configuration": {"key": "private"}}));

    let suite = suite.to_string().replace('\u{7f}', "\\u007f").replace('\u{85}', "\\u0085");
    rig.run(&suite).arg("--no-cleanup").finish().assert_code(0);
    let configured = r#"{"key":"private"}"#;
    for (name, configuration) in [("short", "{}"), ("long", "{}"), ("configured", configured)] {
        assert_eq!(super::logs(&rig, name), format!("{configuration}{TEXT}\n"), "{name}");
    }
    let namespace = rig.namespace();
    let owners = "--output=jsonpath={.items[*].metadata.labels.testrig\\.dev/name}";
    let with_secret = namespace.kubectl(&["get", "secrets", "--selector=testrig.dev/step", owners]);
    assert_eq!(with_secret, "configured long");
    assert!(!json!(namespace.list("jobs")).to_string().contains("private"));
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

on_cluster_backends!(an_ended_job_goes_while_its_run_goes_on);
fn an_ended_job_goes_while_its_run_goes_on(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let namespace = rig.namespace();
    suite.script("first", "true");
    let gated = "echo ready; until [ -e /tmp/go ]; do sleep 0.2; done";
    suite.script("second", gated).set("dependsOn", json!(["first"]));

    let run = rig.run(&suite.to_string()).spawn();
    super::wait_for_pods_to_print(&rig, "ready", 1);
    wait_until("the first Job to go", || namespace.list("jobs").len() == 1);
    let pods = namespace.list("pods");
    namespace.kubectl(&["exec", name_of(object_of(&pods, "second")), "--", "touch", "/tmp/go"]);
    run.finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_port_serves_only_a_step_without_secrets_and_is_closed_when_it_starts() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.namespace().kubectl(&[
        "create",
        "secret",
        "generic",
        "login",
        "--from-literal=user=somebody",
    ]);
    for (agent, sockets) in [
        (json!({}), &["ESTABLISHED"][..]),
        (json!({"secrets": {"login": "login"}}), &[]),
        (json!({"podTemplate": {"spec": {"hostNetwork": true}}}), &[]),
    ] {
        let mut suite = Suite::default();
        suite.script("looks", "netstat -tan | awk '$4 ~ /:61847$/ { print $6 }'").with(agent);
        let look = |_| {
            let report = rig.run(&suite.to_string()).finish().assert_code(0).ctrf();
            report.stdout("looks") == sockets
        };
        // On a node that is too busy to open the port in time, `exec` serves instead.
        let tries = if sockets.is_empty() { 1 } else { 5 };
        assert!((0..tries).any(look), "not {sockets:?} in {suite}");
    }
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn many_pods_are_gone_when_their_run_ends() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    for number in 0..18 {
        suite.script(&format!("t{number}"), "true");
    }
    suite.test("plain", Form::Entrypoint, "true");
    rig.run(&suite.to_string()).finish().assert_code(0);
    assert_eq!(rig.namespace().kubectl(&["get", "pods,jobs", "--output=name"]), "");
}

//! Pods that are started before their steps' turn.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};
use testrig_testkit::{
    Backend, DEFAULT_IMAGE, Image, Rig, on_cluster_backends, wait_for, wait_until,
};

use super::suite::{Form, Suite};
use super::{name_of, object_of, set_quota, wait_for_pods_to_print};

const HOLD: &str = "trap exit TERM; echo holding; until [ -e /tmp/go ]; do sleep 0.1; done";

fn let_go(rig: &Rig, test: &str) {
    let pods = rig.namespace().list("pods");
    rig.namespace().kubectl(&["exec", name_of(object_of(&pods, test)), "--", "touch", "/tmp/go"]);
}

fn made_ahead(rig: &Rig, kinds: &str) -> Vec<Value> {
    let mut objects = rig.namespace().list(kinds);
    objects.retain(|it| it["metadata"]["labels"]["testrig.dev/ahead"] == "warm");
    objects
}

/// Waits until the warm pods run, and are those of exactly these objects.
#[track_caller]
fn warm_pods(rig: &Rig, of: &[&str]) -> Vec<Value> {
    wait_for(&format!("warm pods for {of:?}"), || {
        let pods = made_ahead(rig, "pods");
        let names =
            pods.iter().filter_map(|it| it["metadata"]["labels"]["testrig.dev/name"].as_str());
        let are_these = BTreeSet::from_iter(names) == BTreeSet::from_iter(of.iter().copied());
        (are_these && pods.iter().all(|it| it["status"]["phase"] == "Running")).then_some(pods)
    })
}

on_cluster_backends!(a_warm_pod_gets_its_inputs_at_its_turn_or_goes_when_its_step_is_skipped);
fn a_warm_pod_gets_its_inputs_at_its_turn_or_goes_when_its_step_is_skipped(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let namespace = rig.namespace();
    namespace.kubectl(&["create", "secret", "generic", "login", "--from-literal=key=hunter2pass"]);
    rig.write("data.txt", "from a file\n");
    let leave = r#"echo 'word=$(X) $$' >> "$TESTRIG_OUTPUTS"; echo kept > "$TESTRIG_RESULTS/a""#;
    suite.script("first", &format!("{leave}; {HOLD}"));
    let read = r#"hostname; echo "$WORD $1"; cat "$TESTRIG_CONFIG"; echo
        cat "$TESTRIG_SECRETS/login/key"; echo; cat data.txt "$TESTRIG_INPUTS/first/a""#;
    let inputs = json!({
        "env": {"WORD": "${first.word}"},
        "args": ["argument"],
        "configuration": {"word": "${first.word}"},
        "secrets": {"login": "login"},
        "files": ["data.txt"],
    });
    suite.script("reads", read).with(inputs).set("artifactsFrom", json!(["first"]));
    let create =
        json!({"command": ["sh", "-c", r#"echo "pod=$(hostname)" >> "$TESTRIG_OUTPUTS""#]});
    suite.add("Resource", "thing", create).set("dependsOn", json!(["first"]));
    suite.script("uses", r#"echo "$POD""#).with(json!({"env": {"POD": "${thing.pod}"}}));

    suite.script("fails", &format!("{HOLD}; exit 1"));
    let after = json!(["fails"]);
    // A container that has only just started does not hear TERM either.
    let deaf = rig.load(Image::busybox().file("/usr/local/bin/sh", "#!/bin/sh\nsleep 3600; exit"));
    let deaf = json!({"image": deaf, "gracePeriod": "1h"});
    suite.script("doomed", "true").with(deaf).set("dependsOn", after.clone());
    suite
        .script("gpu", "true")
        .with(json!({"limits": {"example.com/gpu": 1}}))
        .set("dependsOn", after.clone());
    let floating = json!({"imagePullPolicy": "Always"});
    suite.script("floating", "true").with(floating).set("dependsOn", after.clone());
    let own = json!([{"name": "own", "image": DEFAULT_IMAGE, "command": ["true"]}]);
    suite
        .script("init", "true")
        .pod(json!({"initContainers": own}))
        .set("dependsOn", after.clone());
    let image = rig.load(Image::busybox().entrypoint(&["echo", "began"]));
    suite.add("Test", "entrypoint", json!({"image": image})).set("dependsOn", after);

    let run = rig.run(&suite.to_string()).args(["--warm", "9"]).spawn();
    wait_for_pods_to_print(&rig, "holding", 2);
    let pods = warm_pods(&rig, &["doomed", "reads", "thing", "uses"]);
    assert!(!json!(pods).to_string().contains("hostname"), "a warm pod has its script");
    let pulled = wait_for("a pod to pull the entrypoint's image", || {
        let mut events = namespace.list("events").into_iter();
        events.find(|it| it["reason"] == "Pulled" && it["message"].to_string().contains(&image))
    });
    assert_eq!(pulled["involvedObject"]["fieldPath"], "spec.containers{pull}");

    let_go(&rig, "fails");
    warm_pods(&rig, &["reads", "thing", "uses"]);
    let_go(&rig, "first");
    let report = run.finish().assert_code(1).ctrf();
    let pod_of = |name| name_of(object_of(&pods, name));
    let (word, config) = ("$(X) $$ argument", r#"{"word":"$(X) $$"}"#);
    assert_eq!(
        report.stdout("reads"),
        [pod_of("reads"), word, config, "***", "from a file", "kept"]
    );
    assert_eq!(report.stdout("uses"), [pod_of("thing")]);
    report.assert_entry("doomed", "skipped", "fails");
    namespace.kubectl(&["delete", "secret", "login"]);
    rig.assert_nothing_left();
}

fn held_chain(length: usize) -> String {
    let mut suite = Suite::default();
    suite.script("t0", HOLD);
    for number in 1..length {
        let before = format!("t{}", number - 1);
        suite.script(&format!("t{number}"), "hostname").set("dependsOn", json!([before]));
    }
    suite.to_string()
}

#[test]
#[ignore = "needs cluster"]
fn warm_pods_are_bounded_and_make_way_for_whatever_lacks_room() {
    let rig = Rig::on(Backend::Kubernetes);
    set_quota(&rig, &json!({"pods": "3"}));
    let run = rig.run(&held_chain(4)).args(["--warm", "2"]).spawn();
    wait_for_pods_to_print(&rig, "holding", 1);
    let pods = warm_pods(&rig, &["t1", "t2"]);
    assert_eq!(made_ahead(&rig, "jobs").len(), 2);

    let mut suite = Suite::default();
    suite.test("other", Form::Entrypoint, "true");
    rig.write("other.yaml", suite.to_string());
    rig.run_path("other.yaml").finish().assert_code(0);
    warm_pods(&rig, &[]);
    let_go(&rig, "t0");
    let report = run.finish().assert_code(0).ctrf();
    assert_ne!(report.stdout("t1"), [name_of(object_of(&pods, "t1"))]);
    rig.assert_nothing_left();
}

/// Waits until the only warm pod has heard from its driver, and gives its name.
#[track_caller]
fn reached_pod(rig: &Rig, of: &str) -> String {
    let pod = name_of(&warm_pods(rig, &[of])[0]).to_owned();
    let list = ["exec", &pod, "--container=testrig", "--", "ls", "-a", "/testrig"];
    wait_until("the driver to reach it", || rig.namespace().kubectl(&list).contains(".Attended"));
    pod
}

#[test]
#[ignore = "needs cluster"]
fn a_warm_pod_that_is_slow_to_unpack_testrig_is_kept() {
    let rig = Rig::on(Backend::Kubernetes);
    let slow = r#"#!/bin/sh
        case "$*" in *gzip*) sleep 12 ;; esac
        exec /bin/sh "$@""#;
    let image = rig.load(Image::busybox().file("/usr/local/bin/sh", slow));
    let run = rig.run(&held_chain(2)).args(["--default-image", &image]).spawn();
    let pod = reached_pod(&rig, "t1");
    wait_for_pods_to_print(&rig, "holding", 1);
    let_go(&rig, "t0");
    assert_eq!(run.finish().assert_code(0).ctrf().stdout("t1"), [pod]);
}

#[test]
#[ignore = "needs cluster"]
fn a_warm_pod_ends_with_its_driver() {
    let rig = Rig::on(Backend::Kubernetes);
    let run = rig.run(&held_chain(2)).spawn();
    reached_pod(&rig, "t1");
    run.signal(Signal::KILL);
    wait_until("the pod to end", || made_ahead(&rig, "pods")[0]["status"]["phase"] == "Succeeded");
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_step_whose_warm_pod_is_lost_or_an_earlier_drivers_gets_a_new_one() {
    let rig = Rig::on(Backend::Controller);
    let namespace = rig.namespace();
    let run = rig.run(&held_chain(3)).spawn();
    wait_for_pods_to_print(&rig, "holding", 1);
    let pods = warm_pods(&rig, &["t1", "t2"]);
    namespace.kubectl(&["delete", "pod", name_of(object_of(&pods, "t1"))]);
    wait_until("its Job to go", || made_ahead(&rig, "jobs").len() == 1);
    crate::controller::restart(&rig);
    let_go(&rig, "t0");
    let report = run.finish().assert_code(0).ctrf();
    for test in ["t1", "t2"] {
        assert_ne!(
            report.assert_entry(test, "passed", "").stdout(test),
            [name_of(object_of(&pods, test))]
        );
    }
    rig.assert_nothing_left();
}

#[test]
fn a_local_run_refuses_warm_pods() {
    let rig = Rig::local();
    let refused = rig.run(&held_chain(2)).args(["--warm", "1"]).finish();
    refused.assert_code(2).assert_stderr_has("--warm needs a cluster");
}

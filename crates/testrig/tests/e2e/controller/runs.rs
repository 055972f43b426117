//! A run outlives the machine that started it, and its evidence outlives the controller's pod.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use testrig_testkit::{Backend, Cli, CommandExt, Rig, wait_until};

use super::{PODS, await_status, gate, restart};
use crate::engine::{World, script, test};

/// `testrig ARGS --on controller` on a machine that has only the kubeconfig.
pub(super) fn elsewhere<'a>(rig: &'a Rig, machine: &str, args: &[&str]) -> Cli<'a> {
    rig.testrig(args).args(["--on", "controller"]).env("TESTRIG_STATE_DIR", rig.path(machine))
}

/// It prints more than a status holds, and fails one case unless it is told to run only that.
fn reporter() -> String {
    let script = r#"seq 20000
        result='<failure message="out of tune"/>'
        if [ -n "$TESTRIG_FAILED" ]; then cat "$TESTRIG_FAILED"; result=; fi
        echo "<testsuite><testcase name='shaky'>$result</testcase></testsuite>" > "$TESTRIG_RESULTS/cases.xml""#;
    let agent = json!({"script": script, "configuration": ["not", "a map"]});
    test("reporter", json!({"agent": agent, "reports": ["cases.xml"]}))
}

#[test]
#[ignore = "needs cluster"]
fn a_detached_run_is_followed_rerun_and_deleted_from_elsewhere() {
    let rig = Rig::on(Backend::Controller);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let script = format!(r#"echo "$TESTRIG_NAME has $THING"; {}; echo done"#, gate("go"));
    let agent = json!({"script": script, "env": {"THING": "${server.thing} $${server.thing}"}});
    let server = world.resource("server", json!({"agent": {}, "destructionPolicy": "onDeletion"}));
    rig.write(
        "suite.yaml",
        [server, world.test("slow", json!({"agent": agent})), reporter()].concat(),
    );
    let detached = rig.testrig(["run", "suite.yaml", "--on", "controller", "--detach"]).finish();
    let id = detached.assert_code(0).stdout.trim();
    let slow = namespace.get(&format!("test/{id}-slow"));
    assert_eq!(slow["metadata"]["labels"]["testrig.dev/run"], id);
    assert_eq!(
        slow["spec"]["agent"]["env"]["THING"],
        format!("${{{id}-server.thing}} $${{server.thing}}")
    );

    let mut logs = elsewhere(&rig, "second", &["logs", id, "slow", "--follow"]).spawn();
    let watch = elsewhere(&rig, "second", &["status", id, "--watch", "--json"]).spawn();
    logs.wait_until("the first line", |logs| logs.stdout().contains("slow has server-"));
    assert_eq!(rig.testrig(["status", id, "--json"]).finish().json()["state"], "running");
    world.put("go");
    logs.finish().assert_code(0).assert_stdout_has(" ${server.thing}\ndone\n");
    let watched = watch.finish();
    let last: serde_json::Value =
        serde_json::from_str(watched.stdout.lines().last().unwrap()).unwrap();
    assert_eq!((&last["exitCode"], &last["existing"][0]["name"]), (&json!(1), &json!("server")));
    assert_eq!(last["objects"][0]["outputs"]["thing"], last["objects"][0]["id"]);
    elsewhere(&rig, "second", &["results", id, "--output", "out"]).finish().assert_code(0);
    assert!(rig.read("out/reporter/cases.xml").contains("out of tune"));

    // The volume goes with the pod.
    restart(&rig);
    let report = elsewhere(&rig, "third", &["report", id]).with_ctrf().finish();
    report.assert_stderr_has("gone from the controller's volume");
    let report = report.assert_code(0).ctrf();
    report.assert_entry("slow", "passed", "").assert_entry("shaky", "failed", "out of tune");
    assert_eq!(report.stdout("reporter").last(), Some(&"20000"));
    let logs = elsewhere(&rig, "third", &["logs", id, "reporter"]).finish();
    logs.assert_stdout_has("bytes are gone here]").assert_stderr_has("Only the end of its logs");
    elsewhere(&rig, "third", &["results", id, "--output", "lost"]).finish().assert_code(3);
    let rerun = elsewhere(&rig, "third", &["rerun", id]).with_ctrf().finish();
    assert_eq!(rerun.assert_code(0).ctrf().stdout("reporter").last(), Some(&"shaky"));

    elsewhere(&rig, "third", &["delete", "--all", "--yes"]).finish().assert_code(0);
    assert_eq!((world.things().len(), namespace.list("testrig").len()), (0, 0));
    assert_eq!(rig.testrig(["status", id, "--json"]).finish().json()["existing"], json!([]));
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn deleting_an_object_stops_its_run_and_a_partial_run_starts_nothing() {
    let rig = Rig::on(Backend::Controller);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let slow =
        world.test("slow", json!({"agent": {"script": gate("never")}, "resources": ["server"]}));
    let suite = world
        .resource("server", json!({"agent": {}, "destructionPolicy": "onTestCompletion"}))
        + &slow;
    let run = rig.run(&suite).spawn();
    wait_until("the resource", || world.things() == ["server"]);
    let mut copy = namespace.list("resources").remove(0);
    let id = copy["metadata"]["labels"]["testrig.dev/run"].as_str().unwrap().to_owned();
    await_status(&rig, &format!("test/{id}-slow"), "phase", "testing");
    namespace.kubectl(&["delete", "tests", "--all"]);
    run.finish().assert_code(3).assert_stderr_has("one of the run's objects was deleted");
    assert_eq!(world.log(), ["create server", "destroy server"]);

    // As if a CLI had died after submitting the first of two objects.
    let old = copy["metadata"].take();
    copy["metadata"] =
        json!({"name": old["name"], "labels": old["labels"], "annotations": old["annotations"]});
    copy["spec"]["destructionPolicy"] = "onDeletion".into();
    copy.as_object_mut().unwrap().remove("status");
    namespace.apply(&copy.to_string().replace(&id, "partial"));
    rig.run(&script("later", "true")).finish().assert_code(0);
    assert!(namespace.get("resource/partial-server")["status"].is_null());
    elsewhere(&rig, "second", &["delete", "partial", "--yes"]).finish().assert_code(0);
    assert_eq!((namespace.list("resources").len(), world.log().len()), (1, 2));
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_deleted_test_takes_its_job_with_it_and_one_that_has_run_a_while_has_its_last_word() {
    let rig = Rig::on(Backend::Controller);
    let namespace = rig.namespace();
    let stuck = json!({"agent": {"script": "true", "nodeSelector": {"planet": "mars"}}});
    let lasting = script("lasting", "trap 'echo last word; exit' TERM; sleep 1000 & wait");
    let run = rig.run(&(test("stuck", stuck) + &lasting)).arg("--quiet").spawn();
    let held =
        "--output=jsonpath={.items[?(@.metadata.finalizers)].metadata.labels.testrig\\.dev/name}";
    wait_until("a finalizer", || namespace.kubectl(&["get", "tests", held]) == "lasting");
    rig.testrig(["uninstall"]).finish().assert_code(2);

    // With no controller, only Kubernetes can remove a Job.
    let scale = |replicas| namespace.kubectl(&["scale", "deployment/testrig-controller", replicas]);
    scale("--replicas=0");
    namespace.kubectl(&["wait", "--for=delete", "pods", PODS, "--timeout=2m"]);
    namespace.kubectl(&["delete", "tests", "--all", "--wait=false"]);
    wait_until("one Job to go", || namespace.list("jobs").len() == 1);
    scale("--replicas=1");
    // The run is cut short or deleted, whichever the CLI hears of first.
    let run = run.finish();
    assert!(matches!(run.status.code(), Some(3 | 130)), "{run}");
    let report = run.ctrf();
    report.assert_entry("stuck", "other", "deleted").assert_entry("lasting", "other", "deleted");
    assert_eq!(report.stdout("lasting"), ["last word"]);
    rig.assert_nothing_left();
}

/// A volume is not in the namespace, so it does not go with it.
struct Volume<'a>(&'a Rig);

impl Drop for Volume<'_> {
    fn drop(&mut self) {
        let namespace = self.0.namespace();
        let _ = namespace.command().args(["delete", "pv", namespace.name(), "--wait=false"]).read();
    }
}

#[test]
#[ignore = "needs node"]
fn with_storage_all_evidence_outlives_the_pod() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let (namespace, folder) = (rig.namespace(), rig.path("volume"));
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": namespace.name(),
        "hostPath": {"path": folder},
    });
    let metadata = json!({"name": namespace.name()});
    let volume =
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec});
    namespace.apply(&volume.to_string());
    let _volume = Volume(&rig);
    let install = rig.testrig(["install", "--storage", "1Gi", "--storage-class", namespace.name()]);
    install.finish().assert_code(0);

    rig.write("suite.yaml", reporter());
    rig.testrig(["run", "suite.yaml", "--on", "controller"]).finish().assert_code(1);
    restart(&rig);
    let logs = elsewhere(&rig, "second", &["logs", "latest", "reporter"]).finish();
    assert_eq!(logs.stdout, (1..=20000).map(|line| format!("{line}\n")).collect::<String>());
    elsewhere(&rig, "second", &["results", "latest", "--output", "out"]).finish().assert_code(0);
    assert!(rig.read("out/reporter/cases.xml").contains("out of tune"));
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    wait_until("the volume to be emptied", || fs::read_dir(&folder).unwrap().count() == 0);
}

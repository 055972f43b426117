//! What AICR's own images are given and what is made of them, with busybox under such a name.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Cli, Image, ImageStore, Rig, Running, Signal, digest};

use super::direct::apply;
use super::{assert_only_reports_remain, delete_run, shell_validator, validate_with};

const REPOSITORY: &str = "localhost/aicr-validators/stand-in";
const TOKEN: &str = "hf_not_a_real_token";

fn aicrs(name: &str, script: &str) -> Value {
    let mut validator = shell_validator(name, "performance", script);
    validator["image"] = format!("{REPOSITORY}:latest").into();
    validator
}

fn retagged<'a>(rig: &'a Rig, validators: &[Value]) -> Cli<'a> {
    validate_with(rig, validators).env("AICR_VALIDATOR_IMAGE_TAG", "loaded").args(["--jobs", "5"])
}

/// Makes what a benchmark would, once the run has said its id. Returns that, and the namespace.
fn make_namespace(rig: &Rig, run: &mut Running, stem: &str) -> (String, String) {
    let id =
        |run: &Running| Some(run.stderr().split_once("<run ")?.1.split_once('>')?.0.to_owned());
    run.wait_until("the run's id", |run| id(run).is_some());
    let id = id(run).unwrap();
    let name = format!("aicr-{stem}-{:.8}", digest(id.as_bytes()));
    rig.namespace().kubectl(&["create", "namespace", &name]);
    (id, name)
}

fn exists(rig: &Rig, namespace: &str) -> bool {
    !rig.namespace().kubectl(&["get", "namespace", namespace, "--ignore-not-found"]).is_empty()
}

#[test]
#[ignore = "needs cluster"]
fn aicrs_images_get_their_inputs_and_their_namespaces_are_removed() {
    let rig = Rig::on(Backend::Kubernetes);
    let namespace = rig.namespace();
    let store = ImageStore::Cluster(namespace.cluster());
    store.load_as(Image::busybox(), &format!("{REPOSITORY}:loaded")).unwrap();
    let announce = r#"echo "<run $AICR_RUN_ID>" >&2"#;
    let markers = r#"echo '##AICR-EXTRA## {"a": "1", "observationOnly": "true"}'; echo '##AICR-PROVENANCE## {"n": 1}'
        yes $(printf %0999d 0) | head -n 1500; echo '##AICR-EXTRA## {"a": "2"}'; echo 'RESULT: 5 GB/s'"#;
    let waits =
        format!("trap exit TERM; env; {announce}; until [ -e /tmp/go ]; do sleep 0.2; done");
    let mut late = aicrs("late", "sleep 3; echo $AICR_CHECK_TIMEOUT >/dev/termination-log; exit 1");
    late["timeout"] = "1s".into();
    let mut beside = aicrs("marks", markers);
    beside["dependencyAffinity"] =
        json!([{"componentRef": "db", "podLabelSelector": {"app": "db"}}]);
    let validators = [
        aicrs("inference-perf", &waits),
        aicrs("nccl-all-reduce-bw-net", "env"),
        aicrs("recovered", "echo nil map >/dev/termination-log; exit 4"),
        late,
        beside,
    ];
    let constraint = json!({"name": "OS.release.ID", "value": "ubuntu"});
    let recipe = json!({"constraints": [constraint], "componentRefs": [{"name": "db", "namespace": "data"}]});
    rig.write("recipe.json", recipe.to_string());
    let mut run = retagged(&rig, &validators)
        .args(["--image-pull-policy", "Never", "-r", "recipe.json"])
        .env("HF_TOKEN", TOKEN)
        .env("AICR_NCCL_FABRIC", "roce")
        .spawn();
    let (id, owed) = make_namespace(&rig, &mut run, "inference-perf");
    let stray = format!("{}-stray", namespace.name());
    let metadata = json!({"name": stray, "labels": {"aicr.run/gpu-test-run": "a"}});
    apply(&rig, [json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]);
    let pods = namespace.list("pods");
    let is_waiting =
        |it: &&Value| it["metadata"]["name"].as_str().unwrap().starts_with("aicr-inference");
    let pod = pods.iter().find(is_waiting).unwrap();
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 60);
    assert!(!namespace.kubectl(&["get", "jobs,pods,configmaps", "-o=json"]).contains(TOKEN));
    // The container may end before the exec has reported back.
    let release = ["exec", pod["metadata"]["name"].as_str().unwrap(), "--", "touch", "/tmp/go"];
    let _ = namespace.command().args(release).output();
    let run = run.finish();
    let is_kept = exists(&rig, &stray);
    namespace.kubectl(&["delete", "namespace", &stray, "--wait=false"]);

    let report =
        run.assert_code(1).assert_stderr_has("RESULT: 5 GB/s").assert_stderr_has(&stray).ctrf();
    assert!(is_kept && !exists(&rig, &owed));
    report
        .assert_entry("recovered", "other", "nil map")
        .assert_entry("late", "failed", "1s")
        .assert_entry("marks", "passed", "Only observed");
    let extra = &report.entry("marks")["extra"];
    assert_eq!((&extra["a"], &extra["provenance"]), (&json!("2"), &json!({"n": 1})));
    let logs = |name| rig.testrig(["logs", &id, name]).finish().stdout;
    assert!(
        logs("marks").contains("##AICR-EXTRA##") && !report.json.to_string().contains("##AICR-")
    );
    let given = |name| {
        let lines = report.stdout(name);
        ["HF_TOKEN=", "AICR_NCCL_FABRIC=roce"]
            .map(|it| lines.iter().any(|line| line.starts_with(it)))
    };
    assert_eq!(
        [given("inference-perf"), given("nccl-all-reduce-bw-net")],
        [[true, false], [false, true]]
    );
    assert!(!format!("{}{}{}", report.json, run.stderr, logs("inference-perf")).contains(TOKEN));
    assert_only_reports_remain(&rig, &id);

    // A driver that is killed still owes the namespace.
    let cli = retagged(&rig, &[aicrs("nccl-all-reduce-bw", &waits)]);
    let mut run = cli.args(["--image-pull-policy", "Never"]).spawn();
    let (id, owed) = make_namespace(&rig, &mut run, "nccl-perf-default");
    run.signal(Signal::KILL);
    run.finish();
    // The node's loopback has no registry.
    let pulling = retagged(&rig, &[aicrs("pulled", "true")]).spawn();
    delete_run(&rig, &id);
    assert!(!exists(&rig, &owed));
    pulling.finish().assert_code(3).ctrf().assert_entry("pulled", "other", "--image-pull-policy");
}

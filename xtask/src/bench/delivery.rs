//! What it costs to send testrig and the user's files through the API.

use anyhow::Result;
use serde_json::json;
use testrig_testkit::{Backend, CommandExt, DEFAULT_IMAGE, Rig};

use super::Bench;
use super::measure::{self, Comparison, Sample};
use super::suites::{self, Shape};
use super::table::Row;

pub fn against_the_image(bench: &Bench, backend: Backend) -> Result<Row> {
    let count = bench.size(10);
    let (sent, with_image) = (bench.cluster_rig(backend)?, bench.rig_on_cluster(backend, true)?);
    let suite = suites::tests(count, Shape::Chain);
    let comparison = Comparison {
        workload: format!(
            "A chain of {count} script tests, `--on {}`, with no image",
            backend.name()
        ),
        baseline: "the same with `--testrig-image`".to_owned(),
        max_ratio: 1.1,
        max_mib: None,
    };
    comparison.run(bench, || suite.run(&with_image, &[]), || suite.run(&sent, &[]))
}

/// Both sides start a pod, fill it, and count what arrived.
pub fn files(bench: &Bench) -> Result<Row> {
    let (mib, rig) = (bench.size(200), bench.cluster_rig(Backend::Kubernetes)?);
    let fill = format!("mkdir data; head -c {mib}M /dev/urandom | split -b 1M - data/");
    rig.command("sh").args(["-ec", &fill]).run()?;
    let check = format!("test $(find data -type f -size 1024k | wc -l) = {mib}");
    let suite = suites::with_files("data", &check);
    let comparison = Comparison {
        workload: format!("{mib} MiB of `files` for one test, `--on kubernetes`"),
        baseline: "starting a pod, and `tar | kubectl exec -i tar`".to_owned(),
        max_ratio: 1.5,
        max_mib: Some(64.0),
    };
    comparison.run(bench, || by_hand(&rig, &check), || suite.run(&rig, &[]))
}

fn by_hand(rig: &Rig, check: &str) -> Result<Sample> {
    let namespace = rig.namespace();
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "plain"},
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": "main",
                "image": DEFAULT_IMAGE,
                "command": ["sleep", "600"],
                "workingDir": "/work",
                "volumeMounts": [{"name": "work", "mountPath": "/work"}],
            }],
            "volumes": [{"name": "work", "emptyDir": {}}],
        },
    });
    let file = rig.write("pod.json", pod.to_string());
    let sample = measure::timed(rig, || {
        namespace.kubectl(&["create", "--validate=false", "--filename", &file.to_string_lossy()]);
        namespace.kubectl(&["wait", "--for=condition=Ready", "pod/plain"]);
        let (kubectl, mut shell) = (namespace.command(), rig.command("sh"));
        shell.args(["-ec", r#"tar -c data | "$@" exec -i plain -- sh -ec "tar -x; $0""#, check]);
        shell.arg(kubectl.get_program()).args(kubectl.get_args()).run()
    })?;
    namespace.kubectl(&["delete", "pod/plain"]);
    Ok(sample)
}

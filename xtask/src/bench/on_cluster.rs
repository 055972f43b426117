//! Timed workloads on the cluster.

use anyhow::{Result, ensure};
use serde_json::json;
use testrig_testkit::{Backend, Image, Rig, assert_drains};

use super::measure::{self, Comparison, Sample};
use super::suites::{self, REPORT, Shape};
use super::table::Row;
use super::{Bench, jobs};

const ONE_AT_A_TIME: &str = "`kubectl create job`, then `kubectl wait`, for each";

pub fn validators(bench: &Bench) -> Result<Row> {
    let count = bench.size(10);
    let rig = bench.cluster_rig(Backend::Kubernetes)?;
    let image = rig.load(Image::busybox().entrypoint(&["true"]));
    let names: Vec<_> = (0..count).map(|index| format!("check-{index}")).collect();
    let entry = |name| json!({"name": name, "phase": "deployment", "description": "Does nothing", "image": image});
    let catalog = json!({
        "apiVersion": "validator.nvidia.com/v1alpha1",
        "kind": "ValidatorCatalog",
        "metadata": {"name": "bench", "version": "1.0.0"},
        "validators": names.iter().map(entry).collect::<Vec<_>>(),
    });
    rig.write("catalog.json", catalog.to_string());
    let server = json!({"subtype": "server", "data": {"version": "v1.34.3"}});
    let snapshot =
        json!({"kind": "Snapshot", "measurements": [{"type": "K8s", "subtypes": [server]}]});
    rig.write("snapshot.json", snapshot.to_string());

    let comparison = Comparison {
        workload: format!("{count} image-only validators, one at a time"),
        baseline: ONE_AT_A_TIME.to_owned(),
        max_ratio: 0.45,
        max_mib: None,
    };
    comparison.run(bench, || jobs::one_at_a_time(&rig, count), || validate(&rig, &names))
}

fn validate(rig: &Rig, names: &[String]) -> Result<Sample> {
    let cli = rig.testrig(["validate", "--no-builtin-catalog", "--catalog", "catalog.json"]);
    let sample = measure::testrig(rig, cli.args(["-s", "snapshot.json", "--ctrf", REPORT]), 0)?;
    let report =
        suites::check_report(rig, &names.iter().map(|name| (name.clone(), "passed")).collect())?;

    let namespace = rig.namespace();
    assert_drains("objects", || {
        let mut objects = namespace.leftovers();
        objects.retain(|object| !object.starts_with("ConfigMap/aicr-ctrf-"));
        objects
    });
    let rights =
        namespace.kubectl(&["get", "clusterroles,clusterrolebindings", "--output", "name"]);
    ensure!(
        !rights.contains(report.run_id()),
        "the run's ClusterRole or its binding is left behind"
    );
    Ok(sample)
}

pub fn chain(bench: &Bench, backend: Backend) -> Result<Row> {
    let count = bench.size(10);
    let (rig, suite) = (bench.cluster_rig(backend)?, suites::tests(count, Shape::Chain));
    let comparison = Comparison {
        workload: format!("A chain of {count} script tests, `--on {}`", backend.name()),
        baseline: ONE_AT_A_TIME.to_owned(),
        max_ratio: 0.75,
        max_mib: None,
    };
    comparison.run(bench, || jobs::one_at_a_time(&rig, count), || suite.run(&rig, &[]))
}

pub fn burst(bench: &Bench, backend: Backend) -> Result<Row> {
    let count = bench.size(50);
    let (rig, suite) = (bench.cluster_rig(backend)?, suites::tests(count, Shape::Independent));
    let comparison = Comparison {
        workload: format!("{count} script tests at once, `--on {}`", backend.name()),
        baseline: "as many plain Jobs at once, until all are Complete".to_owned(),
        max_ratio: 0.9,
        max_mib: None,
    };
    comparison.run(
        bench,
        || jobs::all_at_once(&rig, count),
        || suite.run(&rig, &["--jobs", &count.to_string()]),
    )
}

pub fn soak(bench: &Bench) -> Result<Row> {
    const MAX_MIB: f64 = 64.0;
    let count = bench.size(500);
    let (rig, suite) = (bench.cluster_rig(Backend::Kubernetes)?, suites::mixed_verdicts(count));
    let samples = bench.each_round(|| suite.run(&rig, &["--jobs", "20"]))?;
    let peak_mib = measure::peak_mib(&samples);
    Ok(Row {
        workload: format!("{count} tests, `--on kubernetes --jobs 20`"),
        result: measure::describe_seconds(
            &samples.iter().map(|sample| sample.seconds).collect::<Vec<_>>(),
        ),
        baseline: String::new(),
        ratio: None,
        peak_mib,
        target: format!("every verdict right; nothing left; under {MAX_MIB} MiB"),
        met: peak_mib < MAX_MIB,
    })
}

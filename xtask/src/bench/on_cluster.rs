//! Timed workloads on the cluster.

use anyhow::{Context, Result, ensure};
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
        max_ratio: 0.25,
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
        max_ratio: 0.2,
        max_mib: None,
    };
    comparison.run(bench, || jobs::one_at_a_time(&rig, count), || suite.run(&rig, &[]))
}

/// The tests read the clock themselves, since the cluster is on this machine.
pub fn gap(bench: &Bench, backend: Backend) -> Result<Row> {
    let count = bench.size(10);
    let clock = "read now rest </proc/uptime; echo $now";
    let suite = suites::running(count, Shape::Chain, &format!("{clock}; sleep 2; {clock}"));
    let rig = bench.cluster_rig(backend)?;
    let mean_gap = || {
        let (sample, report) = suite.run_for_report(&rig, &[])?;
        let lines = (0..count).flat_map(|index| report.stdout(&format!("test-{index}")));
        let times = lines.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        ensure!(times.len() == 2 * count, "the tests printed {times:?}");
        let gaps: f64 = times[1..].chunks_exact(2).map(|pair| pair[1] - pair[0]).sum();
        Ok(Sample { seconds: gaps / (count - 1) as f64, cpu_seconds: None, ..sample })
    };
    let comparison = Comparison {
        workload: format!(
            "From one test's end to the next one's start, in a chain of {count} that sleep 2 s, `--on {}`",
            backend.name()
        ),
        baseline: "a plain Job, created and waited for".to_owned(),
        max_ratio: 0.05,
        max_mib: None,
    };
    comparison.run(bench, || Ok(jobs::one_at_a_time(&rig, 2)?.seconds / 2.0), mean_gap)
}

pub fn burst(bench: &Bench, backend: Backend) -> Result<Vec<Row>> {
    const MAX_CPU_RATIO: f64 = 1.15;
    let count = bench.size(50);
    let (rig, suite) = (bench.cluster_rig(backend)?, suites::tests(count, Shape::Independent));
    let (baselines, samples) = measure::in_turn(
        bench,
        || jobs::all_at_once(&rig, count),
        || suite.run(&rig, &["--jobs", &count.to_string()]),
    )?;
    let (complete, deleted): (Vec<_>, Vec<_>) = baselines.into_iter().unzip();
    let against = |until, max_ratio, baselines| {
        let workload = format!("{count} script tests at once, `--on {}`", backend.name());
        let baseline = format!("as many plain Jobs at once, until all are {until}");
        Comparison { workload, baseline, max_ratio, max_mib: None }.judge(baselines, &samples)
    };
    let mut whole = against("Complete and deleted", 0.8, &deleted);
    let cpu = |samples| measure::median_cpu_seconds(samples).context("no CPU seconds");
    let cpu_ratio = cpu(&samples)? / cpu(&deleted)?;
    whole.target += &format!("; CPU seconds at most {MAX_CPU_RATIO} (they are {cpu_ratio:.2})");
    whole.met &= cpu_ratio <= MAX_CPU_RATIO;
    Ok(vec![against("Complete", 0.9, &complete), whole])
}

pub fn soak(bench: &Bench) -> Result<Row> {
    const MAX_MIB: f64 = 64.0;
    let count = bench.size(500);
    let (rig, suite) = (bench.cluster_rig(Backend::Kubernetes)?, suites::mixed_verdicts(count));
    let samples = bench.each_round(|| suite.run(&rig, &["--jobs", "20"]))?;
    let peak_mib = measure::peak_mib(&samples);
    Ok(Row {
        workload: format!("{count} tests, `--on kubernetes --jobs 20`"),
        result: measure::describe(&samples),
        baseline: String::new(),
        ratio: None,
        peak_mib,
        target: format!("every verdict right; nothing left; under {MAX_MIB} MiB"),
        met: peak_mib < MAX_MIB,
    })
}

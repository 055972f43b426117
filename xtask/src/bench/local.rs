//! Workloads that need no cluster. Each run has a rig of its own, so an empty state folder.

use anyhow::{Result, ensure};
use testrig_testkit::CommandExt;

use super::Bench;
use super::measure::{self, Comparison, Sample};
use super::suites::{self, Shape};
use super::table::Row;

fn run(bench: &Bench, count: usize, shape: Shape) -> Result<Sample> {
    suites::tests(count, shape).run(&bench.local_rig(), &["--jobs", "2"])
}

pub fn against_xargs(bench: &Bench) -> Result<Row> {
    let count = bench.size(1_000);
    let xargs = || {
        let rig = bench.local_rig();
        let script = format!("seq {count} | xargs -P2 -n1 sh -c true");
        measure::timed(&rig, || rig.command("sh").args(["-c", &script]).run())
    };
    let comparison = Comparison {
        workload: format!("{count} local tests, `--jobs 2`"),
        baseline: "`xargs -P2` running `sh -c true`".to_owned(),
        max_ratio: 1.6,
        max_mib: None,
    };
    comparison.run(bench, xargs, || run(bench, count, Shape::Independent))
}

pub fn scale(bench: &Bench, shape: Shape) -> Result<Row> {
    let count = bench.size(10_000);
    let kind = if shape == Shape::Chain { "as a chain" } else { "independent" };
    let comparison = Comparison {
        workload: format!("{count} local tests, {kind}, `--jobs 2`"),
        baseline: format!("{} of the same", count / 10),
        max_ratio: 12.0,
        max_mib: Some(32.0),
    };
    comparison.run(bench, || run(bench, count / 10, shape), || run(bench, count, shape))
}

pub fn plan(bench: &Bench) -> Result<Row> {
    let count = bench.size(20_000);
    let plan = |count: usize| {
        let rig = bench.local_rig();
        rig.write("suite.yaml", suites::resources_and_tests(count).text);
        let sample = measure::testrig(&rig, rig.testrig(["plan", "suite.yaml"]), 0)?;
        ensure!(
            rig.read("stdout").contains(&format!("test-{}", count - 1)),
            "the plan lacks the last test"
        );
        Ok(sample)
    };
    let comparison = Comparison {
        workload: format!("`plan` of {count} objects"),
        baseline: format!("`plan` of {}", count / 10),
        max_ratio: 12.0,
        max_mib: None,
    };
    comparison.run(bench, || plan(count / 10), || plan(count))
}

pub fn plan_of_a_matrix(bench: &Bench) -> Result<Row> {
    let (rows, columns) = (bench.size(200), 100);
    let test = |name: &str, matrix: &str, a: &str, b: &str| {
        format!(
            "---\napiVersion: testrig.dev/v1\nkind: Test\nmetadata: {{name: {name}}}\nspec:\n{matrix}  \
             agent: {{script: check, env: {{A: '{a}', B: '{b}'}}}}\n"
        )
    };
    let plan = |suite: &str| {
        let rig = bench.local_rig();
        rig.write("suite.yaml", suite);
        let sample = measure::testrig(&rig, rig.testrig(["plan", "suite.yaml"]), 0)?;
        let last = format!("t-{}-{}", rows - 1, columns - 1);
        ensure!(rig.read("stdout").contains(&last), "the plan lacks the last test");
        Ok(sample)
    };
    let pairs = (0..rows).flat_map(|a| (0..columns).map(move |b| (a.to_string(), b.to_string())));
    let written: String = pairs.map(|(a, b)| test(&format!("t-{a}-{b}"), "", &a, &b)).collect();
    let [a, b] = [rows, columns].map(|count| Vec::from_iter(0..count));
    let matrix =
        test("t", &format!("  matrix: {{a: {a:?}, b: {b:?}}}\n"), "${matrix.a}", "${matrix.b}");
    let comparison = Comparison {
        workload: format!("`plan` of a matrix of {} instances", rows * columns),
        baseline: "the same written out".to_owned(),
        max_ratio: 2.0,
        max_mib: None,
    };
    comparison.run(bench, || plan(&written), || plan(&matrix))
}

/// The second run has the first as its history.
pub fn skewed(bench: &Bench) -> Result<Row> {
    const JOBS: usize = 4;
    let count = bench.size(60);
    let seconds =
        Vec::from_iter((1..=count).map(|it| 0.1 + 6.0 * (it as f64 / count as f64).powi(12)));
    let best = (seconds.iter().sum::<f64>() / JOBS as f64).max(seconds[count - 1]);
    let (suite, flags) = (suites::sleeping(&seconds), ["--jobs", "4"]);
    let comparison = Comparison {
        workload: format!(
            "{count} local tests that sleep for skewed times, the longest last, `--jobs {JOBS}`, second run"
        ),
        baseline: format!("the greater of the longest test and the total over {JOBS}"),
        max_ratio: 1.05,
        max_mib: None,
    };
    comparison.run(
        bench,
        || Ok(best),
        || {
            let rig = bench.local_rig();
            suite.run(&rig, &flags).and_then(|_| suite.run(&rig, &flags))
        },
    )
}

//! `cargo xtask test`: builds once, prepares what the chosen tests need, and runs them.

mod listing;

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use testrig_testkit::settings;

use crate::cargo::{self, Cargo, Executable};
use crate::needs::{Need, Provisions};
use listing::Test;

#[derive(clap::Args)]
pub struct Options {
    /// Run only tests whose names contain one of these, and no doctests
    filters: Vec<String>,
    /// Build and run only this integration test, such as e2e
    #[arg(long, value_name = "TARGET")]
    test: Option<String>,
    /// Leave out tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// How many tests run at once; most of them wait rather than compute
    #[arg(long, default_value_t = 6)]
    threads: u16,
    /// Show the tests' output as it comes
    #[arg(long)]
    no_capture: bool,
    /// Also run `cargo xtask lint`, in the time in which the tests only wait
    #[arg(long)]
    lint: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let cargo = Cargo::new(None);
    let targets = options.test.as_deref().map_or(vec!["--tests"], |name| vec!["--test", name]);
    let built = cargo
        .build(&[&["--workspace", "--bin", "testrig", "--examples"], &targets[..]].concat())?;

    let skips = options.skip.iter().map(|filter| format!("--skip={filter}"));
    let selection: Vec<_> = options.filters.iter().cloned().chain(skips).collect();
    let mut executables = Vec::new();
    for executable in built.iter().filter(|executable| executable.is_test) {
        executables.push((executable, listing::list(&executable.path, &selection)?));
    }
    executables.sort_by_key(|(executable, _)| (executable.name == "e2e", &executable.name));
    let all_tests = || executables.iter().flat_map(|(_, tests)| tests);
    ensure!(all_tests().next().is_some(), "no test matches");

    // Every test that reads a report uses the outside data if it is there.
    let outside_data = settings::optional(settings::OUTSIDE_DATA).map(|_| Need::OutsideData);
    let needs = all_tests().flat_map(|test| &test.needs).copied().chain(outside_data).collect();
    let provisions = Provisions::prepare(&needs, &cargo::testrig_binary(&built)?)?;
    let lint = options.lint.then(|| thread::spawn(lint_when_idle));
    let failures_in = |lane: Lane| -> Result<Vec<&str>> {
        let is_due = |test: &&Test| Lane::of(test) == lane && obstacle(test, &provisions).is_none();
        let mut failed = Vec::new();
        for (executable, tests) in &executables {
            let due = Vec::from_iter(tests.iter().filter(is_due));
            if !due.is_empty() && !passes(executable, &due, lane, &provisions, options)? {
                failed.push(executable.name.as_str());
            }
        }
        Ok(failed)
    };
    // Exclusive tests take turns and mostly wait, which leaves the processors to those beside them.
    let (exclusive, without_cluster) = thread::scope(|scope| {
        let exclusive = scope.spawn(|| failures_in(Lane::Exclusive));
        let without_cluster = failures_in(Lane::NoCluster);
        (exclusive.join().unwrap_or_else(|panic| resume_unwind(panic)), without_cluster)
    });
    let lanes = [without_cluster?, exclusive?, failures_in(Lane::Cluster)?];
    let mut failed = lanes.concat();
    let linted = lint.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
    if options.filters.is_empty() && options.test.is_none() {
        let doctests =
            cargo.command("test").args(["--workspace", "--doc", "--no-fail-fast"]).status()?;
        failed.extend((!doctests.success()).then_some("doctests"));
    }

    let not_run = report_not_run(all_tests(), &provisions);
    let ran = all_tests().count() - not_run;
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    linted.transpose().context("the tests passed, but linting failed")?;
    ensure!(ran > 0, "no test could run");
    // Outside data is not the project's to install, so even CI may be without it.
    let is_excused =
        |need| need == Need::OutsideData && settings::optional(settings::OUTSIDE_DATA).is_none();
    let is_ci = env::var("CI").is_ok_and(|value| value == "true");
    ensure!(
        !is_ci || provisions.missing.keys().copied().all(is_excused),
        "with CI=true, every need must be met"
    );
    eprintln!("{ran} tests passed, {not_run} not run");
    Ok(())
}

/// On Linux a niceness is one thread's, and that of the programs which it starts.
fn lint_when_idle() -> Result<()> {
    rustix::process::nice(19)?;
    crate::lint::run()
}

/// Tests that run together, by how much of the cluster they need.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    NoCluster,
    Cluster,
    Exclusive,
}

impl Lane {
    fn of(test: &Test) -> Self {
        if test.needs.contains(&Need::Exclusive) {
            Self::Exclusive
        } else if test.needs.contains(&Need::Cluster) || test.needs.contains(&Need::Node) {
            Self::Cluster
        } else {
            Self::NoCluster
        }
    }
}

/// Why a test cannot run.
fn obstacle(test: &Test, provisions: &Provisions) -> Option<String> {
    let missing =
        |need: &Need| Some(format!("no {}: {}", need.name(), provisions.missing.get(need)?));
    test.disabled.clone().or_else(|| test.needs.iter().find_map(missing))
}

fn passes(
    executable: &Executable,
    tests: &[&Test],
    lane: Lane,
    provisions: &Provisions,
    options: &Options,
) -> Result<bool> {
    eprintln!("Testing {}", executable.name);
    // A cluster that is starved misses the times that its tests allow for a fault.
    let niceness = if lane == Lane::NoCluster { "6" } else { "0" };
    // Tests send signals, which `nohup` or a shell's `&` would have every process ignore.
    let mut command = provisions.command("env".as_ref())?;
    command.args(["--default-signal", "nice", "-n", niceness]).arg(&executable.path);
    command
        .current_dir(&executable.package_folder)
        .env("CARGO_MANIFEST_DIR", &executable.package_folder);
    command.args(["--include-ignored", "--exact", &format!("--test-threads={}", options.threads)]);
    // Each test's time shows where CI's goes. The harness has this only behind its unstable flag.
    command.env("RUSTC_BOOTSTRAP", "1").args(["-Zunstable-options", "--report-time"]);
    command.args(options.no_capture.then_some("--no-capture"));
    Ok(command.args(tests.iter().map(|test| &test.name)).status()?.success())
}

/// Lists the tests that could not run, by cause, and returns their number.
fn report_not_run<'a>(tests: impl Iterator<Item = &'a Test>, provisions: &Provisions) -> usize {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for test in tests {
        if let Some(cause) = obstacle(test, provisions) {
            by_cause.entry(cause).or_default().push(test.name.as_str());
        }
    }
    for (cause, names) in &by_cause {
        eprintln!("NOT RUN ({cause}):\n    {}\n", names.join("\n    "));
    }
    by_cause.values().map(Vec::len).sum()
}

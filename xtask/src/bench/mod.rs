//! `cargo xtask bench`: testrig's overhead, against baselines measured in the same run.

mod delivery;
mod jobs;
mod local;
mod measure;
mod on_cluster;
mod reports;
mod requests;
mod suites;
mod table;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use testrig_testkit::{Access, Backend, Namespace, Rig};

use crate::cargo::Cargo;
use crate::needs::{TestCluster, Tools};
use suites::Shape;
use table::Row;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: everything]
    workloads: Vec<Workload>,
    /// How often each workload and its baseline run, in turn
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..))]
    rounds: u8,
    /// The build to measure: `release` is what `cargo install` makes, `dist` what is published
    #[arg(long, default_value = "release", value_parser = ["release", "dist"])]
    profile: String,
    /// Only check that the benchmark works: the dev profile, tiny sizes, one round
    #[arg(long)]
    trial: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Workload {
    /// 10 image-only validators, one at a time
    Validators,
    /// A chain of 10 tests, on kubernetes
    Chain,
    /// The same on the controller
    ChainController,
    /// The time between the tests of a chain, on kubernetes
    Gap,
    /// The same on the controller
    GapController,
    /// A chain with testrig sending itself, against testrig's image, on kubernetes
    Sent,
    /// The same on the controller
    SentController,
    /// 200 MiB of `files`, against tar through `kubectl exec`
    Files,
    /// 50 tests at once, on kubernetes
    Burst,
    /// The same on the controller
    BurstController,
    /// 1,000 local tests, two at a time
    Local,
    /// 10,000 local tests in a chain
    ScaleChain,
    /// 10,000 independent local tests
    ScaleIndependent,
    /// `plan` of 20,000 objects
    Plan,
    /// A JUnit file of 200,000 cases, handed back twice
    Cases,
    /// `plan` of a matrix of 20,000 instances
    PlanMatrix,
    /// A run of 10,000 cases against 100 earlier ones
    History,
    /// 60 local tests of skewed lengths, with history
    Skewed,
    /// API requests per step, on kubernetes
    Requests,
    /// The same on the controller, with the controller's own
    RequestsController,
    /// 500 tests on kubernetes, 20 at a time
    Soak,
}

impl Workload {
    fn measure(self, bench: &Bench) -> Result<Vec<Row>> {
        let row = match self {
            Self::Gap => on_cluster::gap(bench, Backend::Kubernetes),
            Self::GapController => on_cluster::gap(bench, Backend::Controller),
            Self::Validators => on_cluster::validators(bench),
            Self::Chain => on_cluster::chain(bench, Backend::Kubernetes),
            Self::ChainController => on_cluster::chain(bench, Backend::Controller),
            Self::Sent => delivery::against_the_image(bench, Backend::Kubernetes),
            Self::SentController => delivery::against_the_image(bench, Backend::Controller),
            Self::Files => delivery::files(bench),
            Self::Burst => return on_cluster::burst(bench, Backend::Kubernetes),
            Self::BurstController => return on_cluster::burst(bench, Backend::Controller),
            Self::Local => local::against_xargs(bench),
            Self::ScaleChain => local::scale(bench, Shape::Chain),
            Self::ScaleIndependent => local::scale(bench, Shape::Independent),
            Self::Plan => local::plan(bench),
            Self::Cases => reports::many_cases(bench),
            Self::PlanMatrix => local::plan_of_a_matrix(bench),
            Self::History => reports::history(bench),
            Self::Skewed => local::skewed(bench),
            Self::Requests => requests::per_step(bench, Backend::Kubernetes),
            Self::RequestsController => requests::per_step(bench, Backend::Controller),
            Self::Soak => on_cluster::soak(bench),
        };
        Ok(vec![row?])
    }

    fn needs_cluster(self) -> bool {
        !matches!(
            self,
            Self::Local
                | Self::ScaleChain
                | Self::ScaleIndependent
                | Self::Plan
                | Self::Cases
                | Self::PlanMatrix
                | Self::History
                | Self::Skewed
        )
    }
}

/// What all workloads share.
struct Bench {
    binary: PathBuf,
    cluster: Option<TestCluster>,
    rounds: u8,
    trial: bool,
}

impl Bench {
    fn size(&self, full: usize) -> usize {
        if self.trial { (full / 100).max(2) } else { full }
    }

    fn each_round<T>(&self, round: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        (0..self.rounds).map(|_| round()).collect()
    }

    fn local_rig(&self) -> Rig {
        Rig::new(Backend::Local, self.binary.clone(), None)
    }

    /// One test has run on it, so that no round pays for a cold image or a starting controller.
    fn cluster_rig(&self, backend: Backend) -> Result<Rig> {
        self.rig_on_cluster(backend, false)
    }

    fn rig_on_cluster(&self, backend: Backend, has_image: bool) -> Result<Rig> {
        let TestCluster { cluster, image, .. } = self.cluster.as_ref().context("no cluster")?;
        let access = if self.trial { Access::Shared } else { Access::Exclusive };
        let namespace = Namespace::create(cluster.clone(), access);
        let rig = Rig::new(
            backend,
            self.binary.clone(),
            Some((namespace, has_image.then(|| image.clone()))),
        );
        suites::tests(1, Shape::Independent).run(&rig, &[])?;
        Ok(rig)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let workloads = match &options.workloads[..] {
        [] => Workload::value_variants(),
        chosen => chosen,
    };
    let profile = if options.trial { "dev" } else { &options.profile };
    let binary = Cargo::new(None).build_testrig(profile)?;
    let mut tools = Tools::open()?;
    tools.debian_program("time", &["time"])?;
    let needs_cluster = workloads.iter().any(|workload| workload.needs_cluster());
    let cluster = needs_cluster.then(|| TestCluster::open(&mut tools, &binary)).transpose()?;
    let rounds = if options.trial { 1 } else { options.rounds };
    let bench = Bench { binary, cluster, rounds, trial: options.trial };

    let (mut rows, mut broken) = (Vec::new(), Vec::new());
    for workload in workloads {
        eprintln!("Measuring {workload:?}");
        // The harness fails by panicking, and one broken workload should not cost the others' figures.
        let outcome = catch_unwind(AssertUnwindSafe(|| workload.measure(&bench)));
        match outcome.unwrap_or_else(|_| Err(anyhow!("a check failed"))) {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("{workload:?}: {error:#}");
                broken.push(workload);
            }
        }
    }
    print!("{}", table::render(&rows, &bench, profile)?);
    ensure!(broken.is_empty(), "not measured: {broken:?}");
    ensure!(options.trial || rows.iter().all(|row| row.met), "not every target is met");
    Ok(())
}

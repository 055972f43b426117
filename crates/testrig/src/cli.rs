//! The command line's frame, and the options that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use testrig_core::duration::Period;
use testrig_core::names::is_dns_label;
use testrig_core::quantity::Quantity;
use testrig_core::record::{Backend, Settings};
use testrig_kube::connection::Target;
use testrig_kube::labels;

use crate::commands::Command;
use crate::exit::Failure;
use crate::state::StateDir;

const CLUSTER_JOBS: usize = 32;
pub const WARM_PODS: usize = 4;
/// Steps often wait more than they compute, so a small machine still runs a few at once.
const FEWEST_LOCAL_JOBS: usize = 4;

/// Creates what tests need, runs them as processes or Kubernetes Jobs, reports, and tears down.
#[derive(Parser)]
#[command(
    name = "testrig",
    version,
    max_term_width = 100,
    after_help = "\
Example:
  testrig run suite.yaml --ctrf report.json

Exit codes:
  0    Every test passed or was skipped, and teardown is done
  1    A test failed
  2    Bad input or usage; nothing was started
  3    No test failed, but the result is inconclusive
  130  Interrupted"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace that steps run in [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// Where runs are recorded [default: ~/.local/state/testrig]
    #[arg(long, global = true, env = "TESTRIG_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// An image of testrig for pods to use [default: none; testrig sends itself]
    #[arg(long, global = true, env = "TESTRIG_IMAGE", value_name = "IMAGE")]
    pub testrig_image: Option<String>,
    /// Show only the closing summary
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Also show what steps print to stdout, as they print it
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

impl Globals {
    pub fn target(&self) -> Target {
        let Self { kubeconfig, context, namespace, .. } = self.clone();
        Target { kubeconfig, context, namespace }
    }

    pub fn state(&self) -> Result<StateDir, Failure> {
        self.state_folder().map_err(Failure::bad_input)
    }

    pub fn state_folder(&self) -> anyhow::Result<StateDir> {
        StateDir::locate(self.state_dir.as_deref())
    }

    /// Empty if there is none.
    pub fn testrig_image(&self) -> &str {
        self.testrig_image.as_deref().unwrap_or_default()
    }
}

fn namespace(name: &str) -> Result<String, &'static str> {
    let complaint = "a namespace has 1 to 63 lower-case letters, digits and `-`";
    is_dns_label(name).then(|| name.to_owned()).ok_or(complaint)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum On {
    /// Processes on this machine, and containers for steps with an image
    #[default]
    Local,
    /// One Job per step, driven from here
    Kubernetes,
    /// One Job per step, driven by the controller in the cluster
    Controller,
}

impl From<On> for Backend {
    fn from(on: On) -> Self {
        match on {
            On::Local => Self::Local,
            On::Kubernetes => Self::Kubernetes,
            On::Controller => Self::Controller,
        }
    }
}

/// Where to look for runs.
#[derive(Args, Clone, Copy)]
pub struct Scope {
    /// Look in the cluster's namespace instead of the state folder
    #[arg(long, value_name = "BACKEND", default_value = "local")]
    pub on: On,
}

/// How steps are run.
#[derive(Args)]
pub struct StepOptions {
    /// How long a pod may wait to be scheduled, and then to start
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub start_timeout: Period,
    /// The most artifacts to keep of one step
    #[arg(long, value_name = "SIZE", default_value = "1Gi")]
    pub artifact_limit: Quantity,
    #[command(flatten)]
    platform: PlatformOptions,
}

/// What a managed cluster may ask of Jobs and pods.
#[derive(Args)]
pub struct PlatformOptions {
    /// The user of testrig's own containers [default: the first of OpenShift's range, else 65532]
    #[arg(long, value_name = "UID", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub run_as_user: Option<u32>,
    /// A label for every Job, such as kueue.x-k8s.io/queue-name=QUEUE; repeat it for more
    #[arg(long = "job-label", value_name = "KEY=VALUE", value_parser = labels::parse_foreign)]
    pub job_labels: Vec<(String, String)>,
}

impl StepOptions {
    pub fn settings(&self, globals: &Globals) -> Settings {
        Settings {
            testrig_image: globals.testrig_image().to_owned(),
            start_timeout: self.start_timeout,
            artifact_limit: self.artifact_limit.value() as u64,
            run_as_user: self.platform.run_as_user,
            job_labels: self.platform.job_labels.iter().cloned().collect(),
            ..Settings::default()
        }
    }
}

/// How many pods may wait for their steps.
#[derive(Args)]
pub struct Warm {
    /// The most pods to start before their steps' turn; 0 for none [default: 4, or as before]
    #[arg(long, value_name = "N")]
    warm: Option<usize>,
}

impl Warm {
    pub fn or(&self, default: usize, backend: Backend) -> Result<usize, Failure> {
        match (backend, self.warm) {
            (Backend::Local, Some(1..)) => {
                Err(Failure::bad_input("--warm needs a cluster: a local step has no pod to start"))
            }
            (Backend::Local, _) => Ok(0),
            (_, given) => Ok(given.unwrap_or(default)),
        }
    }
}

pub fn jobs_or_default(jobs: Option<NonZeroUsize>, backend: Backend) -> usize {
    match (jobs, backend) {
        (Some(jobs), _) => jobs.get(),
        (None, Backend::Local) => {
            std::thread::available_parallelism().map_or(1, usize::from).max(FEWEST_LOCAL_JOBS)
        }
        (None, _) => CLUSTER_JOBS,
    }
}

//! What `validate` and `snapshot` share.

pub mod inputs;
pub mod place;
pub mod stored;
pub mod strays;
pub mod take;

use std::num::NonZeroUsize;

use testrig_core::record::Settings;
use testrig_kube::connection::{Connection, Target};
use testrig_validation::NodeLabel;
use testrig_validation::contract::{self, DEFAULT_NAMESPACE};
use tokio::sync::OnceCell;

use crate::cli::{Globals, StepOptions};

/// How pods are started.
#[derive(clap::Args)]
pub struct PodArgs {
    /// Use only nodes with this label, for the snapshot and for pods that validators create
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub node_selector: Vec<NodeLabel>,
    /// A Secret with registry credentials, in the namespace
    #[arg(long, value_name = "NAME")]
    pub image_pull_secret: Vec<String>,
    /// The image in which nvidia-smi runs
    #[arg(long, value_name = "IMAGE", env = contract::env::GPU_IMAGE)]
    #[arg(default_value = contract::DEFAULT_GPU_IMAGE)]
    pub gpu_image: String,
    /// The image that testrig unpacks itself in, with sh, gzip and sha256sum
    #[arg(long, env = "TESTRIG_DEFAULT_IMAGE", value_name = "IMAGE", default_value = Settings::DEFAULT_IMAGE)]
    pub default_image: String,
    /// The most nodes that a snapshot lists for one label [default: all]
    #[arg(long, value_name = "N")]
    pub max_nodes_per_entry: Option<NonZeroUsize>,
    #[command(flatten)]
    steps: StepOptions,
}

impl PodArgs {
    pub fn settings(&self, globals: &Globals) -> Settings {
        Settings { default_image: self.default_image.clone(), ..self.steps.settings(globals) }
    }
}

/// The cluster, which is not contacted until something needs it.
pub struct LazyCluster {
    target: Target,
    connection: OnceCell<Connection>,
}

impl LazyCluster {
    pub fn new(globals: &Globals) -> Self {
        let mut target = globals.target();
        target.namespace.get_or_insert(DEFAULT_NAMESPACE.into());
        Self { target, connection: OnceCell::new() }
    }

    pub async fn connect(&self) -> anyhow::Result<&Connection> {
        self.connection.get_or_try_init(|| Connection::open(&self.target)).await
    }
}

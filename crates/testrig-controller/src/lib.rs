//! The in-cluster controller. Internal to testrig, with no stable interface.
//!
//! [`custom`] resources, defined in [`crd`], hold plans, and their [`status`] holds what happened.
//! The replica that has the [`lease`] drives the engine from them. The CLI shares these formats,
//! and reads the evidence on the controller's volume through [`export`].

pub mod crd;
pub mod custom;
pub mod excerpt;
pub mod export;
mod guard;
pub mod installation;
pub mod lease;
pub mod membership;
mod monitoring;
pub mod query;
mod reconciler;
pub mod status;
mod vault;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use testrig_core::record::Settings;
use testrig_kube::connection::Connection;
use testrig_kube::rights;

use lease::Election;
use monitoring::Monitor;
pub use vault::recall;

/// Of the Deployment and all that goes with it.
pub const NAME: &str = "testrig-controller";

/// How one replica is set up.
pub struct Config {
    /// For objects that belong to no run, and for runs that name no images.
    pub settings: Settings,
    /// The ServiceAccounts that steps may use.
    pub service_accounts: Vec<String>,
    /// The folder for logs and artifacts.
    pub evidence: PathBuf,
    /// Where probes and metrics are served.
    pub listen: Option<SocketAddr>,
    /// Tells this replica from the others.
    pub identity: String,
    /// How long the driver of a run `--on kubernetes` must have been silent for the run to be reaped.
    pub silence: Duration,
}

/// Serves the connection's namespace until `shutdown`. Steps go on, for the next leader to adopt.
pub async fn serve(
    connection: Connection,
    config: Config,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    rights::check(&connection, testrig_kube::rights::STEPS).await?;
    rights::check(&connection, installation::CONTROLLER_RIGHTS).await?;
    std::fs::create_dir_all(&config.evidence)
        .with_context(|| format!("cannot create {}", config.evidence.display()))?;
    let (config, monitor) = (Arc::new(config), Arc::new(Monitor::new()));
    if let Some(address) = config.listen {
        monitoring::listen(address, monitor.clone()).await?;
    }
    let mut election = Election::new(&connection, &config.identity);
    let terms = async {
        loop {
            let term = Arc::new(election.win(|| monitor.set_ready()).await);
            tracing::info!("leading in the namespace {}", connection.namespace());
            monitor.leader.set(1);
            tokio::select! {
                biased;
                () = term.last() => tracing::warn!("lost the lease; standing by"),
                () = reconciler::lead(&connection, &config, &monitor, &term) => {}
            }
            monitor.leader.set(0);
        }
    };
    tokio::select! {
        () = terms => {}
        () = shutdown => {}
    }
    election.resign().await;
    Ok(())
}

/// Repeats a removal until it works. It ends with the leader's term.
async fn insist<F: Future<Output = anyhow::Result<()>>>(removal: impl Fn() -> F) {
    while let Err(error) = removal().await {
        tracing::warn!("{error:#}");
        tokio::time::sleep(10 * testrig_kube::requests::RETRY_PAUSE).await;
    }
}

//! Where a driver's steps run: this machine, or a namespace.

use std::sync::Arc;

use testrig_core::record::Header;
use testrig_kube::KubeExecutor;
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::ledger::Ledger;
use testrig_kube::watches::Watches;
use testrig_local::LocalExecutor;
use testrig_step::executor::Executor;

use crate::state::RunFolder;

#[derive(Clone)]
pub struct Site {
    pub executor: Arc<dyn Executor>,
    /// In a cluster, the copy of the debts that other machines can read.
    pub ledger: Option<Ledger>,
}

impl Site {
    /// With a `connection` steps are Jobs, and the run is entered in their namespace.
    pub async fn open(
        header: &Header,
        folder: &RunFolder,
        connection: Option<&Connection>,
    ) -> anyhow::Result<Self> {
        let (run, settings) = (&header.id, header.settings.clone());
        let Some(connection) = connection else {
            let executor = Arc::new(LocalExecutor::new(run, &folder.private(), settings)?);
            return Ok(Self { executor, ledger: None });
        };
        let watches = Watches::start(connection, &labels::steps_of(run));
        let keep_jobs = header.options.no_cleanup;
        let executor = KubeExecutor::new(connection.clone(), watches, run, settings, keep_jobs);
        let ledger = Ledger::new(connection, run);
        ledger.open(header).await?;
        Ok(Self { executor: Arc::new(executor), ledger: Some(ledger) })
    }

    /// Removes what the run has left here, but for its resources, and returns what was kept on
    /// request. With `deleting`, nothing is.
    pub async fn close(&self, deleting: bool) -> anyhow::Result<Vec<String>> {
        self.executor.close(deleting).await
    }
}

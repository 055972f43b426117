//! Where a driver's steps run: this machine, or a namespace.

use std::sync::Arc;

use testrig_core::record::Header;
use testrig_kube::connection::Connection;
use testrig_kube::ledger::Ledger;
use testrig_kube::watches::Watches;
use testrig_kube::{KubeExecutor, Removal, labels, validation};
use testrig_local::LocalExecutor;
use testrig_step::executor::Executor;
use testrig_validation::contract::access_name;

use crate::state::RunFolder;

#[derive(Clone)]
pub struct Site {
    pub executor: Arc<dyn Executor>,
    /// In a cluster, the copy of the debts that other machines can read.
    pub ledger: Option<Ledger>,
    /// A validation in a cluster has more to remove than its steps.
    validation: Option<(Connection, Header)>,
}

impl Site {
    /// With a `connection` steps are Jobs, and the run is entered in their namespace.
    pub async fn open(
        header: &Header,
        folder: &RunFolder,
        connection: Option<&Connection>,
        other_image: Option<&str>,
    ) -> anyhow::Result<Self> {
        let (run, settings) = (&header.id, header.settings.clone());
        let Some(connection) = connection else {
            let executor = Arc::new(LocalExecutor::new(run, &folder.private(), settings)?);
            return Ok(Self { executor, ledger: None, validation: None });
        };
        let watches = Watches::start(connection, &labels::steps_of(run));
        let removal = Removal::of_run(header);
        let executor = KubeExecutor::new(connection.clone(), watches, run, settings, removal)
            .with_image(other_image);
        let ledger = Ledger::new(connection, run);
        ledger.open(header).await?;
        let validation = header.validation.then(|| (connection.clone(), header.clone()));
        Ok(Self { executor: Arc::new(executor), ledger: Some(ledger), validation })
    }

    /// Removes what the run has left here, but for its resources, and returns what was kept on
    /// request. With `deleting`, nothing is.
    pub async fn close(&self, deleting: bool) -> anyhow::Result<Vec<String>> {
        let steps = self.executor.close(deleting).await;
        let Some((connection, header)) = &self.validation else { return steps };
        if header.options.no_cleanup && !deleting {
            let access =
                format!("ServiceAccount {}, with its roles and data", access_name(&header.id));
            return Ok([steps?, vec![access]].concat());
        }
        // Its rights go even if one of its pods will not.
        validation::sweep(connection, &header.id, deleting).await.and(steps)
    }
}

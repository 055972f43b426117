//! Where a driver's steps run: this machine, or a namespace.

use std::sync::Arc;

use testrig_core::record::{Header, Record, Settings};
use testrig_driver::Neighbours;
use testrig_kube::connection::Connection;
use testrig_kube::ledger::{Heartbeat, Ledger, Loans};
use testrig_kube::parcels::Package;
use testrig_kube::watches::Watches;
use testrig_kube::{KubeExecutor, Removal, labels, validation};
use testrig_local::LocalExecutor;
use testrig_report::model::Leftover;
use testrig_step::executor::Executor;
use testrig_validation::contract::access_name;

use crate::lending::LocalLoans;
use crate::state::RunFolder;
use crate::terminal::say;
use crate::validation::strays;

#[derive(Clone)]
pub struct Site {
    pub executor: Arc<dyn Executor>,
    /// In a cluster, the copy of the debts that other machines can read.
    pub ledger: Option<Ledger>,
    pub heartbeat: Arc<Heartbeat>,
    pub neighbours: Arc<dyn Neighbours>,
    /// A validation in a cluster has more to remove than its steps.
    validation: Option<(Connection, Header)>,
}

impl Site {
    /// With a `connection` steps are Jobs, and the run is entered in their namespace, which is
    /// sent the `packages` until `impatience`. A deletion may have other `settings` than the run.
    pub async fn open(
        record: &Record,
        settings: Settings,
        folder: &RunFolder,
        connection: Option<&Connection>,
        packages: Vec<Package>,
        impatience: impl Future<Output = ()>,
    ) -> anyhow::Result<Self> {
        let (header, run) = (&record.header, &record.header.id);
        let Some(connection) = connection else {
            let executor = Arc::new(LocalExecutor::new(run, &folder.private(), settings)?);
            return Ok(Self {
                executor,
                ledger: None,
                heartbeat: Heartbeat::start(None),
                neighbours: Arc::new(LocalLoans(folder.clone())),
                validation: None,
            });
        };
        let loans =
            Loans { connection: connection.clone(), run: run.clone(), settings: settings.clone() };
        let watches = Watches::start(connection, &labels::steps_of(run));
        let removal = Removal::of_run(header);
        let executor = KubeExecutor::new(connection.clone(), watches, run, settings, removal);
        let mut ledger = Ledger::new(connection, run);
        let owner = ledger.open(header, record.plan.objects()).await?.clone();
        let heartbeat = Heartbeat::start(Some(ledger.clone()));
        let sent = tokio::select! {
            sent = owner.send(&packages) => sent,
            () = impatience => Ok(()),
        };
        if let Err(error) = sent {
            // A run that has yet to start a step leaves nothing.
            let has_begun = record.histories.iter().any(|it| it.state.attempts > 0);
            let _ = ledger.close(has_begun).await;
            return Err(error);
        }
        let validation = header.validation.then(|| (connection.clone(), header.clone()));
        Ok(Self {
            executor: Arc::new(executor),
            ledger: Some(ledger),
            heartbeat,
            neighbours: Arc::new(loans),
            validation,
        })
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
        let (kept, doomed): (Vec<_>, Vec<_>) =
            header.owed_namespaces.iter().partition(|it| it.keep && !deleting);
        let doomed = Vec::from_iter(doomed.iter().map(|it| it.name.as_str()));
        // Its rights go even if one of its pods will not.
        let (swept, freed) = tokio::join!(
            validation::sweep(connection, &header.id, deleting),
            validation::remove_namespaces(connection, &doomed),
        );
        if deleting {
            for Leftover { name, reason } in strays::since(connection, header.started).await {
                say(&format!("warning: {name} still exists: {reason}"));
            }
        }
        let kept = kept.iter().map(|it| format!("Namespace {}", it.name));
        Ok(swept.and(freed).and(steps)?.into_iter().chain(kept).collect())
    }
}

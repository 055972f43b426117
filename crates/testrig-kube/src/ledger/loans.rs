//! Borrowing and lending among the runs that have ledgers.

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ListParams;
use testrig_core::loan::Loan;
use testrig_core::record::Settings;
use testrig_core::state::State;
use testrig_driver::Neighbours;
use testrig_step::evidence::Lent;

use super::{Driver, Ledger, debt};
use crate::connection::Connection;
use crate::requests::{failed_to, patiently};
use crate::watches::Watches;
use crate::{KubeExecutor, Removal, labels};

/// On the Secrets of a run that borrows from `lender`, from before its first step.
pub(super) fn label(lender: &str) -> String {
    format!("testrig.dev/borrows-from-{lender}")
}

/// The neighbours of one run.
pub struct Loans {
    pub connection: Connection,
    pub run: String,
    pub settings: Settings,
}

impl Neighbours for Loans {
    fn lent<'a>(&'a self, name: &'a str, loan: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>> {
        Box::pin(async move {
            let (connection, ledger) =
                (self.connection.clone(), Ledger::new(&self.connection, &loan.run));
            let name =
                ledger.debt_name(name, State { attempts: loan.generation, ..State::default() });
            let secret = patiently(|| ledger.secrets.get_opt(&name)).await;
            let secret = secret.map_err(failed_to(format!("read the Secret {name}")))?;
            let memory = secret.as_ref().map(debt).transpose()?.map(|debt| debt.memory);
            let watches = Watches::start(&connection, &labels::steps_of(&loan.run));
            let executor = KubeExecutor::new(
                connection,
                watches,
                &loan.run,
                self.settings.clone(),
                Removal::Kept,
            );
            Ok((memory, Arc::new(executor) as _))
        })
    }

    fn borrowers(&self) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(async {
            let (secrets, marked) =
                (self.connection.api::<Secret>(), ListParams::default().labels(&label(&self.run)));
            let marked = patiently(|| secrets.list_metadata(&marked)).await;
            let marked = marked.map_err(failed_to("list Secrets"))?.items;
            if marked.is_empty() {
                return Ok(Vec::new());
            }
            let (entries, illegible) = Ledger::list(&self.connection).await?;
            // Of a run that cannot be read, only the labels tell.
            let is_marked = |run| marked.iter().any(|it| it.labels().get(labels::RUN) == Some(run));
            let illegible = illegible.iter().filter(|it| it.is_active && is_marked(&it.run));
            let borrowers = entries
                .into_iter()
                .filter(|it| it.record().borrows_from(&self.run, it.driver == Driver::Alive));
            Ok(borrowers
                .map(|entry| entry.header.id)
                .chain(illegible.map(|it| it.run.clone()))
                .collect())
        })
    }
}

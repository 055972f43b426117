//! What stands in for the create of a resource that another run has made. It starts nothing.

use std::collections::BTreeMap;

use testrig_core::loan::{self, Loan};
use testrig_core::outcome::Verdict;
use testrig_core::record::Outcome;
use testrig_core::service::PORT_TEMPLATE;

use crate::credentials;
use crate::memory::Memory;
use crate::prepare::Preparation;
use crate::resolve::resolve;
use crate::step::{Mode, Step};

impl Preparation<'_> {
    /// On success, the memory is a copy of the lender's.
    pub(crate) async fn borrow(&self, loan: &Loan) -> (Outcome, Memory) {
        let borrowed = tokio::select! {
            biased;
            () = self.cancel.requested() => Err(self.cancel.reason().unwrap_or_default().into()),
            borrowed = self.take_up(loan) => borrowed,
        };
        match borrowed {
            Ok(memory) => {
                let message = format!("Borrowed from the run {}", loan.run);
                (Verdict { message, ..Verdict::passed() }.into(), memory)
            }
            Err(cause) => {
                let verdict = Verdict::other(self.secrets.masker().mask_text(&cause));
                (Outcome { unstarted: true, ..verdict.into() }, Memory::default())
            }
        }
    }

    async fn take_up(&self, loan: &Loan) -> Result<Memory, String> {
        let &Self { assignment, executor, host, secrets, .. } = self;
        let (mut step, name, run) =
            (assignment.unresolved_step(), &assignment.object.name, &loan.run);
        let failed =
            |error: anyhow::Error| format!("It cannot be borrowed from the run {run}: {error:#}");
        step.gate.go().await.map_err(failed)?;
        let (lent, lenders_executor) = host.lent(name, loan).await.map_err(failed)?;
        let lent = lent.filter(Memory::is_lendable).ok_or_else(|| {
            format!("The run {run} no longer has it; pass `--fresh {name}` to create it anew")
        })?;
        lent.recall_into(secrets);

        let mut own = Memory { secrets: lent.secrets.clone(), ..Memory::default() };
        let port = lent.bindings.get(PORT_TEMPLATE).filter(|_| step.service.is_some());
        own.bindings.extend(port.map(|port| (PORT_TEMPLATE.into(), port.clone())));
        credentials::bind_params(assignment, &mut own, executor, secrets).await?;
        resolve(assignment, &mut step, &mut own, secrets)?;
        let artifacts = step.freight.digests().await?;
        let rebuilt =
            differing(&artifacts, &lent.artifacts).map(|it| format!("the artifacts of {it}"));
        let values =
            differing(&own.bindings, &lent.bindings).map(|it| format!("the value of {it}"));
        let differences = Vec::from_iter(values.chain(rebuilt));
        if !differences.is_empty() {
            return Err(loan::refusal(name, run, &differences));
        }

        if step.service.is_some() {
            credentials::fetch(&mut step, &mut own, (executor, &assignment.given), secrets).await?;
            let (id, mode) =
                (step.id.of_lender(loan), Mode::Resume { handle: loan.handle.clone() });
            let server =
                Step { id, mode, port: port.and_then(|it| it.as_u64()?.try_into().ok()), ..step };
            lenders_executor.ask_again(&server).await.map_err(|error| {
                format!("The service of the run {run} is not ready: {error:#}; pass `--fresh {name}` to start another")
            })?;
        }
        host.remember(&lent).await.map_err(failed)?;
        Ok(lent)
    }
}

fn differing<'a, V: PartialEq>(
    ours: &'a BTreeMap<String, V>,
    theirs: &'a BTreeMap<String, V>,
) -> impl Iterator<Item = &'a String> {
    ours.iter().filter(|(key, value)| theirs.get(*key) != Some(value)).map(|(key, _)| key)
}

//! A gang's evidence. Its ranks share each log, line by line, and have a folder of artifacts each.

use std::sync::Arc;

use super::{Artifacts, Evidence, Host, Log, Remarks};
use crate::frame::{Channel, Unkept};
use crate::gang::Decider;

impl Evidence {
    pub(crate) fn host(&self) -> Arc<dyn Host> {
        self.host.clone()
    }

    /// What one rank writes to, until it is [absorbed](Self::absorb).
    pub(crate) fn of_rank(&self, rank: u32, host: Arc<dyn Host>) -> Self {
        Self {
            host,
            secrets: self.secrets.clone(),
            folder: self.folder.clone(),
            withheld: false,
            logs: Channel::BOTH.map(|channel| Log::of_rank(self.folder.log(channel), rank)),
            artifacts: Artifacts::new(self.folder.results().join(folder_of(rank))),
            outputs: self.outputs.clone(),
            remarks: Remarks::default(),
        }
    }

    /// Takes in the evidence of all ranks, once they have ended. `decider` is one of them.
    pub(crate) fn absorb(&mut self, mut ranks: Vec<Self>, decider: Option<u32>) {
        ranks.iter_mut().for_each(|it| it.outputs.finish(&self.secrets));
        for (rank, mut own) in (0..).zip(ranks) {
            // The whole logs are masked once more when the gang's evidence is finished.
            let had_secret = std::mem::take(&mut own.outputs.had_secret);
            own.finish_logs();
            let Remarks { notes, lost, nodes, unkept, .. } = own.remarks;
            let within = |name| format!("{}/{name}", folder_of(rank));
            self.remarks.unkept.extend(unkept.into_iter().map(|it| Unkept {
                name: within(it.name),
                target: it.target.map(within),
                ..it
            }));
            if decider == Some(rank) {
                self.remarks.decider = Some(Decider { rank, node: nodes.first().cloned() });
            }
            self.remarks.nodes.extend(nodes);
            notes.into_iter().for_each(|note| self.note(format!("Rank {rank}: {note}")));
            lost.into_iter().for_each(|what| self.lose(format!("Rank {rank}: {what}")));
            if rank == 0 {
                self.outputs = own.outputs;
            } else {
                self.outputs.memory.sensitive.extend(own.outputs.memory.sensitive);
            }
            self.outputs.had_secret |= had_secret;
        }
    }
}

fn folder_of(rank: u32) -> String {
    format!("rank-{rank}")
}

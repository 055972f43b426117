//! A step for someone who runs it by hand.

use std::process::Command;

use testrig_step::freight::Owner;
use testrig_step::step::Step;

use crate::ports::HOST;
use crate::{LocalExecutor, freight};

impl LocalExecutor {
    /// Writes the step's files, and returns its command on the host, with its variables.
    pub async fn foreground(&self, step: &Step) -> anyhow::Result<Command> {
        let workspace = self.workspaces.prepare(step, false)?;
        freight::unpack(step.freight.without_files(), workspace.root(), Owner::ThisUser).await?;
        if let Some(gang) = step.gang {
            workspace.write_peers(&vec![HOST.to_string(); gang.size.get() as usize])?;
        }
        let words = [step.command(workspace.root(), &self.testrig), step.agent.args.to_vec()];
        self.host_command(step, &workspace, &words.concat())
    }
}

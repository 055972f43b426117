//! The supervisor as a process of its own, which goes on when its driver dies.

use std::process::Command;

use tokio::signal::unix::{SignalKind, signal};

use crate::executor::Exit;
use crate::supervise::{Supervised, Terms};
use crate::workspace::Workspace;

/// Supervises `command`, passing on a SIGTERM to this process as a request to stop.
pub async fn wrap(
    command: Command,
    workspace: &Workspace,
    terms: Terms,
) -> (Exit, Option<Supervised>) {
    let mut terminate = match signal(SignalKind::terminate()) {
        Ok(terminate) => terminate,
        Err(error) => return (Exit::fault(format!("Cannot handle SIGTERM: {error}")), None),
    };
    match Supervised::spawn(command, workspace, terms) {
        Ok(mut process) => {
            let exit = process.wait(async { terminate.recv().await.unwrap_or_default() }).await;
            (exit, Some(process))
        }
        Err(exit) => (exit, None),
    }
}

//! Runs an apply or a destroy, and saves the ledger whenever it learns something.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::Value;
use testrig_agent::Context;

use super::ledger::Ledger;
use super::workspace::Workspace;
use crate::agents::shared::shield::Shielded;
use crate::agents::shared::tool::log;

/// OpenTofu prints nothing when it writes its state, so the file is looked at this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// How OpenTofu says that a provider has died or was cut off, with whatever it was making.
const LOST_PROVIDER: [&str; 4] =
    ["Plugin did not respond", "Plugin error", "Request cancelled", "rpc error"];

/// Runs `[VERB, ARGUMENT]`. The caller saves the ledger at the end.
pub fn apply(
    workspace: &Workspace,
    [verb, argument]: &[&str; 2],
    ledger: &mut Ledger,
    save: impl Fn(&Ledger) -> Result<()>,
    context: &Context,
) -> Result<()> {
    let mut command = workspace.tofu.command(&workspace.args(&[verb, "-json", argument]))?;
    // Providers die of TERM. Left alone, they finish or undo what they have begun.
    let mut child = Shielded::spawn(command.stdout(Stdio::piped()))
        .with_context(|| workspace.tofu.cannot_start())?;
    let is_cleaning_up = workspace.tofu.is_cleaning_up;
    let stdout = child.tool.stdout.take().context("no pipe from OpenTofu")?;
    let (sender, events) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(stdout).lines().map_while(Result::ok);
        lines
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
            .try_for_each(|it| sender.send(it))
    });

    let mut errors = String::new();
    loop {
        if context.is_cancelled() && !is_cleaning_up {
            child.interrupt();
        }
        let first = match events.recv_timeout(LOOK_INTERVAL) {
            Err(RecvTimeoutError::Disconnected) => break,
            received => received.ok(),
        };
        let (mut has_changed, mut latest) = (false, None);
        for event in first.into_iter().chain(events.try_iter()) {
            has_changed |= ledger.note(&event);
            let message = message(&event);
            if event["@level"] == "error" {
                errors += &format!("{message}\n");
            }
            if event["type"] == "apply_start" {
                latest = Some(message.clone());
            }
            log(message);
        }
        if has_changed | take_state(workspace, ledger) {
            // Stopping here would abandon the apply. The caller's last save reports the failure.
            let _ = save(ledger);
        }
        latest.into_iter().for_each(|message| context.progress(message));
    }

    let status = child.tool.wait()?;
    take_state(workspace, ledger);
    // Without a code it was killed, and above 1 it crashed; either may have lost state.
    let is_orderly = match status.code() {
        Some(1) => !context.is_cancelled() && !LOST_PROVIDER.iter().any(|it| errors.contains(it)),
        code => code == Some(0),
    };
    if *verb == "apply" && is_orderly {
        ledger.settle();
    }
    workspace.tofu.check(&[verb], status, &errors)
}

fn take_state(workspace: &Workspace, ledger: &mut Ledger) -> bool {
    let newer = workspace.state().filter(|state| ledger.state.as_ref() != Some(state));
    newer.map(|state| ledger.state = Some(state)).is_some()
}

fn message(event: &Value) -> String {
    let text = |pointer| event.pointer(pointer).and_then(Value::as_str).filter(|it| !it.is_empty());
    let parts =
        ["/@message", "/diagnostic/address", "/diagnostic/detail"].into_iter().filter_map(text);
    Vec::from_iter(parts).join(": ").replace('\n', " ")
}

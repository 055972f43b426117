//! Keeps a tool's own children from the signals that end a step.
//!
//! The tool runs in another process group. A guard in that group kills it as soon as the agent is
//! gone, so KILL still ends everything.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::{env, io};

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, kill_current_process_group, kill_process};

/// What `testrig agent` takes, in place of an agent's name, to be a guard.
pub const GUARD: &str = "group-guard";

pub struct Shielded {
    pub tool: Child,
    guard: Child,
    is_interrupted: bool,
}

impl Shielded {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut guard = Command::new(env::current_exe()?);
        guard
            .args(["agent", GUARD])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let guard = guard.process_group(0).spawn().context("cannot start testrig as its guard")?;
        let tool = command.process_group(Pid::from_child(&guard).as_raw_pid()).spawn()?;
        Ok(Self { tool, guard, is_interrupted: false })
    }

    /// Asks the tool alone to stop. Only once, since to a second request it would stop outright.
    pub fn interrupt(&mut self) {
        if !std::mem::replace(&mut self.is_interrupted, true) {
            let _ = kill_process(Pid::from_child(&self.tool), Signal::INT);
        }
    }
}

impl Drop for Shielded {
    /// What a tool that has ended by itself leaves running may stay, as after any create.
    fn drop(&mut self) {
        if !self.is_interrupted && matches!(self.tool.try_wait(), Ok(Some(_))) {
            let _ = self.guard.kill();
        }
        // This closes its input first.
        let _ = self.guard.wait();
    }
}

/// Waits for its input to close, and then kills the group that it leads.
pub fn guard() -> ExitCode {
    if rustix::process::getpgrp() == rustix::process::getpid() {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_current_process_group(Signal::KILL);
    }
    ExitCode::FAILURE
}

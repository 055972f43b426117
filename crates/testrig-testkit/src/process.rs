use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub trait CommandExt {
    /// Runs the command and returns its stdout. A failure carries the command and its stderr.
    fn read(&mut self) -> Result<String>;

    /// Runs the command with its output shown.
    fn run(&mut self) -> Result<()>;
}

impl CommandExt for Command {
    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start {}", describe(self)))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}: {}\n{stdout}{stderr}", describe(self), output.status);
        Ok(stdout.into_owned())
    }

    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {}", describe(self)))?;
        ensure!(status.success(), "{}: {status}", describe(self));
        Ok(())
    }
}

pub(crate) fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}

/// Turns an error into the test's failure, with all its causes.
#[track_caller]
pub(crate) fn must<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

#[derive(Debug)]
pub struct Process {
    pub pid: Pid,
    pub command: String,
}

impl Process {
    pub fn kill(&self) {
        // It may have ended by itself since it was found.
        let _ = kill_process(self.pid, Signal::KILL);
    }
}

pub(crate) fn processes_with(variable: &str, value: &str) -> Vec<Process> {
    let wanted = format!("{variable}={value}");
    let inspect = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment.split(|&byte| byte == 0).find(|&setting| setting == wanted.as_bytes())?;
        let command = fs::read(entry.path().join("cmdline")).ok()?;
        Some(Process { pid, command: String::from_utf8_lossy(&command).replace('\0', " ") })
    };
    fs::read_dir("/proc").expect("these tests need /proc").flatten().filter_map(inspect).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_processes_by_the_whole_value_of_a_variable() {
        let id = format!("run-{}", fastrand::u64(..));
        let mut child = Command::new("sleep").arg("60").env("TESTRIG_RUN_ID", &id).spawn().unwrap();
        let of_run = |id: &str| processes_with("TESTRIG_RUN_ID", id);
        let found = crate::wait_for("the process", || of_run(&id).pop());
        assert_eq!(found.pid, Pid::from_child(&child));
        assert!(of_run(&id[..id.len() - 1]).is_empty());
        found.kill();
        child.wait().unwrap();
        crate::assert_drains("processes", || of_run(&id));
    }
}

//! Runs a platform's command-line tool. Arguments go as a list, never through a shell.
//!
//! A tool stays in the step's process group, so the signals that testrig sends reach it directly,
//! and none outlives a killed agent.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output, Stdio};

use anyhow::{Context as _, Result, anyhow};
use testrig_agent::Context;

/// How much of a failed tool's stderr goes into the step's message.
const QUOTED_LINES: usize = 8;

#[derive(Clone)]
pub struct Tool<'a> {
    name: String,
    program: PathBuf,
    variables: Vec<(&'static str, Option<String>)>,
    context: &'a Context,
    is_cleaning_up: bool,
}

impl<'a> Tool<'a> {
    /// The first of `names` that is on `PATH`.
    pub fn find(names: &[&str], context: &'a Context) -> Result<Self> {
        let (name, program) =
            names.iter().find_map(|name| Some((name, on_path(name)?))).with_context(|| {
                format!(
                    "`{}` is not on PATH; install it, or on Kubernetes give an `image` that has it",
                    names.join("` or `")
                )
            })?;
        let name = (*name).to_owned();
        Ok(Self { name, program, variables: Vec::new(), context, is_cleaning_up: false })
    }

    pub fn env(self, name: &'static str, value: impl Into<String>) -> Self {
        self.envs([(name, Some(value.into()))])
    }

    /// Sets variables, and removes those whose value is `None`.
    pub fn envs(mut self, all: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Self {
        self.variables.extend(all);
        self
    }

    /// A tool that still starts once the step is cancelled.
    pub fn for_cleanup(self) -> Self {
        Self { is_cleaning_up: true, ..self }
    }

    pub fn command(&self, args: &[impl AsRef<str>]) -> Result<Command> {
        if !self.is_cleaning_up {
            self.context.check_cancelled()?;
        }
        let mut command = Command::new(&self.program);
        command.args(args.iter().map(AsRef::as_ref)).stdin(Stdio::null());
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(command)
    }

    /// Runs the tool for what it prints, whatever its exit code.
    pub fn output(&self, args: &[impl AsRef<str>]) -> Result<Output> {
        self.command(args)?.output().with_context(|| self.cannot_start())
    }

    /// Runs the tool for what it prints, which stays out of the step's log.
    pub fn capture(&self, args: &[impl AsRef<str>]) -> Result<String> {
        let output = self.output(args)?;
        self.check(args, output.status, &String::from_utf8_lossy(&output.stderr))?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Runs the tool, with what it prints in the step's log.
    pub fn run(&self, args: &[impl AsRef<str>]) -> Result<()> {
        let child = self.command(args)?.stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| self.cannot_start())?;
        let mut stderr = String::new();
        let lines = child.stderr.take().into_iter().flat_map(|it| BufReader::new(it).split(b'\n'));
        for line in lines.map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line) + "\n";
            let _ = io::stderr().write_all(line.as_bytes());
            stderr += &line;
        }
        self.check(args, child.wait()?, &stderr)
    }

    /// Turns a bad exit status into an error, with the end of the tool's `complaint`.
    pub fn check(
        &self,
        args: &[impl AsRef<str>],
        status: ExitStatus,
        complaint: &str,
    ) -> Result<()> {
        if status.success() {
            return Ok(());
        }
        // Flags may hold secrets, so only the words before them name the call.
        let words = args.iter().map(AsRef::as_ref).take_while(|word| !word.starts_with('-'));
        let call = Vec::from_iter([self.name.as_str()].into_iter().chain(words)).join(" ");
        let lines = Vec::from_iter(complaint.lines().filter(|line| !line.trim().is_empty()));
        let end = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        Err(anyhow!("`{call}` failed ({status}): {end}"))
    }

    pub fn cannot_start(&self) -> String {
        format!("cannot start {}", self.program.display())
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?)
        .find_map(|folder| std::path::absolute(folder.join(name)).ok().filter(is_program))
}

/// Adds a line to the step's log. Unlike `println!`, it survives a closed stdout.
pub fn log(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Says what the agent is about to do, in its progress and in its log.
pub fn announce(context: &Context, text: impl std::fmt::Display) {
    context.progress(&text);
    log(text);
}

//! Runs a platform's command-line tool. Arguments go as a list, never through a shell.
//!
//! A tool stays in the step's process group, so the signals that testrig sends reach it directly,
//! and none outlives a killed agent. [`super::shield`] is the exception.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output, Stdio};
use std::{env, fmt, thread};

use anyhow::{Context as _, Result};
use testrig_agent::Context;

use super::findings::last_lines;

/// How much of a failed tool's stderr goes into the step's message.
const QUOTED_LINES: usize = 8;

/// A tool's bad exit.
#[derive(Debug)]
pub struct Failure {
    call: String,
    pub status: ExitStatus,
    /// All of it, of which the message has only the end.
    pub complaint: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let end = last_lines(&self.complaint, QUOTED_LINES);
        write!(formatter, "`{}` failed ({}): {end}", self.call, self.status)
    }
}

impl std::error::Error for Failure {}

#[derive(Clone)]
pub struct Tool<'a> {
    name: String,
    program: PathBuf,
    variables: Vec<(&'static str, Option<String>)>,
    context: &'a Context,
    pub is_cleaning_up: bool,
    folder: Option<PathBuf>,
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
        Ok(Self {
            name,
            program,
            variables: Vec::new(),
            context,
            is_cleaning_up: false,
            folder: None,
        })
    }

    pub fn env(self, name: &'static str, value: impl Into<String>) -> Self {
        self.envs([(name, Some(value.into()))])
    }

    /// Sets variables, and removes those whose value is `None`.
    pub fn envs(mut self, all: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Self {
        self.variables.extend(all);
        self
    }

    /// For a tool that writes where it is started.
    pub fn in_folder(self, folder: PathBuf) -> Self {
        Self { folder: Some(folder), ..self }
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
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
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

    /// Runs the tool with a file as its input.
    pub fn feed(&self, args: &[impl AsRef<str>], file: &str) -> Result<()> {
        let output = self.command(args)?.stdin(File::open(file)?).output();
        let output = output.with_context(|| self.cannot_start())?;
        self.check(args, output.status, &String::from_utf8_lossy(&output.stderr))
    }

    /// Runs the tool, with what it prints in the step's log.
    pub fn run(&self, args: &[impl AsRef<str>]) -> Result<()> {
        let child = self.command(args)?.stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| self.cannot_start())?;
        let stderr = relay(child.stderr.take(), io::stderr(), |_| true);
        self.check(args, child.wait()?, &stderr)
    }

    /// [`Self::run`], for a tool that gives its causes on stdout, in the lines that have `mark`.
    pub fn run_quoting(&self, mark: &str, args: &[impl AsRef<str>]) -> Result<()> {
        let child = self.command(args)?.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| self.cannot_start())?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let complaint = thread::scope(|scope| {
            let stderr = scope.spawn(|| relay(stderr, io::stderr(), |_| true));
            relay(stdout, io::stdout(), |line| line.contains(mark))
                + stderr.join().unwrap_or_default().as_str()
        });
        self.check(args, child.wait()?, &complaint)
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
        Err(Failure { call, status, complaint: complaint.to_owned() }.into())
    }

    pub fn cannot_start(&self) -> String {
        format!("cannot start {}", self.program.display())
    }
}

/// Passes lines on, and gives those that are `wanted`.
fn relay(from: Option<impl Read>, mut to: impl Write, wanted: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    for line in
        from.into_iter().flat_map(|it| BufReader::new(it).split(b'\n')).map_while(Result::ok)
    {
        let line = String::from_utf8_lossy(&line) + "\n";
        let _ = to.write_all(line.as_bytes());
        if wanted(&line) {
            kept += &line;
        }
    }
    kept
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

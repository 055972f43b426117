use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::process::describe;
use crate::rig::read_text;
use crate::wait::poll;
use crate::{Ctrf, Namespace, Rig};

/// A command line of testrig that has not started yet.
#[must_use = "nothing runs until `finish` or `spawn`"]
pub struct Cli<'a> {
    rig: &'a Rig,
    namespace: Option<&'a Namespace>,
    command: Command,
    guard: Duration,
    ctrf: Option<PathBuf>,
}

impl<'a> Cli<'a> {
    pub(crate) fn new(rig: &'a Rig, namespace: Option<&'a Namespace>) -> Self {
        let mut command = rig.command(rig.binary());
        command.process_group(0);
        Self { rig, namespace, command, guard: Duration::from_secs(240), ctrf: None }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, content: impl AsRef<[u8]>) -> Self {
        let path = self.rig.scratch_file("stdin");
        let file = fs::write(&path, content).and_then(|()| File::open(path));
        self.command.stdin(file.expect("room on disk"));
        self
    }

    /// Runs it as this user and group, which takes root.
    pub fn user(mut self, id: u32) -> Self {
        self.command.uid(id).gid(id);
        self
    }

    /// Adds `--ctrf FILE`, to be read by [`Finished::ctrf`].
    pub fn with_ctrf(mut self) -> Self {
        let path = self.rig.scratch_file("ctrf.json");
        self.command.arg("--ctrf").arg(&path);
        self.ctrf = Some(path);
        self
    }

    /// Leaves out the rig's `--kubeconfig` and `-n`.
    pub fn without_cluster_flags(mut self) -> Self {
        self.namespace = None;
        self
    }

    /// How long each wait may last before the test fails. Four minutes by default.
    pub fn guard(mut self, guard: Duration) -> Self {
        self.guard = guard;
        self
    }

    /// For a test that connects the streams itself.
    pub fn into_command(mut self) -> Command {
        if let Some(namespace) = self.namespace {
            self.add_unless_given(&["--kubeconfig"], namespace.cluster().kubeconfig.as_os_str());
            self.add_unless_given(&["--namespace", "-n"], namespace.name().as_ref());
        }
        self.command
    }

    fn add_unless_given(&mut self, spellings: &[&str], value: &OsStr) {
        if !self.command.get_args().any(|arg| spellings.iter().any(|&flag| arg == flag)) {
            self.command.arg(spellings[0]).arg(value);
        }
    }

    #[track_caller]
    pub fn spawn(mut self) -> Running {
        // Files rather than pipes, which a server left by a create step would hold open.
        let (stdout, stderr) = (self.rig.scratch_file("stdout"), self.rig.scratch_file("stderr"));
        let (guard, ctrf) = (self.guard, self.ctrf.take());
        let mut command = self.into_command();
        command.stdout(File::create(&stdout).expect("room on disk"));
        command.stderr(File::create(&stderr).expect("room on disk"));
        let child = command.spawn().expect("testrig starts");
        Running { child, description: describe(&command), guard, stdout, stderr, ctrf }
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.spawn().finish()
    }
}

/// A testrig process. Dropping it kills it.
pub struct Running {
    child: Child,
    description: String,
    guard: Duration,
    stdout: PathBuf,
    stderr: PathBuf,
    ctrf: Option<PathBuf>,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).expect("testrig is still there");
    }

    /// Signals its whole process group, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(self.pid(), signal).expect("testrig is still there");
    }

    pub fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    /// Waits for a condition, and fails at once if testrig ends without it.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let met = poll(self.guard, || {
            let ended = self.status().is_some();
            if condition(self) { Some(true) } else { ended.then_some(false) }
        });
        if met != Some(true) {
            panic!("waited in vain for {what}\n{}", self.stop());
        }
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_until(&format!("{text:?} on stderr"), |running| running.stderr().contains(text));
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        if poll(self.guard, || self.status()).is_none() {
            let guard = self.guard;
            panic!("still running after {guard:?}\n{}", self.stop());
        }
        self.stop()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("our own child")
    }

    fn stop(&mut self) -> Finished {
        let status = self.child.kill().and_then(|()| self.child.wait()).expect("our own child");
        Finished {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            ctrf_path: self.ctrf.clone(),
            description: self.description.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.status().is_none() {
            eprintln!("killed at the end of the test: {}", self.stop());
        }
    }
}

/// How a command ended. Its `Display` shows everything, for the message of an assertion.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    ctrf_path: Option<PathBuf>,
    description: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit code {code} from {self}");
        self
    }

    #[track_caller]
    pub fn assert_stdout_has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "expected {text:?} on the stdout of {self}");
        self
    }

    #[track_caller]
    pub fn assert_stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on the stderr of {self}");
        self
    }

    /// stdout as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(json) => json,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }

    /// The report that [`Cli::with_ctrf`] asked for.
    #[track_caller]
    pub fn ctrf(&self) -> Ctrf {
        match self.ctrf_path.as_ref().filter(|path| path.exists()) {
            Some(path) => Ctrf::read(path),
            None => panic!("expected a CTRF report from {self}"),
        }
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{} ({})", self.description, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(16_000))..];
            let cut = if tail.len() < text.len() { " (its end)" } else { "" };
            writeln!(formatter, "--- {name}{cut}\n{tail}")?;
        }
        Ok(())
    }
}

//! Runs one process in a group of its own: spools its output, times it, and ends it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep, timeout};

use crate::exit::{Ending, Exit};
use crate::frame::Channel;
use crate::processes;
use crate::workspace::{Workspace, create_readable, is_removed};

/// After the process exits, how long a `tee` behind it may take to pass on the last lines.
const LINGER: Duration = Duration::from_millis(200);
const GROUP_POLL: Duration = Duration::from_millis(20);
const FIRST_BUFFER: usize = 1 << 10;
const BUFFER: usize = 64 << 10;
/// They travel by name, since their numbers differ between a driver's system and a pod's.
const STOP_SIGNALS: [(&str, Signal); 6] = [
    ("TERM", Signal::TERM),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("HUP", Signal::HUP),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
];

/// The signal that a manifest's `stopSignal` means.
pub fn signal_named(name: &str) -> Result<Signal, &'static str> {
    STOP_SIGNALS.iter().find(|it| it.0 == name).map(|it| it.1).ok_or("it is no stop signal")
}

/// How long a process may run, and what it may leave behind.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub timeout: Option<Duration>,
    pub grace_period: Duration,
    /// TERM by default.
    pub stop_signal: Option<Signal>,
    /// What the process leaves running may stay, if it ends by itself.
    pub may_leave_processes: bool,
    /// This is a container's first process, which inherits every orphan.
    pub reaps_orphans: bool,
    /// Output is also copied to this process's own.
    pub echo: bool,
}

impl Terms {
    /// How a wrapper is told of the stop signal.
    pub fn stop_signal_argument(self) -> Option<String> {
        let (name, _) = STOP_SIGNALS.iter().find(|it| Some(it.1) == self.stop_signal)?;
        Some(format!("--stop-signal={name}"))
    }
}

/// A process in a group of its own, whose output goes to its workspace.
pub struct Supervised {
    leader: Pid,
    started: Instant,
    pumps: [Pump; 2],
    workspace: Workspace,
    terms: Terms,
}

impl Supervised {
    /// An error is the exit of a process that could not be started.
    pub fn spawn(mut command: Command, workspace: &Workspace, terms: Terms) -> Result<Self, Exit> {
        let program = command.get_program().to_string_lossy().into_owned();
        let start = |command: &mut Command| {
            // Pipes, not files: `> /dev/stderr` would truncate a file.
            let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
            let pump = |channel, pipe| Pump::new(channel, pipe, workspace, terms.echo);
            let pumps =
                [pump(Channel::Stdout, stdout.into())?, pump(Channel::Stderr, stderr.into())?];
            command.stdin(Stdio::null()).stdout(stdout_end).stderr(stderr_end).process_group(0);
            let started = Instant::now();
            let leader = Pid::from_child(&command.spawn()?);
            Ok(Self { leader, started, pumps, workspace: workspace.clone(), terms })
        };
        start(&mut command).map_err(|error: io::Error| {
            let message = format!("Cannot run {program}: {error}");
            // As a shell has it, so that `command` and `script` agree.
            match error.kind() {
                io::ErrorKind::NotFound => Exit { message, ..Ending::Exited(127).into() },
                io::ErrorKind::PermissionDenied => Exit { message, ..Ending::Exited(126).into() },
                _ => Exit::fault(message),
            }
            .unstarted()
        })
    }

    /// Its id, which is also its group's.
    pub fn leader(&self) -> Pid {
        self.leader
    }

    /// Waits for the process, and ends it when `stop` completes or its time is up.
    pub async fn wait(&mut self, stop: impl Future<Output = ()>) -> Exit {
        let (leader, terms, started) = (self.leader, self.terms, self.started);
        let process = async {
            let mut exited = tokio::task::spawn_blocking(move || reap(leader, terms.reaps_orphans));
            let out_of_time = async {
                match terms.timeout {
                    Some(limit) => tokio::time::sleep_until(started + limit).await,
                    None => std::future::pending().await,
                }
            };
            let ending = tokio::select! {
                biased;
                ending = &mut exited => {
                    return (ending.unwrap_or_else(|error| Ending::Fault(error.to_string())), false);
                }
                () = out_of_time => Ending::TimedOut,
                () = stop => Ending::Terminated,
            };
            end_group(leader, terms.stop_signal.unwrap_or(Signal::TERM), terms.grace_period).await;
            (ending, true)
        };
        let mut process = std::pin::pin!(process);
        let (ending, was_ended) = tokio::select! {
            ended = &mut process => ended,
            () = pump_all(&mut self.pumps) => process.await,
        };
        let duration_ms = Some(self.started.elapsed().as_millis() as u64);
        let _ = timeout(LINGER, pump_all(&mut self.pumps)).await;
        if was_ended || !terms.may_leave_processes {
            processes::signal_group(leader, Signal::KILL);
        }
        let lost = self.pumps.each_mut().map(Pump::close).into_iter().flatten().next();
        let ending =
            lost.map_or(ending, |error| Ending::Fault(format!("Output was lost: {error}")));
        Exit { ending, duration_ms, message: self.workspace.read_message(), unstarted: false }
    }

    /// Reads on until whatever was left running closes its output, which would die of SIGPIPE.
    pub async fn discard_further_output(mut self) {
        self.pumps.iter_mut().for_each(|pump| pump.path = None);
        pump_all(&mut self.pumps).await;
    }

    /// The same, but that the output is spooled for as long as the workspace is there.
    pub async fn spool_further_output(mut self) {
        pump_all(&mut self.pumps).await;
    }
}

/// `signal`, and KILL for whatever outlasts the grace period. The leader's children get it in full,
/// since a shell dies at once while the tool that it ran is still cleaning up.
pub async fn end_group(leader: Pid, signal: Signal, grace_period: Duration) {
    let gone = || async {
        while processes::group_is_alive(leader) {
            sleep(GROUP_POLL).await;
        }
    };
    processes::signal_group(leader, signal);
    processes::signal_group(leader, Signal::CONT);
    if timeout(grace_period, gone()).await.is_err() {
        processes::signal_group(leader, Signal::KILL);
        let _ = timeout(Duration::from_secs(2), gone()).await;
    }
}

fn reap(leader: Pid, orphans_too: bool) -> Ending {
    loop {
        let reaped = match orphans_too {
            true => rustix::process::wait(WaitOptions::UNTRACED),
            false => rustix::process::waitpid(Some(leader), WaitOptions::UNTRACED),
        };
        match reaped {
            // A step is in the background, where a prompt stops its whole group for good.
            Ok(Some((_, status))) if status.stopping_signal().is_some_and(is_from_terminal) => {
                let advice = "a step cannot prompt, so give its tools their answers another way";
                return Ending::Fault(format!("It tried to use the terminal; {advice}"));
            }
            Ok(Some((pid, status))) if pid == leader && !status.stopped() => {
                let exited = || Ending::Exited(status.exit_status().unwrap_or(1));
                return status.terminating_signal().map_or_else(exited, Ending::Signalled);
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Ending::Fault(format!("Cannot wait for the process: {error}")),
        }
    }
}

fn is_from_terminal(signal: i32) -> bool {
    [Signal::TTIN, Signal::TTOU].map(Signal::as_raw).contains(&signal)
}

async fn pump_all([stdout, stderr]: &mut [Pump; 2]) {
    tokio::join!(stdout.run(), stderr.run());
}

/// Moves one stream from its pipe to its spool.
struct Pump {
    channel: Channel,
    pipe: pipe::Receiver,
    /// Absent once nobody wants the output.
    path: Option<std::path::PathBuf>,
    spool: Option<File>,
    echo: bool,
    error: Option<io::Error>,
}

impl Pump {
    fn new(channel: Channel, pipe: OwnedFd, workspace: &Workspace, echo: bool) -> io::Result<Self> {
        let (pipe, path) = (pipe::Receiver::from_owned_fd(pipe)?, Some(workspace.spool(channel)));
        Ok(Self { channel, pipe, path, spool: None, echo, error: None })
    }

    /// Ends when every writer has closed the pipe.
    async fn run(&mut self) {
        use tokio::io::AsyncReadExt;
        // It grows only for a step that prints, since large blocks make the heap grow and shrink.
        let mut buffer = Vec::with_capacity(FIRST_BUFFER);
        while matches!(self.pipe.read_buf(&mut buffer).await, Ok(1..)) {
            self.keep(&buffer);
            buffer.clear();
            buffer.reserve(BUFFER);
        }
    }

    /// Takes what is still in the pipe, and says if anything could not be spooled.
    fn close(&mut self) -> Option<io::Error> {
        let waiting = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        let mut buffer = vec![0; waiting as usize];
        if waiting > 0
            && let Ok(length @ 1..) = rustix::io::read(&self.pipe, &mut buffer)
        {
            self.keep(&buffer[..length]);
        }
        let is_lost = self.spool.as_ref().is_some_and(is_removed);
        self.error.take().or(is_lost.then(|| io::Error::other("its file was removed")))
    }

    fn keep(&mut self, bytes: &[u8]) {
        let Some(path) = &self.path else { return };
        let mut spool = || match &mut self.spool {
            Some(spool) if is_removed(spool) => Err(io::Error::other("its file was removed")),
            Some(spool) => spool.write_all(bytes),
            none => none.insert(create_readable(path)?).write_all(bytes),
        };
        if self.error.is_none() {
            self.error = spool().err();
        }
        if self.echo {
            let _ = match self.channel {
                Channel::Stdout => io::stdout().write_all(bytes).and(io::stdout().flush()),
                Channel::Stderr => io::stderr().write_all(bytes),
            };
        }
    }
}

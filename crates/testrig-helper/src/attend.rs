//! Runs beside a service's server: waits until it is ready, sets it up, and reports.
//!
//! A driver that loses the connection, or takes the run over, simply runs it again. The work is
//! done once, and every caller gets the same report.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use testrig_agent::contract::OUTPUTS_LIMIT;
use tokio::time::{Instant, sleep};

use crate::exit::Ending;
use crate::frame::Channel;
use crate::supervise::{Supervised, Terms};
use crate::workspace::{Workspace, read_end};

/// The hidden subcommand that calls [`main`].
pub const SUBCOMMAND: &str = "attend-v1";
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const QUOTED_LINES: usize = 5;
const READ_BYTES: u64 = 64 << 10;

/// The command line of [`main`].
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    workspace: PathBuf,
    /// Where others are to reach the server.
    #[arg(long)]
    host: IpAddr,
    #[arg(long)]
    port: u16,
    /// A file that appears when the server has been started.
    #[arg(long)]
    after: Option<PathBuf>,
    /// Where the server started, unless this process did too.
    #[arg(long)]
    folder: Option<PathBuf>,
    #[arg(long)]
    ready: Option<PathBuf>,
    #[arg(long)]
    ready_millis: u64,
    #[arg(long)]
    setup: Option<PathBuf>,
    #[arg(long)]
    setup_millis: Option<u64>,
    /// Only ask whether it is still ready.
    #[arg(long)]
    again: bool,
    /// What runs a script.
    shell: OsString,
    arguments: Vec<OsString>,
}

/// It is printed as JSON. Nothing in it is masked.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub failure: Option<Failure>,
    /// The outputs file, as it was then.
    pub outputs: String,
}

/// Why the service does not stand. Each text is the last that was heard.
#[derive(Serialize, Deserialize)]
pub enum Failure {
    NotReady(String),
    Setup(String),
}

/// Prints a [`Report`].
pub fn main(args: &Args) -> anyhow::Result<()> {
    while args.after.as_ref().is_some_and(|flag| !flag.exists()) {
        std::thread::sleep(SHORTEST_PAUSE);
    }
    let lock = File::create(args.workspace.join("attending"))?;
    lock.lock()?;
    let kept = args.workspace.join("attended");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if args.again {
        let patience = Duration::from_millis(args.ready_millis);
        let failure = runtime.block_on(ask(args, patience)).err().map(Failure::NotReady);
        return Ok(serde_json::to_writer(
            std::io::stdout(),
            &Report { failure, outputs: String::new() },
        )?);
    } else if !kept.exists() {
        let failure = runtime.block_on(attend(args)).err();
        let outputs = Workspace::new(&args.workspace).outputs();
        let outputs = read_end(&outputs, OUTPUTS_LIMIT as u64 + 1).unwrap_or_default();
        let report = Report { failure, outputs: String::from_utf8_lossy(&outputs).into() };
        fs::write(&kept, serde_json::to_vec(&report)?)?;
    }
    Ok(std::io::stdout().write_all(&fs::read(kept)?)?)
}

async fn attend(args: &Args) -> Result<(), Failure> {
    let deadline = Instant::now() + Duration::from_millis(args.ready_millis);
    let mut pause = SHORTEST_PAUSE;
    while let Err(heard) = ask(args, deadline.duration_since(Instant::now())).await {
        if Instant::now() + pause >= deadline {
            return Err(Failure::NotReady(heard));
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
    let Some(setup) = &args.setup else { return Ok(()) };
    // Its output is among the artifacts. If the folder is there, an earlier try was cut short.
    let spools = Workspace::new(&args.workspace).results().join("setup");
    fs::create_dir(&spools).map_err(|error| Failure::Setup(format!("it cannot begin: {error}")))?;
    let limit = args.setup_millis.map(Duration::from_millis);
    run(args, setup, spools, limit).await.map_err(Failure::Setup)
}

async fn ask(args: &Args, patience: Duration) -> Result<(), String> {
    let Some(ready) = &args.ready else {
        let address = SocketAddr::new(args.host, args.port);
        let connected = TcpStream::connect_timeout(&address, LONGEST_PAUSE);
        return connected.map(drop).map_err(|error| format!("{address}: {error}"));
    };
    let spools = args.workspace.join("asking");
    let _ = fs::remove_dir_all(&spools);
    fs::create_dir(&spools).map_err(|error| error.to_string())?;
    run(args, ready, spools, Some(patience.max(LONGEST_PAUSE))).await
}

/// The error says how the script ended, with the last of its output.
async fn run(
    args: &Args,
    script: &PathBuf,
    spools: PathBuf,
    timeout: Option<Duration>,
) -> Result<(), String> {
    let mut command = Command::new(&args.shell);
    command.args(&args.arguments).arg(script);
    if let Some(folder) = &args.folder {
        command.current_dir(folder).env("PWD", folder);
    }
    // The server's wrapper has done the same.
    if args.after.is_some() {
        crate::pod::put_testrig_on_path(&mut command);
    }
    let (spools, terms) = (Workspace::new(spools), Terms { timeout, ..Terms::default() });
    let mut process =
        Supervised::spawn(command, &spools, terms).map_err(|exit| match exit.ending {
            Ending::Fault(cause) => cause,
            _ => exit.message,
        })?;
    let ending = match process.wait(std::future::pending()).await.ending {
        Ending::Exited(0) => return Ok(()),
        Ending::Exited(code) => format!("exit code {code}"),
        Ending::Signalled(signal) => format!("killed by signal {signal}"),
        Ending::Fault(cause) => cause,
        _ => "it ran out of time".into(),
    };
    let printed =
        Channel::BOTH.map(|it| read_end(&spools.spool(it), READ_BYTES).unwrap_or_default());
    let printed = String::from_utf8_lossy(&printed.concat()).into_owned();
    let lines = Vec::from_iter(printed.lines());
    Err(match lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n").trim() {
        "" => ending,
        quoted => format!("{ending}: {quoted}"),
    })
}

//! testrig inside a step's pod.
//!
//! The step's container and the collector's share a volume. The *wrapper* runs the step and
//! spools to that volume; the collector *holds* the pod, even if the step's container is killed
//! whole; and the driver opens a *stream* to the collector to fetch what is there. They tell each
//! other things by leaving [`Flag`]s.

mod bell;
mod hold;
mod listen;
mod prepare;
mod receive;
mod stream;
mod turn;
mod wrapper;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use crate::workspace::Workspace;
use bell::Bell;

pub use listen::{GREETING_PATIENCE, KEY_LENGTH, PORT};
pub use prepare::input_argument;
pub use receive::{ARRIVED, FREIGHT, PARCEL, WANTED, freight_arguments, receive_command};
pub use stream::{Order, stream_command, warm_stream_command};
pub use turn::{TURN_TAKEN, Turn, WARM_PATIENCE, await_arguments};
pub(crate) use wrapper::put_testrig_on_path;
pub use wrapper::wrapper_arguments;

/// The hidden subcommand that calls [`main`]. A change that an image of another version would
/// misunderstand, rather than refuse, needs a new number.
pub const SUBCOMMAND: &str = "pod-v1";
const TERMINATION_LOG: &str = "/dev/termination-log";
/// Where the step's container and the collector's have their common volume.
pub const SHARED: &str = "/testrig";
/// Where they have the script, the configuration and the secrets.
pub const INPUTS: &str = "/testrig-inputs";
/// The input file that the outputs start as.
pub const INITIAL_OUTPUTS: &str = "initial-outputs";
/// Where the step's container finds testrig.
pub const INSTALLED: &str = "/testrig/bin/testrig";
/// The same, as a `subPath` of the common volume.
pub const INSTALLED_UNDER_SHARED: &str = "bin/testrig";
/// Waits for the program in `$0` to appear. Not every `sleep` takes fractions.
pub const AWAIT_INSTALLATION: &str = r#"trap 'exit 143' TERM
until [ -x "$0" ]; do sleep 0.05 2>/dev/null || sleep 1; done
exec "$0" "$@""#;
/// What [`peers_command`] prints once it has done its work.
pub const PEERS_WRITTEN: &[u8] = b"written\n";
/// How long a pod waits for a driver that does not come.
const HOLD_TIME: Duration = Duration::from_secs(3600);

/// The parts that testrig plays in a step's pod.
#[derive(clap::Subcommand)]
pub enum Command {
    Install(prepare::InstallArgs),
    Hold(hold::Args),
    Await,
    Wrap(wrapper::Args),
    Stream(stream::Args),
    Receive,
    Peers { addresses: Vec<String> },
}

/// Plays one of testrig's parts in a pod.
pub fn main(command: Command) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(play(command));
        // A pod that is told to stop does not finish unpacking first.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        eprintln!("testrig: {error}");
        ExitCode::FAILURE
    })
}

async fn play(command: Command) -> io::Result<ExitCode> {
    match command {
        Command::Install(args) => prepare::install(args).await,
        Command::Receive => receive::receive().map(|()| ExitCode::SUCCESS),
        Command::Peers { addresses } => {
            workspace().write_peers(&addresses)?;
            io::Write::write_all(&mut io::stdout(), PEERS_WRITTEN).map(|()| ExitCode::SUCCESS)
        }
        Command::Hold(args) => hold::hold(args).await,
        Command::Await => turn::wait().await,
        Command::Wrap(args) => wrapper::wrap(args).await,
        Command::Stream(args) => {
            let hang_up = || std::process::exit(0);
            stream::stream(&args, io::stdin(), io::stdout().lock(), hang_up)
                .map(|()| ExitCode::SUCCESS)
        }
    }
}

/// The step's, as every container of its pod sees it.
pub fn workspace() -> Workspace {
    private_workspace().with_message(TERMINATION_LOG)
}

/// The same, but that the message is on the shared volume, and so never in the pod's status.
pub fn private_workspace() -> Workspace {
    Workspace::new(Path::new(SHARED).join("work"))
}

/// Writes `TESTRIG_PEERS`. `testrig` is where the collector has the program.
pub fn peers_command(testrig: &str, addresses: Vec<String>) -> Vec<String> {
    [testrig, SUBCOMMAND, "peers"].map(String::from).into_iter().chain(addresses).collect()
}

/// A file that appears once the wrapper has started the step's process.
pub fn started_flag() -> PathBuf {
    Flag::Started.path()
}

#[derive(Clone, Copy, Debug)]
enum Flag {
    /// The workspace is prepared.
    Ready,
    /// A warm pod has its step's inputs.
    Turn,
    /// All that a driver streams to the step has arrived.
    Delivered,
    /// A driver is listening, so the step may start.
    Go,
    /// The wrapper has started the step's process.
    Started,
    Stop,
    /// It holds the name of the newest stream, which alone may give orders.
    Stream,
    /// Touched for as long as a stream is open.
    Attended,
    /// A driver has everything.
    Collected,
    /// The collector may exit.
    Released,
}

impl Flag {
    fn path(self) -> PathBuf {
        Path::new(SHARED).join(format!(".{self:?}"))
    }

    fn raise(self) -> io::Result<()> {
        fs::write(self.path(), "1")?;
        if matches!(self, Self::Turn | Self::Go | Self::Released) {
            Bell::Step.ring();
        }
        Ok(())
    }

    fn is_raised(self) -> bool {
        self.path().exists()
    }

    fn age(self) -> Option<Duration> {
        Some(self.path().metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
    }

    /// Completes when the flag is up, looking every `interval`.
    async fn raised(self, interval: Duration) {
        while !self.is_raised() {
            tokio::time::sleep(interval).await;
        }
    }
}

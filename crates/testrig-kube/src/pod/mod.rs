//! testrig inside a step's pod.
//!
//! The step's container and the collector's share a volume. The *wrapper* runs the step and
//! spools to that volume; the collector *holds* the pod, even if the step's container is killed
//! whole; and the driver opens a *stream* to the collector to fetch what is there. They tell each
//! other things by leaving [`Flag`]s.

mod hold;
mod listen;
mod prepare;
mod stream;
mod wrapper;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use testrig_core::cluster_names::{TERMINATION_LOG, TESTRIG_BINARY};
use testrig_step::workspace::Workspace;

pub(crate) use listen::{GREETING_PATIENCE, PORT};
pub(crate) use prepare::input_argument;
pub(crate) use stream::{Order, stream_command};
pub(crate) use wrapper::wrapper_arguments;

/// The hidden subcommand that calls [`main`]. A change that an image of another version would
/// misunderstand, rather than refuse, needs a new number.
pub const SUBCOMMAND: &str = "pod-v1";
pub const IN_OWN_IMAGE: &str = TESTRIG_BINARY;
pub(crate) const SHARED: &str = "/testrig";
pub(crate) const INPUTS: &str = "/testrig-inputs";
pub(crate) const INITIAL_OUTPUTS: &str = "initial-outputs";
pub(crate) const INSTALLED: &str = "/testrig/bin/testrig";
pub(crate) const INSTALLED_UNDER_SHARED: &str = "bin/testrig";
/// Waits for the program in `$0` to appear. Not every `sleep` takes fractions.
pub(crate) const AWAIT_INSTALLATION: &str = r#"trap 'exit 143' TERM
until [ -x "$0" ]; do sleep 0.05 2>/dev/null || sleep 1; done
exec "$0" "$@""#;
/// How long a pod waits for a driver that does not come.
const HOLD_TIME: Duration = Duration::from_secs(3600);

#[derive(clap::Subcommand)]
pub enum Command {
    Install(prepare::Args),
    Hold(hold::Args),
    Wrap(wrapper::Args),
    Stream(stream::Args),
}

pub async fn main(command: Command) -> ExitCode {
    let result = match command {
        Command::Install(args) => prepare::prepare(&args, true).map(|()| ExitCode::SUCCESS),
        Command::Hold(args) => hold::hold(args).await,
        Command::Wrap(args) => wrapper::wrap(args).await,
        Command::Stream(args) => {
            stream::stream(&args, io::stdin(), io::stdout().lock()).map(|()| ExitCode::SUCCESS)
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("testrig: {error}");
        ExitCode::FAILURE
    })
}

pub(crate) fn workspace() -> Workspace {
    Workspace::new(Path::new(SHARED).join("work")).with_message(TERMINATION_LOG)
}

#[derive(Clone, Copy, Debug)]
enum Flag {
    /// The workspace is prepared.
    Ready,
    /// A driver is listening, so the step may start.
    Go,
    Stop,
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
        fs::write(self.path(), "1")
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

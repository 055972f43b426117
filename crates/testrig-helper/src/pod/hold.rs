//! The collector's own process: it keeps the pod alive.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout};

use super::listen::Listener;
use super::{Flag, HOLD_TIME, WARM_PATIENCE, prepare};

const POLL: Duration = Duration::from_millis(500);
const POLL_WHILE_ENDING: Duration = Duration::from_millis(50);
/// A stream that has been silent for this long is not going to finish collecting.
const UNATTENDED: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    preparation: prepare::Args,
    /// Also copy this program to the shared volume.
    #[arg(long)]
    install: bool,
    /// Wait for a driver without limit.
    #[arg(long)]
    indefinitely: bool,
    /// Listen for the driver of this Job.
    #[arg(long, value_name = "JOB")]
    listen: Option<String>,
    /// Wait for the step's turn, from the driver whose key has this digest.
    #[arg(long, value_name = "DIGEST")]
    warm: Option<String>,
    /// For the stream to that driver.
    #[arg(long, default_value_t)]
    artifact_limit: u64,
}

pub(super) async fn hold(args: Args) -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let is_warm = args.warm.is_some();
    // Bound first, since the driver does not try for long.
    let listener = match args.listen {
        Some(job) => Some(Listener::bind(job, args.warm).await),
        None => None,
    };
    prepare::prepare(&args.preparation, args.install)?;
    if let Some(Ok(listener)) = listener {
        tokio::spawn(listener.serve(args.artifact_limit));
    }
    let began = Instant::now();
    let unattended = || Flag::Attended.age().unwrap_or(began.elapsed());
    let is_waiting = || is_warm && !Flag::Turn.is_raised();
    let patience = || match is_waiting() {
        true if Flag::Attended.is_raised() => WARM_PATIENCE,
        false if args.indefinitely => Duration::MAX,
        _ => HOLD_TIME,
    };
    while timeout(POLL, terminate.recv()).await.is_err() {
        if Flag::Released.is_raised() || unattended() > patience() {
            // The step's container of a warm pod ends on this.
            let _ = Flag::Released.raise();
            return Ok(ExitCode::SUCCESS);
        }
    }
    if is_waiting() {
        return Ok(ExitCode::SUCCESS);
    }
    // The pod is being taken away. Let a driver get what the step says last, also one that is
    // only now connecting.
    let told = Instant::now();
    while !Flag::Collected.is_raised() && unattended().min(told.elapsed()) < UNATTENDED {
        tokio::time::sleep(POLL_WHILE_ENDING).await;
    }
    Ok(ExitCode::SUCCESS)
}

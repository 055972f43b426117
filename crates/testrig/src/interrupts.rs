//! SIGINT, SIGTERM and SIGHUP: the first asks for teardown, the second to leave at once.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;

/// One event can arrive twice: `timeout` signals the process and then its group, and a closing
/// terminal hangs up through both the kernel and the shell.
const ECHO: Duration = Duration::from_millis(50);
const HANGUP_ECHO: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    /// From here on these signals no longer end the process.
    pub fn listen() -> std::io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = Hangups::listen()?;
        let (count, counted) = watch::channel(0);
        tokio::spawn(async move {
            let mut last: Option<Instant> = None;
            loop {
                let echo = tokio::select! {
                    _ = interrupt.recv() => ECHO,
                    _ = terminate.recv() => ECHO,
                    Some(()) = hangup.recv() => HANGUP_ECHO,
                };
                if last.is_none_or(|last| last.elapsed() > echo) {
                    last = Some(Instant::now());
                    count.send_modify(|count| *count += 1);
                }
            }
        });
        Ok(Self(counted))
    }

    pub fn has_come(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn first(&self) {
        self.reached(1).await;
    }

    pub async fn second(&self) {
        self.reached(2).await;
    }

    async fn reached(&self, wanted: u32) {
        let _ = self.0.clone().wait_for(|&count| count >= wanted).await;
    }
}

/// SIGHUP, unless it is being ignored.
pub struct Hangups(Option<Signal>);

impl Hangups {
    pub fn listen() -> std::io::Result<Self> {
        (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose().map(Self)
    }

    pub async fn recv(&mut self) -> Option<()> {
        self.0.as_mut()?.recv().await
    }
}

/// As under `nohup`, where a run is meant to outlive its terminal.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}

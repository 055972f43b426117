//! Waits for a platform to catch up.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use testrig_agent::Context;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long a wait rides out errors that are [`Transient`].
const OUTAGE_LIMIT: Duration = Duration::from_mins(5);

/// Only the step's own `timeout` ends the wait.
pub const NO_LIMIT: Duration = Duration::MAX;

/// Throttling, a server's own fault or a lost connection: the same call may work next time.
#[derive(Debug)]
pub struct Transient(pub Error);

impl Display for Transient {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Transient {}

/// What one look found.
pub enum Seen<T> {
    Done(T),
    /// The state, which is quoted if the wait ends here.
    Still(String),
}

pub fn until(is_done: bool, state: impl Display) -> Result<Seen<()>> {
    Ok(if is_done { Seen::Done(()) } else { Seen::Still(state.to_string()) })
}

/// Done once nothing is `pending`, which otherwise follows `state`.
pub fn until_none(
    state: &str,
    pending: impl IntoIterator<Item = impl Display>,
) -> Result<Seen<()>> {
    let pending = Vec::from_iter(pending.into_iter().map(|it| it.to_string()));
    until(pending.is_empty(), format!("{state} {}", pending.join(", ")))
}

/// Calls `look` until it gives a value. The pauses grow with the time waited, so a quick answer is
/// noticed quickly and a slow one costs few calls.
pub fn wait_for<T>(
    context: &Context,
    what: &str,
    limit: Duration,
    mut look: impl FnMut() -> Result<Seen<T>>,
) -> Result<T> {
    context.progress(format!("Waiting for {what}"));
    let start = Instant::now();
    let mut last = String::new();
    loop {
        let seen = retry(context, what, OUTAGE_LIMIT, |error| error.is::<Transient>(), &mut look);
        match seen {
            Ok(Seen::Done(value)) => return Ok(value),
            Ok(Seen::Still(state)) if state == last => {}
            Ok(Seen::Still(state)) => {
                context.progress(format!("Waiting for {what}: {state}"));
                last = state;
            }
            // A step's timeout also ends the tool that was looking.
            Err(_) if context.is_cancelled() => {}
            Err(error) => return Err(error),
        }
        let waited = start.elapsed();
        let state = if last.is_empty() { String::new() } else { format!(" ({last})") };
        ensure!(waited < limit, "gave up waiting for {what} after {}s{state}", limit.as_secs());
        let slept = context.sleep((waited / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        slept.map_err(|cancelled| {
            Error::new(cancelled).context(format!("waiting for {what}{state}"))
        })?;
    }
}

/// Repeats `attempt` for up to `limit` while its error `is_passing`, and then gives that error.
pub fn retry<T>(
    context: &Context,
    what: &str,
    limit: Duration,
    is_passing: impl Fn(&anyhow::Error) -> bool,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_passing(&error) && start.elapsed() < limit => {
                context.progress(format!("Waiting for {what}: {error:#}"));
                context.sleep((start.elapsed() / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE))?;
            }
            result => return result,
        }
    }
}

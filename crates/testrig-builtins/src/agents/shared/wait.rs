//! Waits for a platform to catch up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testrig_agent::Context;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Only the step's own `timeout` ends the wait.
pub const NO_LIMIT: Duration = Duration::MAX;

/// Calls `look` until it gives a value. The pauses grow with the time waited, so a quick answer is
/// noticed quickly and a slow one costs few calls.
pub fn wait_for<T>(
    context: &Context,
    what: &str,
    limit: Duration,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    context.progress(format!("Waiting for {what}"));
    let start = Instant::now();
    loop {
        if let Some(value) = look()? {
            return Ok(value);
        }
        let waited = start.elapsed();
        ensure!(waited < limit, "gave up waiting for {what} after {}s", limit.as_secs());
        context.sleep((waited / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE))?;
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

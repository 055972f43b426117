//! Whether anything in the namespace lacks room, whoever's it is.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Watches, lock};

/// How long a shortage counts. It outlasts the longest pause of a Job that tries to make its pod.
const LASTING: Duration = Duration::from_secs(600);

impl Watches {
    /// For a shortage that leaves no warning.
    pub(crate) fn note_shortage(&self) {
        lock(&self.board).shortage.send_replace(Some(Instant::now()));
    }

    /// Completes while there is one.
    pub(crate) async fn until_shortage(&self) {
        let mut last = lock(&self.board).shortage.subscribe();
        let _ = last.wait_for(|last| last.is_some_and(|it| it.elapsed() < LASTING)).await;
    }

    /// Completes while there is none.
    pub(crate) async fn until_plenty(&self) {
        let last = || *lock(&self.board).shortage.borrow();
        while let Some(last) = last().filter(|it| it.elapsed() < LASTING) {
            sleep_until(last + LASTING).await;
        }
    }
}

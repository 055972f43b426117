use std::thread;
use std::time::{Duration, Instant};

/// Only ever reached by a test that fails, so it can allow for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Asks `probe` until it has a value, or gives up.
pub(crate) fn poll<T>(patience: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = probe();
        let waited = start.elapsed();
        if value.is_some() || waited > patience {
            return value;
        }
        // Probes often start kubectl, which must not starve what they are waiting for.
        thread::sleep((waited / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)));
    }
}

/// Waits until `probe` has a value, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(value) => value,
        None => panic!("gave up waiting for {what} after {PATIENCE:?}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits briefly for `find` to come back empty, since deletion takes a moment everywhere.
#[track_caller]
pub fn assert_drains<T: std::fmt::Debug>(what: &str, mut find: impl FnMut() -> Vec<T>) {
    let mut left = Vec::new();
    poll(Duration::from_secs(30), || {
        left = find();
        left.is_empty().then_some(())
    });
    assert!(left.is_empty(), "{what} left behind: {left:#?}");
}

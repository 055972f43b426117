//! The drivers' clock. The core never reads one.

use std::time::SystemTime;

use testrig_core::outcome::Millis;

/// By this machine's clock, which may be set back.
pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

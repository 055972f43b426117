//! The drivers' clock. The core never reads one.

use std::time::SystemTime;

use testrig_core::outcome::Millis;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

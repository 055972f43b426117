//! The drivers' clock. The core never reads one.

use std::time::SystemTime;

use testrig_core::outcome::Millis;

/// By this machine's clock, which may be set back.
pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// In RFC 3339, to the second.
pub fn text(time: Millis) -> String {
    let time = jiff::Timestamp::from_second((time / 1000) as i64);
    time.unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// Reads RFC 3339.
pub fn parse(text: &str) -> Option<Millis> {
    text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}

//! Reads what goes into a snapshot. The names of types and keys are AICR's.

pub mod api;
pub mod machine;
pub mod smi;

use anyhow::Result;
use testrig_validation::{Readings, Snapshot};

/// A snapshot in the making.
pub struct Collection {
    pub snapshot: Snapshot,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
}

impl Collection {
    pub fn start() -> Self {
        let now = format!("{:.0}", jiff::Timestamp::now());
        Self { snapshot: Snapshot::new(now), gaps: Vec::new() }
    }

    pub fn add(&mut self, kind: &str, subtype: &str, readings: Result<Readings>) {
        match readings {
            Ok(readings) => self.snapshot.add(kind, subtype, readings),
            Err(error) => self.leave_out(&format!("{kind}.{subtype}"), &error),
        }
    }

    pub fn leave_out(&mut self, what: &str, reason: &anyhow::Error) {
        self.gaps.push(format!("{what} is left out of the snapshot: {reason:#}"));
    }
}

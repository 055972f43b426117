//! The four phases of a validation.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Readiness,
    Deployment,
    Conformance,
    Performance,
}

impl Phase {
    /// In the order in which they run.
    pub const ALL: [Self; 4] =
        [Self::Readiness, Self::Deployment, Self::Conformance, Self::Performance];

    /// As in a recipe and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Readiness => "readiness",
            Self::Deployment => "deployment",
            Self::Conformance => "conformance",
            Self::Performance => "performance",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Phase {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|phase| phase.name() == text).ok_or_else(|| {
            format!(
                "`{text}` is not a phase; use readiness, deployment, conformance or performance"
            )
        })
    }
}

//! The end of a step's process, as its supervisor records it.

use serde::{Deserialize, Serialize};

/// How a step's process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    /// It was told to stop, by the driver or by someone else.
    Terminated,
    OutOfMemory,
    /// The platform could not run it, or lost it.
    Fault(String),
}

/// All that is known of a process's end, before its evidence is judged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    pub ending: Ending,
    pub duration_ms: Option<u64>,
    /// What the step wrote to `TESTRIG_MESSAGE`.
    pub message: String,
    /// The process is known never to have started.
    pub unstarted: bool,
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        Self { ending, duration_ms: None, message: String::new(), unstarted: false }
    }
}

impl Exit {
    /// The platform could not run it, or lost it.
    pub fn fault(message: impl Into<String>) -> Self {
        Ending::Fault(message.into()).into()
    }

    /// Call this only if it is certain, since a create then gets no destroy.
    #[must_use]
    pub fn unstarted(self) -> Self {
        Self { unstarted: true, ..self }
    }
}

impl Ending {
    /// For a container's first process, whose death by a signal shows only as 128 plus its number.
    pub fn of_container(code: i32) -> Self {
        if (129..160).contains(&code) { Self::Signalled(code - 128) } else { Self::Exited(code) }
    }
}

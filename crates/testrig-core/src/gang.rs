//! A Test that is several processes at once.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::is_default;

/// Each rank has a connection to its driver, and its address in every other's arguments.
pub const MOST_RANKS: u32 = 512;

/// Copies of a Test whose processes start together, once all are placed, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gang {
    /// How many copies there are. Each gets `TESTRIG_RANK`, `TESTRIG_SIZE` and `TESTRIG_PEERS`.
    pub size: NonZeroU32,
    /// Puts each on a node of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spread: bool,
}

//! Built-in agents and validators. Internal to testrig, with no stable interface.

pub mod agents;
mod cluster;
pub mod discovery;
pub mod nodes;
pub mod snapshot;
pub mod validators;

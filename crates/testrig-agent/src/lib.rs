#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod agent;
mod context;
pub mod contract;
pub mod outputs;
mod resource;
mod runner;
mod secret;
pub mod testing;
#[cfg(test)]
mod tests;

pub use anyhow::{Error, Result, bail, ensure};

pub use crate::agent::Agent;
pub use crate::context::{Cancelled, Context};
pub use crate::resource::{Create, Destroy, Diagnose, MEMO_KEY, Memo};
pub use crate::runner::{Case, Outcome, Runner, Status};
pub use crate::secret::Secret;

//! Runs steps as Kubernetes Jobs. Internal to testrig, with no stable interface.
//!
//! [`KubeExecutor`] makes a [`job`] for each step, hears of it through [`watches`], and follows
//! it to its end. [`pod`] is testrig's own part inside that Job's pod.

pub mod connection;
mod credentials;
mod diagnosis;
mod executor;
mod follow;
pub mod inputs;
pub mod job;
pub mod labels;
pub mod ledger;
pub mod nodes;
pub mod packed;
pub mod parcels;
pub mod requests;
pub mod rights;
pub mod signs;
pub mod tenancy;
pub mod validation;
pub mod watches;

pub use executor::{KubeExecutor, Removal};
pub use testrig_helper::pod;

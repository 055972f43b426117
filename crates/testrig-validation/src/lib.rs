//! Recipes, snapshots and validator catalogs. Internal to testrig, with no stable interface.
//!
//! Nothing here does I/O. A [`Selection`] is what a recipe and the flags pick from a [`Catalog`].
//! A [`Validation`] turns it into a plan for the engine, and into the objects that its Jobs need.

mod access;
mod allocation;
mod catalog;
pub mod components;
pub mod contract;
mod data;
mod dependencies;
mod document;
mod forwarded;
mod health;
pub mod image;
mod needs;
mod node_labels;
mod phase;
mod placement;
mod plan;
mod readiness;
mod recipe;
mod selection;
mod snapshot;
mod threshold;

pub use allocation::GpuAllocation;
pub use catalog::{Catalog, Entry};
pub use data::Data;
pub use forwarded::Forwarded;
pub use health::{Assertion, Comparison, HealthCheck, Kind, Pattern};
pub use node_labels::{GKE_ACCELERATOR_LABEL, NodesByLabel};
pub use phase::Phase;
pub use placement::{NodeLabel, Placement, Toleration};
pub use plan::Validation;
pub use recipe::{Component, Constraint, ExpectedResource, Recipe};
pub use selection::{Request, Selection};
pub use snapshot::{Reading, Readings, Snapshot};
pub use testrig_core::expression::{Answer, Expression, Malformed, Scale};
pub use threshold::Threshold;

#[cfg(test)]
mod tests;

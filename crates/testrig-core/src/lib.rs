//! Manifests, plans and scheduling. Internal to testrig, with no stable interface.
//!
//! Nothing here does I/O or reads a clock. [`suite`] turns files into a [`plan::Plan`],
//! [`engine`] decides what happens next, [`machine`] says what must be saved before it does, and
//! [`record`] folds what happened into a run's state.

pub mod cluster_names;
pub mod criteria;
pub mod delivery;
pub mod duration;
pub mod engine;
pub mod expression;
pub mod format;
pub mod gang;
pub mod instance;
pub mod loan;
pub mod machine;
pub mod manifest;
pub mod names;
pub mod nodes;
pub mod object;
pub mod outcome;
pub mod plan;
pub mod problem;
pub mod process;
pub mod quantity;
pub mod record;
mod rerun;
pub mod schema;
pub mod selection;
pub mod selector;
pub mod service;
pub mod sparse;
pub mod state;
pub mod suite;
pub mod template;
mod testsys;
mod version;
pub mod yaml;

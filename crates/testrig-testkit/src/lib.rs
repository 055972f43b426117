//! The harness of testrig's end-to-end tests. `docs/development.md` shows how to use it.
//!
//! What a test calls panics with an explanation. What xtask shares returns a `Result`.

#![allow(clippy::expect_used, clippy::panic, reason = "a harness fails its test by panicking")]

mod backend;
mod cli;
mod cluster;
mod ctrf;
mod image;
mod image_store;
mod lock;
mod namespace;
mod node;
mod process;
mod rig;
pub mod settings;
mod wait;

pub use backend::Backend;
pub use cli::{Cli, Finished, Running};
pub use cluster::Cluster;
pub use ctrf::Ctrf;
pub use image::{DEFAULT_IMAGE, Image, digest};
pub use image_store::ImageStore;
pub use lock::{Access, ClusterLock};
pub use namespace::Namespace;
pub use node::{Node, Stopped, Worker};
pub use process::{CommandExt, Process};
pub use rig::Rig;
pub use rustix::process::Signal;
pub use settings::outside_data;
pub use wait::{assert_drains, wait_for, wait_until};

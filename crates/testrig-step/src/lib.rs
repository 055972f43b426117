//! One run of an agent, on any backend. Internal to testrig, with no stable interface.
//!
//! Beside the process, [`supervise`] writes what it prints to a [`workspace`], and [`collect`]
//! reads that back as [`frame`]s. Beside the driver, [`evidence`] masks and [`store`]s the frames.
//! An [`executor`] connects the two sides, and [`perform`] takes a step from templates to verdict.

mod borrow;
mod cases;
pub mod clock;
mod conclude;
pub mod credentials;
mod criteria;
mod environment;
pub mod evidence;
pub mod executor;
pub mod fingerprint;
pub mod freight;
pub mod gang;
mod inputs;
mod judge;
mod launching;
pub mod markers;
pub mod mask;
pub mod memory;
pub mod perform;
pub mod prepare;
mod resolve;
pub mod screening;
pub mod service;
pub mod step;
pub mod store;
pub mod survivor;

pub use testrig_helper::{collect, frame, processes, supervise, workspace};

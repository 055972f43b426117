//! The commands that a step may call, a file each.

pub mod config;
pub mod output;

//! End-to-end tests of the binary. They are one target, so that they link once and share threads.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "helpers are test code too"
)]

mod agents;
mod controller;
mod delivery;
mod engine;
mod examples;
mod faults;
mod formats;
mod harness;
mod history;
mod manual;
mod output;
mod results;
mod terminal;
mod validation;
mod verdicts;

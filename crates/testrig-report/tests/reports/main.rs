//! Tests of the readers, the writers and the HTML page.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "helpers fail tests by panicking")]

mod browser;
mod ctrf;
mod history;
mod history_page;
mod junit;
mod navigation;
mod page;
mod phone;
mod readers;
mod runs;
mod summaries;

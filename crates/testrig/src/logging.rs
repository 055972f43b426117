//! `TESTRIG_LOG`: a trace for finding faults, on stderr.

use testrig_report::inert::{Inert, Syntax};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::exit::Failure;

/// Only testrig's own lines, which are masked, and the methods and URLs of API requests. Other
/// libraries may log headers and bodies.
const TARGETS: [&str; 2] = ["testrig", "kube_client::client::builder"];

/// Logs at `default` unless the variable names another level.
pub fn start(default: LevelFilter) -> Result<(), Failure> {
    let given = std::env::var("TESTRIG_LOG").ok().filter(|level| !level.is_empty());
    let level = given.map_or(Ok(default), |level| level.parse()).map_err(|_| {
        Failure::bad_input("TESTRIG_LOG must be one of off, error, warn, info and debug")
    })?;
    if level != LevelFilter::OFF {
        let others = level.min(LevelFilter::INFO);
        let targets =
            Targets::new().with_targets(TARGETS.map(|it| (it, level))).with_default(others);
        let stderr = || Inert::new(std::io::stderr(), Syntax::Text);
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
        let _ = tracing_subscriber::registry().with(lines).with(targets).try_init();
    }
    Ok(())
}

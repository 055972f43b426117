//! A run against those before it. See `docs/history.md`.
//!
//! Each run is reduced to a [`Snapshot`], of 16 bytes for a test or a case. Their names are kept
//! once, in the [`Past`].

mod compare;
mod identity;
pub(crate) mod insights;
mod of_ctrf;
mod of_report;
mod past;
mod shares;
mod snapshot;
mod stats;

pub use compare::{Change, Comparison, Finding};
pub use identity::Id;
pub(crate) use identity::report_id;
pub(crate) use of_report::Ids;
pub use past::{Past, Standing};
pub(crate) use shares::file_times;
pub use snapshot::{About, Mark, Role, Snapshot, Subject};
pub use stats::Stats;

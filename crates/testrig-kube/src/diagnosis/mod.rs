//! Reads what the watches show of a step, and puts it into words. It makes no request.

mod ending;
mod startup;

pub(crate) use ending::{disruption, ending, own_ending, pod_not_found};
pub(crate) use startup::{BRIEF_PATIENCE, Stall, Startup, startup};

//! Manifests, plans and scheduling. Internal to testrig, with no stable interface.

pub mod outcome;

//! Report readers and writers. Internal to testrig, with no stable interface.

pub mod model;
pub mod read;
pub mod text;

//! Write test and resource agents for testrig.

pub mod contract;
pub mod outputs;

//! Write test and resource agents for testrig.

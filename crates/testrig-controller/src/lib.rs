//! The in-cluster controller. Internal to testrig, with no stable interface.

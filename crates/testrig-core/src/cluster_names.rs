//! Names in containers and clusters on which executors, plans and built-ins must agree.

/// Where testrig's own image has the binary.
pub const TESTRIG_BINARY: &str = "/usr/local/bin/testrig";
/// What a container writes there becomes its status's message.
pub const TERMINATION_LOG: &str = "/dev/termination-log";
/// The container that decides a validator's verdict.
pub const VALIDATOR_CONTAINER: &str = "validator";
/// Whatever carries this label, with the run's id, is removed with the run.
pub const RUN_LABEL: &str = "testrig.dev/run";

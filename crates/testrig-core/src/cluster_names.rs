//! Names in containers and clusters on which executors, plans and built-ins must agree.

/// Where testrig's own image has the binary.
pub const TESTRIG_BINARY: &str = "/usr/local/bin/testrig";
/// What a container writes there becomes its status's message.
pub const TERMINATION_LOG: &str = "/dev/termination-log";
/// The container that decides a validator's verdict.
pub const VALIDATOR_CONTAINER: &str = "validator";
/// On a pod whose step is testrig's own, so that all of it may be fitted to its namespace.
pub const BUILT_IN_ANNOTATION: &str = "testrig.dev/built-in";
/// Whatever carries this label, with the run's id, is removed with the run.
pub const RUN_LABEL: &str = "testrig.dev/run";

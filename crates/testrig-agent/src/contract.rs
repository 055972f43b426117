//! The names of the contract between testrig and an agent, the same on every backend.

/// The variable that says what to do: `test`, `create`, `destroy` or `diagnose`.
pub const ACTION: &str = "TESTRIG_ACTION";

/// The variable with the name of the Test or Resource.
pub const NAME: &str = "TESTRIG_NAME";

/// The variable with the id of the run.
pub const RUN_ID: &str = "TESTRIG_RUN_ID";

/// The variable with the number of this attempt, counted from 1.
pub const ATTEMPT: &str = "TESTRIG_ATTEMPT";

/// The variable with a DNS label, of at most 63 characters, unique to this object in this run.
/// It is the same for create and destroy.
pub const ID: &str = "TESTRIG_ID";

/// The variable with the path of the resolved `configuration`, as JSON.
pub const CONFIG: &str = "TESTRIG_CONFIG";

/// The variable with the path of the folder that holds `ROLE/KEY` files.
pub const SECRETS: &str = "TESTRIG_SECRETS";

/// The variable with the path of the outputs file, whose format [`crate::outputs`] describes.
pub const OUTPUTS: &str = "TESTRIG_OUTPUTS";

/// The variable with the path of the file for the reason of a failure or a skip.
pub const MESSAGE: &str = "TESTRIG_MESSAGE";

/// The variable with the path of the file whose last line is shown while the step runs.
pub const PROGRESS: &str = "TESTRIG_PROGRESS";

/// The variable with the path of the folder that is kept as the step's artifacts.
pub const RESULTS: &str = "TESTRIG_RESULTS";

/// The variable with the path of a file that names the cases that failed last time, one a line.
/// It is set only on a retry or rerun of an attempt that left a complete report.
pub const FAILED: &str = "TESTRIG_FAILED";

/// The variable with the path of a JSON list of the same cases, each with its `suite`, `class`,
/// `name` and `file`. It is set whenever [`FAILED`] is.
pub const FAILED_JSON: &str = "TESTRIG_FAILED_JSON";

/// The variable with the path of the folder that has a folder of artifacts for each name in
/// `artifactsFrom`. It is set only for a step that has some.
pub const INPUTS: &str = "TESTRIG_INPUTS";

/// The variable with the port on which a service is to listen.
pub const PORT: &str = "TESTRIG_PORT";

/// The variable with a shard's number, from 0.
pub const SHARD_INDEX: &str = "TESTRIG_SHARD_INDEX";

/// The variable with the number of a test's shards.
pub const SHARD_COUNT: &str = "TESTRIG_SHARD_COUNT";

/// The variable with the path of a file that lists a shard's share of `split`, a path a line.
pub const SHARD_FILES: &str = "TESTRIG_SHARD_FILES";

/// The variable with the name of the node that `nodes` has tied the test to.
pub const NODE: &str = "TESTRIG_NODE";

/// The variable with this copy's number in its gang, counted from 0.
pub const RANK: &str = "TESTRIG_RANK";

/// The variable with the number of copies in the gang.
pub const SIZE: &str = "TESTRIG_SIZE";

/// The variable with the path of a file that has the IP address of each rank of the gang, one a line.
pub const PEERS: &str = "TESTRIG_PEERS";

/// The variable with the time, in RFC 3339, from which a resource may be reaped. Tag things with it.
pub const EXPIRES: &str = "TESTRIG_EXPIRES";

/// The exit code of a test that skips itself. It counts only with a reason in [`MESSAGE`].
pub const SKIP_EXIT_CODE: i32 = 2;

/// The most bytes that a step's outputs file may hold.
pub const OUTPUTS_LIMIT: usize = 512 * 1024;

/// A CTRF file in the results folder that testrig reads whenever it is there, without a
/// `reports` field.
pub const CASES_FILE: &str = "testrig-cases.json";

/// The output that names further sensitive outputs, as a JSON list or as comma-separated text.
pub const SENSITIVE_KEYS: &str = "testrigSensitive";

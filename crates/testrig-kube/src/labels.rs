//! The labels on what testrig makes in a cluster.

/// The run's id, on all that it makes.
pub const RUN: &str = testrig_core::cluster_names::RUN_LABEL;
/// The Test or Resource.
pub const NAME: &str = "testrig.dev/name";
/// Whether a step is a test, a create, a diagnose or a destroy.
pub const ACTION: &str = "testrig.dev/action";
/// The name of the Job, on the Job, its pod and its Secret.
pub const STEP: &str = "testrig.dev/step";
/// On a step that stays until its run is deleted.
pub const KEEP: &str = "testrig.dev/keep";
/// On a step that is a service's server, which only its destroy removes.
pub const SERVICE: &str = "testrig.dev/service";
/// On the Secrets of [`crate::ledger`].
pub const LEDGER: &str = "testrig.dev/ledger";
/// On the Secrets of [`crate::parcels`]. Its value is the parcel's kind.
pub const PARCEL: &str = "testrig.dev/parcel";
/// On a validation's stored report, which outlives the run. Its value is the phase.
pub const REPORT: &str = "testrig.dev/report";
/// Kubernetes's own label for the tool that made an object.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The value of [`MANAGED_BY`], and the field manager.
pub const TESTRIG: &str = "testrig";

/// About as many Jobs as one selector may name, since it goes into a URL.
pub(crate) const MOST_NAMES: usize = 64;

/// Selects the objects of the steps with these Jobs.
pub(crate) fn among(jobs: &[String]) -> String {
    format!("{STEP} in ({})", jobs.join(","))
}

/// Selects the objects of all other steps.
pub(crate) fn not_among(jobs: &[String]) -> String {
    format!("{STEP} notin ({})", jobs.join(","))
}

/// Selects the Jobs, pods and Secrets of one run's steps.
pub fn steps_of(run: &str) -> String {
    format!("{RUN}={run},{STEP}")
}

//! The labels on what testrig makes in a cluster.

use testrig_core::names::{is_label_key, is_label_value};

/// The run's id, on all that it makes.
pub const RUN: &str = testrig_core::cluster_names::RUN_LABEL;
/// The Test or Resource.
pub const NAME: &str = "testrig.dev/name";
/// Whether a step is a test, a create, a diagnose or a destroy.
pub const ACTION: &str = "testrig.dev/action";
/// The name of the Job, on the Job, its pod and its Secret.
pub const STEP: &str = "testrig.dev/step";
/// On each rank of a gang: the name of rank 0's Job.
pub const GANG: &str = "testrig.dev/gang";
/// On a step that stays until its run is deleted.
pub const KEEP: &str = "testrig.dev/keep";
/// On a Job that was made before its step's turn: `warm`, or `pull` if only for the image.
pub const AHEAD: &str = "testrig.dev/ahead";
/// On a step that is a service's server, which only its destroy removes.
pub const SERVICE: &str = "testrig.dev/service";
/// On the Secrets of [`crate::ledger`].
pub const LEDGER: &str = "testrig.dev/ledger";
/// An annotation on a Resource or a debt: the time, in RFC 3339, to which its expiry is moved.
pub const EXPIRES: &str = "testrig.dev/expires";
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

/// Reads `KEY=VALUE` as a label that is not one of testrig's own.
pub fn parse_foreign(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    if !is_label_key(key) || !is_label_value(value) {
        Err("a label's name and value have up to 63 letters, digits, `-`, `_` and `.`, with a \
             letter or digit at each end; the name may follow a domain and `/`")
    } else if key == MANAGED_BY || key.starts_with("testrig.dev/") {
        Err("testrig sets this label itself")
    } else {
        Ok((key.into(), value.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_foreign_label_is_one_that_kubernetes_takes_and_testrig_does_not_set() {
        for good in ["kueue.x-k8s.io/queue-name=gpu_1", "team="] {
            assert!(parse_foreign(good).is_ok(), "{good}");
        }
        for bad in ["team", "=a", "a=b c", "a=b=c", "A/b=c", "a/b/c=d", "a=-b", "testrig.dev/run=a"]
        {
            assert!(parse_foreign(bad).is_err(), "{bad}");
        }
    }
}

//! How testrig itself, the user's files and earlier steps' artifacts reach a step.

mod artifacts;
mod files;
mod programs;
mod templates;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig};

/// Bytes that do not compress.
fn noise(mib: usize) -> Vec<u8> {
    let mut bytes = vec![0; mib << 20];
    fastrand::Rng::with_seed(mib as u64).fill(&mut bytes);
    bytes
}

/// The stored parcels of a kind, as the names of their Secrets without the part's number.
fn parcels(rig: &Rig, kind: &str) -> BTreeSet<String> {
    let selector = format!("--selector=testrig.dev/parcel={kind}");
    // A table is all that kubectl can list without the Secrets' content.
    let table = rig.namespace().kubectl(&["get", "secrets", &selector, "--no-headers"]);
    let names = table.lines().filter_map(|row| row.split_whitespace().next()?.rsplit_once('-'));
    names.map(|(parcel, _)| parcel.to_owned()).collect()
}

/// On a cluster, refuses every pod that is not `restricted`.
fn enforce_restricted(rig: &Rig) {
    if rig.backend() != Backend::Local {
        crate::faults::enforce_restricted(rig);
    }
}

/// A `podTemplate` that passes `restricted`.
fn as_user(user: u32) -> Value {
    json!({"spec": {"containers": [{"securityContext": {
        "runAsNonRoot": true,
        "runAsUser": user,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }}]}})
}

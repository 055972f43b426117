//! The variables that go from the user's shell to certain checks, and to no other.

use std::collections::BTreeMap;

use crate::contract::env;

pub(crate) const TOKEN: &str = "HF_TOKEN";
pub(crate) const NO_CLEANUP: &str = "AICR_INFERENCE_PERF_NO_CLEANUP";

const READERS: [(&str, &[&str]); 8] = [
    (TOKEN, &["inference-perf"]),
    (NO_CLEANUP, &["inference-perf"]),
    ("AICR_REQUIRE_SCOPED_INFERENCE_GATEWAY", &["inference-gateway"]),
    (
        "AICR_NCCL_RUNTIME_IMAGE",
        &["nccl-all-reduce-bw", "nccl-all-reduce-bw-net", "nccl-all-reduce-bw-nvls"],
    ),
    ("AICR_NCCL_FABRIC", &["nccl-all-reduce-bw-net"]),
    (env::PLAIN_IMAGE, &["driver-runtime-management"]),
    (env::SANDBOX_CLASS, &["workload-sandboxing"]),
    (env::SANDBOX_IMAGE, &["workload-sandboxing"]),
];

/// Their values. One is a secret, so this is not `Debug`.
#[derive(Default)]
pub struct Forwarded(BTreeMap<&'static str, String>);

impl Forwarded {
    /// `variable` looks into the user's environment.
    pub fn read(variable: impl Fn(&'static str) -> Option<String>) -> Self {
        let value = |name| match variable(name).filter(|value| !value.is_empty())? {
            // The spellings that Go's `strconv.ParseBool` takes for true.
            value if name == NO_CLEANUP => {
                ["1", "t", "T", "true", "True", "TRUE"].contains(&&*value).then(|| "1".to_owned())
            }
            value => Some(value),
        };
        Self(READERS.iter().filter_map(|&(name, _)| Some((name, value(name)?))).collect())
    }

    pub(crate) fn covers(name: &str) -> bool {
        READERS.iter().any(|(known, _)| *known == name)
    }

    pub(crate) fn value(&self, name: &str, check: &str) -> Option<&str> {
        let is_read = READERS.iter().any(|(it, checks)| *it == name && checks.contains(&check));
        self.0.get(name).filter(|_| is_read).map(String::as_str)
    }

    /// Those for `check` that may stand in its Job.
    pub(crate) fn plain(&self, check: &str) -> Vec<(&'static str, String)> {
        let names = self.0.keys().copied().filter(|name| *name != TOKEN);
        names.filter_map(|name| Some((name, self.value(name, check)?.to_owned()))).collect()
    }
}

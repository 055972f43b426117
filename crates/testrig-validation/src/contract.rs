//! The names that a validator, and whoever reads its results, can rely on. Most are AICR's.

use std::time::Duration;

use sha2::{Digest, Sha256};
pub use testrig_core::cluster_names::{
    RUN_LABEL, TERMINATION_LOG, TESTRIG_BINARY, VALIDATOR_CONTAINER as CONTAINER,
};

use crate::Phase;

/// Where a validation runs unless it is told otherwise.
pub const DEFAULT_NAMESPACE: &str = "aicr-validation";

/// An image with the libraries that `nvidia-smi` needs. NVIDIA's runtime adds the program.
pub const DEFAULT_GPU_IMAGE: &str = "nvcr.io/nvidia/cuda:12.8.1-base-ubuntu24.04";

/// The resource and the label by which NVIDIA's components mark a GPU node.
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
/// On nodes that have an NVIDIA GPU.
pub const GPU_LABEL: &str = "nvidia.com/gpu.present";

/// On the namespaces in which AICR's images try a GPU.
pub const GPU_TEST_LABEL: &str = "aicr.run/gpu-test-run";
/// With which a built-in validator says that it has no verdict. AICR's images use those above too.
pub const INCONCLUSIVE_EXIT_CODE: u8 = 3;

/// On the objects that a run makes for its validators.
pub const APP_LABEL: (&str, &str) = ("app.kubernetes.io/name", "aicr-validator");
/// Of the report in its ConfigMap.
pub const REPORT_KEY: &str = "report.json";
/// What one ConfigMap is given. It holds 1 MiB, its keys included.
pub const CONFIG_MAP_BYTES: usize = (1 << 20) - 1024;

/// Variables in a validator's container, besides the paths of the [`DataFile`]s.
pub mod env {
    /// The variable with the validator's name.
    pub const NAME: &str = "AICR_VALIDATOR_NAME";
    /// The one with its phase.
    pub const PHASE: &str = "AICR_VALIDATOR_PHASE";
    /// The one with the run's id.
    pub const RUN_ID: &str = "AICR_RUN_ID";
    /// The one with the validation's namespace.
    pub const NAMESPACE: &str = "AICR_NAMESPACE";
    /// The one with the validator's time limit.
    pub const TIMEOUT: &str = "AICR_CHECK_TIMEOUT";
    /// The one with the nodes that its workloads are for.
    pub const NODE_SELECTOR: &str = "AICR_NODE_SELECTOR";
    /// The one with the taints that they tolerate.
    pub const TOLERATIONS: &str = "AICR_TOLERATIONS";
    /// The one that overrides the tag of validators' images.
    pub const IMAGE_TAG: &str = "AICR_VALIDATOR_IMAGE_TAG";
    /// The one that overrides their registry.
    pub const IMAGE_REGISTRY: &str = "AICR_VALIDATOR_IMAGE_REGISTRY";
    /// The one with the names of the pull Secrets, for pods in other namespaces.
    pub const PULL_SECRETS: &str = "AICR_IMAGE_PULL_SECRETS";
    /// For built-in validators: an image in which `nvidia-smi` can run.
    pub const GPU_IMAGE: &str = "TESTRIG_GPU_IMAGE";
    /// For them: one with a shell.
    pub const DEFAULT_IMAGE: &str = "TESTRIG_DEFAULT_IMAGE";
    /// For them: the recipe's [`crate::GpuAllocation`], if that is known.
    pub const GPU_ALLOCATION: &str = "TESTRIG_GPU_ALLOCATION_POLICY";
    /// The image with nothing of NVIDIA's, for `driver-runtime-management`.
    pub const PLAIN_IMAGE: &str = "AICR_DRIVER_RUNTIME_IMAGE";
    /// The RuntimeClass that `workload-sandboxing` tries.
    pub const SANDBOX_CLASS: &str = "AICR_SANDBOX_RUNTIME_CLASS";
    /// The image that it runs there.
    pub const SANDBOX_IMAGE: &str = "AICR_SANDBOX_PROBE_IMAGE";
}

/// A file that every validator finds mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataFile {
    pub name: &'static str,
    /// The variable that holds its path.
    pub variable: &'static str,
}

impl DataFile {
    /// The cluster's snapshot.
    pub const SNAPSHOT: Self = Self { name: "snapshot", variable: "AICR_SNAPSHOT_PATH" };
    /// The recipe.
    pub const RECIPE: Self = Self { name: "recipe", variable: "AICR_RECIPE_PATH" };
    /// The recipe's part on validation.
    pub const VALIDATION: Self = Self { name: "validation", variable: "AICR_VALIDATION_PATH" };

    /// Where a validator has it mounted.
    pub fn folder(self) -> String {
        format!("/data/{}", self.name)
    }

    /// Also its key in its ConfigMap.
    pub fn file_name(self) -> String {
        format!("{}.yaml", self.name)
    }

    /// What its variable is set to.
    pub fn path(self) -> String {
        format!("{}/{}", self.folder(), self.file_name())
    }

    /// The name of the run's ConfigMap that has it.
    pub fn config_map(self, run_id: &str) -> String {
        format!("aicr-{}-{run_id}", self.name)
    }
}

/// The run's ServiceAccount, roles and bindings.
pub fn access_name(run_id: &str) -> String {
    format!("aicr-validator-{run_id}")
}

/// The name of the ConfigMap with one phase's report.
pub fn report_config_map(run_id: &str, phase: Phase) -> String {
    format!("aicr-ctrf-{run_id}-{phase}")
}

/// The namespace in which AICR's image runs the benchmark `check`, if it makes one.
pub(crate) fn benchmark_namespace(check: &str, run_id: &str) -> Option<String> {
    let stem = match check {
        "inference-perf" => "inference-perf",
        "nccl-all-reduce-bw" => "nccl-perf-default",
        "nccl-all-reduce-bw-net" => "nccl-perf-net",
        "nccl-all-reduce-bw-nvls" => "nccl-perf-nvls",
        _ => return None,
    };
    let hash: String =
        Sha256::digest(run_id).iter().take(4).map(|it| format!("{it:02x}")).collect();
    Some(format!("aicr-{stem}-{hash}"))
}

/// The security context of the containers that testrig itself brings, which passes the
/// `restricted` Pod Security level.
pub fn restricted() -> serde_json::Value {
    serde_json::json!({
        "runAsNonRoot": true,
        "runAsUser": 65532,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// A duration as Go prints it, which is how `AICR_CHECK_TIMEOUT` is spelled.
pub(crate) fn go_duration(duration: Duration) -> String {
    let millis = duration.as_millis();
    let (hours, minutes) = (millis / 3_600_000, millis / 60_000 % 60);
    let seconds = (millis % 60_000) as f64 / 1000.0;
    match (hours, minutes) {
        _ if (1..1000).contains(&millis) => format!("{millis}ms"),
        (0, 0) => format!("{seconds}s"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_spelled_as_go_spells_them() {
        let spelled = [500, 1500, 45_000, 120_000, 3_600_000, 93_784_000]
            .map(|millis| go_duration(Duration::from_millis(millis)));
        assert_eq!(spelled, ["500ms", "1.5s", "45s", "2m0s", "1h0m0s", "26h3m4s"]);
    }
}

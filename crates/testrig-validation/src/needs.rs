//! What the built-in validators need: of a recipe, to apply at all, and of the API, to look.

use crate::components::{SLURM, TCPXO};
use crate::{HealthCheck, Kind, Recipe};

/// An object that a recipe has a validator read or, without a name, a kind to list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Read {
    pub kind: Kind,
    pub name: Option<String>,
    /// Given for the kinds that may hold credentials, so that the right ends there.
    pub namespace: Option<String>,
}

impl Read {
    pub fn is_secret(&self) -> bool {
        self.kind == Kind::new("v1", "Secret")
    }
}

/// Why `builtin` does not apply, where the recipe alone tells. That spares it a Job.
pub(crate) fn inapplicable(builtin: &str, recipe: &Recipe) -> Option<String> {
    let takes_a_gpu = ["secure-accelerator-access", "driver-runtime-management"].contains(&builtin);
    let must_be_listed = takes_a_gpu
        || ["platform-health", "accelerator-metrics", "workload-sandboxing"].contains(&builtin);
    if must_be_listed && !recipe.names_checks() {
        Some("It runs only if a recipe lists it".into())
    } else if takes_a_gpu && recipe.component(SLURM).is_some() {
        Some(format!("The recipe has {SLURM}, which holds the GPUs"))
    } else if builtin.starts_with("gke-gpu-nic-") && recipe.component(TCPXO).is_none() {
        Some(format!("It runs only if a recipe has {TCPXO}"))
    } else {
        None
    }
}

/// Whether it gives a pod a GPU by the recipe's allocation policy.
pub(crate) fn follows_allocation(builtin: &str) -> bool {
    ["secure-accelerator-access", "driver-runtime-management"].contains(&builtin)
}

/// An API group, and resources in it.
pub(crate) type Resources = (&'static str, &'static [&'static str]);

/// What it reads in the whole cluster, beyond what every validator may.
pub(crate) fn readable(builtin: &str) -> Option<Resources> {
    match builtin {
        "gpu-operator-health" => Some(("nvidia.com", &["clusterpolicies"])),
        "gke-gpu-nic-networks" => Some(("networking.gke.io", &["networks", "gkenetworkparamsets"])),
        _ => None,
    }
}

/// What it makes in the validation's namespace, beside pods and Services.
pub(crate) fn creatable(builtin: &str) -> Option<Resources> {
    match builtin {
        "gang-scheduling" => Some(("scheduling.run.ai", &["podgroups"])),
        _ if builtin == "dra-support" || follows_allocation(builtin) => {
            Some(("resource.k8s.io", &["resourceclaims"]))
        }
        _ => None,
    }
}

/// What `recipe` has it read.
pub(crate) fn reads(builtin: &str, recipe: &Recipe) -> Vec<Read> {
    let mut reads = Vec::new();
    if ["expected-resources", "platform-health"].contains(&builtin) {
        for component in recipe.components() {
            let expected = component.expected_resources.iter();
            let guarded = expected.filter(|it| ["ConfigMap", "Secret"].contains(&it.kind.as_str()));
            reads.extend(guarded.map(|it| Read {
                kind: Kind::new("v1", &it.kind),
                name: Some(it.name.clone()),
                namespace: Some(component.place_of(it).into()),
            }));
        }
    }
    if builtin == "expected-resources" {
        let checks = recipe.components().filter_map(|it| it.health_check()?.ok());
        let assertions = checks.flat_map(|check: HealthCheck| check.assertions);
        reads.extend(assertions.map(|it| Read { kind: it.kind, name: it.name, namespace: None }));
    }
    reads.sort();
    reads.dedup();
    reads
}

//! The agents that `uses` names. Each is written on `testrig-agent`, as anyone else's would be.

mod aws_ec2;
mod aws_ecs;
mod aws_eks;
mod aws_karpenter;
mod bottlerocket_migration;
mod ecs_task;
mod ecs_workload;
mod helm;
mod k8s_workload;
mod kind;
mod metal_cluster;
mod objects;
mod opentofu;
mod qemu;
mod shared;
mod sonobuoy;
mod vsphere_cluster;
mod vsphere_vm;

use std::process::ExitCode;

use serde_json::Value;
use testrig_agent::{Agent, Destroy, Diagnose, Runner};

pub use self::objects::{flaws, objection_to_pods, sensitive_outputs};
use self::shared::config::{Checked, Fields, check};
pub use self::shared::shield::{GUARD, guard};

/// One built-in agent.
pub struct Builtin {
    pub name: &'static str,
    /// It is for a Test, not a Resource.
    pub is_test: bool,
    /// It leaves a process behind, so it cannot run in a pod.
    pub local_only: bool,
    pub sensitive_outputs: &'static [&'static str],
    /// Checks a configuration whose strings may still hold templates. `is_template` says whether
    /// a string holds one.
    pub check: Check,
    /// Runs the step that the environment describes.
    pub run: fn() -> ExitCode,
}

type Check = fn(&Value, is_template: &dyn Fn(&str) -> bool) -> Vec<ConfigProblem>;

/// Something wrong in a built-in agent's configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigProblem {
    /// The dotted path under `configuration`; empty for the whole of it.
    pub field: String,
    pub message: String,
}

static ALL: &[Builtin] = &[
    resource::<aws_ec2::AwsEc2, _>("aws-ec2", &[]),
    resource::<aws_ecs::AwsEcs, _>("aws-ecs", &[]),
    resource::<aws_eks::AwsEks, _>("aws-eks", &["encodedKubeconfig"]),
    resource::<aws_karpenter::AwsKarpenter, _>("aws-karpenter", &[]),
    test::<bottlerocket_migration::Migration, _>("bottlerocket-migration"),
    test::<ecs_task::EcsTask, _>("ecs-task"),
    test::<ecs_workload::EcsWorkload, _>("ecs-workload"),
    resource::<helm::Helm, _>("helm", &[]),
    test::<k8s_workload::K8sWorkload, _>("k8s-workload"),
    resource::<kind::Kind, _>("kind", &["encodedKubeconfig"]),
    resource::<metal_cluster::MetalCluster, _>("metal-cluster", &["encodedKubeconfig"]),
    resource::<opentofu::OpenTofu, _>("opentofu", &[testrig_agent::MEMO_KEY]),
    Builtin { local_only: true, ..resource::<qemu::Qemu, _>("qemu", &[]) },
    test::<sonobuoy::Sonobuoy, _>("sonobuoy"),
    resource::<vsphere_cluster::VsphereCluster, _>("vsphere-cluster", &["encodedKubeconfig"]),
    resource::<vsphere_vm::VsphereVm, _>("vsphere-vm", &[]),
];

/// Every built-in agent.
pub fn all() -> &'static [Builtin] {
    ALL
}

/// The built-in agent that `uses` means by `name`.
pub fn find(name: &str) -> Option<&'static Builtin> {
    all().iter().find(|builtin| builtin.name == name)
}

const fn resource<A, C>(name: &'static str, sensitive_outputs: &'static [&'static str]) -> Builtin
where
    A: Destroy<Config = Checked<C>> + Diagnose + Default + 'static,
    C: Fields,
{
    let run = || Agent::diagnosing_resource(A::default()).run();
    Builtin { name, is_test: false, local_only: false, sensitive_outputs, check: check::<C>, run }
}

const fn test<A, C>(name: &'static str) -> Builtin
where
    A: Runner<Config = Checked<C>> + Default + 'static,
    C: Fields,
{
    let run = || Agent::test(A::default()).run();
    Builtin {
        name,
        is_test: true,
        local_only: false,
        sensitive_outputs: &[],
        check: check::<C>,
        run,
    }
}

#[cfg(test)]
mod tests;

//! `secure-accelerator-access`: a pod gets a GPU without being handed the host's devices.

use anyhow::Result;
use k8s_openapi::api::core::v1::PodSpec;
use testrig_core::outcome::Verdict;

use super::gpu_pod::Trial;
use super::{Context, gpu_pod, verdict_from};

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let Trial { pod, gpus_seen, account } =
        gpu_pod::try_one(context, context.gpu_allocation).await?;
    let faults = shortcuts(&pod.spec.unwrap_or_default());
    Ok(if !faults.is_empty() {
        verdict_from(&faults, "A mutating webhook added that to the pod that asked for a GPU")
    } else if gpus_seen > 1 {
        Verdict::failed(format!("{account}, and sees {gpus_seen}. See the container toolkit"))
    } else {
        Verdict { message: account, ..Verdict::passed() }
    })
}

/// The ways in which a pod reaches devices past the allocator.
fn shortcuts(spec: &PodSpec) -> Vec<String> {
    let paths = spec.volumes.iter().flatten().filter_map(|it| Some(&it.host_path.as_ref()?.path));
    let has_devices =
        |path: &&String| path.split('/').find(|it| !it.is_empty()).is_none_or(|it| it == "dev");
    let mounts = paths.filter(has_devices).map(|path| format!("The pod mounts the host's {path}"));
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let privileged = containers
        .filter(|it| it.security_context.as_ref().is_some_and(|it| it.privileged == Some(true)))
        .map(|it| format!("Its container {} is privileged", it.name));
    mounts.chain(privileged).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hosts_devices_are_found_by_any_way_in() {
        let volumes = ["/dev/nvidia0", "/", "/devices", "/home/kubernetes/bin/nvidia"]
            .map(|path| json!({"name": "v", "hostPath": {"path": path}}));
        let helper = json!({"name": "helper", "securityContext": {"privileged": true}});
        let spec =
            json!({"volumes": volumes, "containers": [{"name": "a"}], "initContainers": [helper]});
        let expected = [
            "The pod mounts the host's /dev/nvidia0",
            "The pod mounts the host's /",
            "Its container helper is privileged",
        ];
        assert_eq!(shortcuts(&serde_json::from_value(spec).unwrap()), expected);
    }
}

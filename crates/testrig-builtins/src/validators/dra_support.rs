//! `dra-support`: Dynamic Resource Allocation is served, and a driver publishes devices.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use testrig_core::outcome::Verdict;

use super::Context;
use crate::cluster::{self, request};

const GROUP: &str = "resource.k8s.io";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let wanted =
        context.recipe.components().find(|component| component.name.contains("dra-driver"));
    let without_driver = |state: &str| match wanted {
        Some(driver) => Verdict::failed(format!("The recipe has {}, but {state}", driver.name)),
        None => Verdict::skipped(format!("The recipe has no DRA driver, and {state}")),
    };

    // The version has changed with nearly every Kubernetes release since 1.31.
    let groups = request("discover the API groups", context.client.list_api_groups()).await?.groups;
    let group = groups.into_iter().find(|group| group.name == GROUP);
    let Some(version) = group.and_then(|group| group.preferred_version) else {
        return Ok(without_driver(&format!("the cluster does not serve {GROUP}")));
    };
    println!("{} is served", version.group_version);
    let api = |kind, plural| {
        let kind = GroupVersionKind::gvk(GROUP, &version.version, kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        Api::<DynamicObject>::all_with(context.client.clone(), &resource)
    };

    let classes =
        cluster::list(&api("DeviceClass", "deviceclasses"), ListParams::default()).await?;
    for class in &classes {
        println!("DeviceClass {}", class.name_any());
    }
    let mut devices = BTreeMap::<String, usize>::new();
    cluster::for_each(&api("ResourceSlice", "resourceslices"), ListParams::default(), |slice| {
        let spec = &slice.data["spec"];
        let driver = spec["driver"].as_str().unwrap_or_default().to_owned();
        *devices.entry(driver).or_default() += spec["devices"].as_array().map_or(0, Vec::len);
    })
    .await?;
    for (driver, count) in &devices {
        println!("Driver {driver} publishes {count} devices");
    }

    Ok(match (classes.is_empty(), devices.values().sum()) {
        (true, _) if devices.is_empty() => without_driver("no driver is installed"),
        (_, 0) => Verdict::failed("No DRA driver publishes a device. See its kubelet plugin's log"),
        (true, _) => Verdict::failed("There is no DeviceClass, so no pod can claim a device"),
        (false, 1usize..) => Verdict::passed(),
    })
}

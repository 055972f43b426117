//! The devices that DRA drivers publish, in whichever version the cluster serves them.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::Value;

use super::Context;
use crate::discovery;

pub(super) const API_VERSION: &str = "resource.k8s.io/v1";
/// Also the name of its DeviceClass.
pub(super) const GPU_DRIVER: &str = "gpu.nvidia.com";

pub(super) struct Device {
    pub driver: String,
    /// Nothing if it is on every node.
    node: Option<String>,
    attributes: Value,
    /// Why no pod could be given it, whatever its node's state.
    pub hindrance: Option<&'static str>,
}

impl Device {
    pub fn is_on(&self, node: &Node) -> bool {
        self.node.as_ref().is_none_or(|name| *name == node.name_any())
    }

    /// The driver also publishes parts of GPUs.
    pub fn is_free_whole_gpu(&self) -> bool {
        self.driver == GPU_DRIVER
            && self.hindrance.is_none()
            && self.attribute("type").is_none_or(|kind| kind == "gpu")
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        let qualified = || self.attributes.get(format!("{}/{name}", self.driver));
        let attribute = self.attributes.get(name).or_else(qualified)?;
        attribute["string"].as_str().or(attribute["version"].as_str())
    }
}

/// The `spec` of each ResourceSlice.
pub(super) async fn slices(context: &Context) -> Result<Vec<Value>> {
    let slices = discovery::list(&context.client, API_VERSION, "ResourceSlice").await?;
    Ok(slices.into_iter().map(|mut slice| slice.data["spec"].take()).collect())
}

pub(super) fn devices(slices: &[Value]) -> Vec<Device> {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for slice in slices {
        let driver = slice["driver"].as_str().unwrap_or_default();
        pools.entry((driver, slice["pool"]["name"].as_str())).or_default().push(slice);
    }
    let mut devices = Vec::new();
    for ((driver, _), slices) in pools {
        let generation = |slice: &Value| slice["pool"]["generation"].as_i64();
        let newest = slices.iter().map(|slice| generation(slice)).max().flatten();
        let current = slices.iter().filter(|slice| generation(slice) == newest).count();
        for slice in slices {
            for device in slice["devices"].as_array().into_iter().flatten() {
                // Before v1beta2, all but the name is under `basic`.
                let device = device.get("basic").unwrap_or(device);
                let node = [slice, device].iter().find_map(|it| it["nodeName"].as_str());
                let is_everywhere = [slice, device].iter().any(|it| it["allNodes"] == true);
                let mut taints = device["taints"].as_array().into_iter().flatten();
                let hindrances = [
                    (generation(slice) != newest, "in an outdated slice"),
                    (slice["pool"]["resourceSliceCount"] != current, "in an incomplete pool"),
                    (taints.any(|taint| taint["effect"] != "None"), "tainted"),
                    (node.is_none() && !is_everywhere, "placed by a node selector"),
                ];
                devices.push(Device {
                    driver: driver.into(),
                    node: node.map(String::from),
                    attributes: device["attributes"].clone(),
                    hindrance: hindrances.into_iter().find_map(|(holds, why)| holds.then_some(why)),
                });
            }
        }
    }
    devices
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_untainted_devices_of_a_whole_and_current_pool_are_free() {
        let slice = |pool: &str, generation: u32, count: u32, device: Value| {
            let pool = json!({"name": pool, "generation": generation, "resourceSliceCount": count});
            json!({"driver": GPU_DRIVER, "nodeName": "n", "pool": pool, "devices": [device]})
        };
        let tainted = |effect| json!({"taints": [{"key": "a", "effect": effect}]});
        let slices = [
            slice("a", 1, 1, json!({})),
            slice("a", 2, 2, json!({})),
            slice("b", 1, 1, tainted("NoSchedule")),
            slice("c", 1, 1, json!({"basic": tainted("NoExecute")})),
            slice("d", 1, 2, tainted("None")),
            slice("d", 1, 2, json!({"attributes": {"type": {"string": "mig"}}})),
        ];
        let devices = devices(&slices);
        let hindrances = Vec::from_iter(devices.iter().map(|it| it.hindrance.unwrap_or("")));
        assert_eq!(
            hindrances,
            ["in an outdated slice", "in an incomplete pool", "tainted", "tainted", "", ""]
        );
        assert!(devices[4].is_free_whole_gpu() && !devices[5].is_free_whole_gpu());
    }
}

//! Each object's [`Memory`], in a Secret that the object owns.

use std::collections::HashMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::packed::{pack, unpack};
use testrig_kube::requests::{failed_to, or_already, patiently};
use testrig_step::memory::Memory;

use crate::custom::Custom;

pub const NAME_PREFIX: &str = "testrig-memory-";
/// Its value is the object's uid.
const LABEL: &str = "testrig.dev/memory";
const KEY: &str = "memory.v1.json.gz";

#[derive(Clone)]
pub struct Vault {
    secrets: Api<Secret>,
    name: String,
    metadata: serde_json::Value,
}

impl Vault {
    pub fn of(connection: &Connection, owner: &Custom) -> Self {
        let uid = owner.uid();
        let name = format!("{NAME_PREFIX}{uid}");
        let metadata = json!({
            "name": name,
            "labels": {labels::MANAGED_BY: labels::TESTRIG, labels::RUN: owner.run_of_steps(), LABEL: uid},
            "ownerReferences": [owner.as_owner()],
        });
        Self { secrets: connection.api(), name, metadata }
    }

    pub async fn save(&self, memory: &Memory) -> anyhow::Result<()> {
        let data = json!({KEY: ByteString(pack(memory)?)});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": self.metadata, "data": data});
        let (params, patch) = (PatchParams::apply(labels::TESTRIG).force(), Patch::Apply(secret));
        let saved = patiently(|| self.secrets.patch(&self.name, &params, &patch)).await;
        saved.map(drop).map_err(failed_to(format!("write the Secret {}", self.name)))
    }

    pub async fn forget(&self) -> kube::Result<()> {
        let params = DeleteParams::default();
        or_already(patiently(|| self.secrets.delete(&self.name, &params)).await, 404)
    }

    /// Every memory in the namespace, by its object's uid.
    pub async fn load_all(connection: &Connection) -> kube::Result<HashMap<String, Memory>> {
        let (secrets, ours) = (connection.api::<Secret>(), ListParams::default().labels(LABEL));
        let read = |secret: &Secret| {
            let packed = &secret.data.as_ref()?.get(KEY)?.0;
            let memory = unpack(packed)
                .inspect_err(|_| tracing::error!("the Secret {} is damaged", secret.name_any()));
            Some((secret.labels().get(LABEL)?.clone(), memory.ok()?))
        };
        Ok(patiently(|| secrets.list(&ours)).await?.iter().filter_map(read).collect())
    }
}

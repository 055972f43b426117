//! Each object's [`Memory`], in a Secret that the object owns. A stored format.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use futures::future::BoxFuture;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::{Api, ResourceExt};
use serde_json::json;
use testrig_core::delivery::Parcel;
use testrig_core::format::Format;
use testrig_driver::Lease;
use testrig_kube::connection::Connection;
use testrig_kube::packed::{pack, unpack};
use testrig_kube::requests::{code, failed_to, or_already, patiently};
use testrig_kube::{inputs, labels};
use testrig_step::evidence::Kept;
use testrig_step::freight::Freight;
use testrig_step::memory::Memory;
use tokio::sync::Mutex;

use crate::custom::{self, Custom, Kind};
use crate::insist;

pub const NAME_PREFIX: &str = "testrig-memory-";
/// Its value is the object's uid.
const LABEL: &str = "testrig.dev/memory";
/// The version is in the key.
const FORMAT: Format = Format { name: "memory", newest: 1 };
const KEY: &str = "memory.v1.json.gz";

/// The version of the Secret on which the next write is conditional, if there is a Secret.
pub type Version = Arc<Mutex<Option<String>>>;

/// What an earlier leader has left for one object, or why this one must leave the object alone.
pub type Recalled = Result<(Memory, Version), String>;

pub struct MemorySecret {
    secrets: Api<Secret>,
    name: String,
    metadata: ObjectMeta,
    version: Version,
    lease: Arc<dyn Lease>,
    may_have_inputs: bool,
}

/// What the controller remembers of the Resource `name` of a run.
pub async fn recall(
    connection: &Connection,
    run: &str,
    name: &str,
) -> anyhow::Result<Option<Memory>> {
    let (resources, name) = (Kind::Resource.api(connection), custom::name_in_cluster(run, name));
    let object = patiently(|| resources.get_metadata_opt(&name)).await;
    let uid =
        object.map_err(failed_to(format!("read the Resource {name}")))?.and_then(|it| it.uid());
    let Some(name) = uid.map(|uid| format!("{NAME_PREFIX}{uid}")) else { return Ok(None) };
    let secrets = connection.api::<Secret>();
    let secret = patiently(|| secrets.get_opt(&name)).await;
    let secret = secret.map_err(failed_to(format!("read the Secret {name}")))?;
    let packed = secret.and_then(|secret| secret.data?.remove(KEY));
    packed
        .map(|it| unpack(&it.0).with_context(|| format!("the Secret {name} is damaged")))
        .transpose()
}

impl MemorySecret {
    pub fn of(
        connection: &Connection,
        owner: &Custom,
        version: Version,
        lease: Arc<dyn Lease>,
    ) -> Self {
        let name = format!("{NAME_PREFIX}{}", owner.uid());
        let run = owner.run_of_steps();
        let labels =
            [(labels::MANAGED_BY, labels::TESTRIG), (labels::RUN, &run), (LABEL, owner.uid())];
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            owner_references: Some(vec![owner.as_owner()]),
            ..Default::default()
        };
        let may_have_inputs =
            owner.object.resource().is_some_and(|it| !it.artifacts_from.is_empty());
        Self { secrets: connection.api(), name, metadata, version, lease, may_have_inputs }
    }

    /// Every memory in the namespace, by its object's uid.
    pub async fn load_all(connection: &Connection) -> kube::Result<HashMap<String, Recalled>> {
        let (secrets, ours) = (connection.api::<Secret>(), ListParams::default().labels(LABEL));
        let read = |secret: &Secret| {
            let (uid, data) = (secret.labels().get(LABEL)?.clone(), secret.data.as_ref()?);
            let version =
                |key: &String| key.strip_prefix("memory.v")?.split('.').next()?.parse().ok();
            if let Err(refusal) = FORMAT.check(data.keys().filter_map(version).max()?) {
                return Some((uid, Err(format!("the Secret {}: {refusal}", secret.name_any()))));
            }
            let memory = unpack(&data.get(KEY)?.0)
                .inspect_err(|_| tracing::error!("the Secret {} is damaged", secret.name_any()));
            Some((uid, Ok((memory.ok()?, Arc::new(secret.resource_version().into())))))
        };
        Ok(patiently(|| secrets.list(&ours)).await?.iter().filter_map(read).collect())
    }

    /// Only a version that was read while the lease was this leader's may be written over.
    async fn current_version(&self) -> anyhow::Result<Option<String>> {
        let current = patiently(|| self.secrets.get_metadata_opt(&self.name)).await;
        let current = current.map_err(failed_to(format!("read the Secret {}", self.name)))?;
        self.lease.renew().await?;
        Ok(current.and_then(|secret| secret.metadata.resource_version))
    }

    async fn write(&self, memory: &Memory) -> anyhow::Result<()> {
        let data =
            Some([(KEY.to_owned(), ByteString(pack(memory).context("cannot pack it")?))].into());
        let secret = Secret { metadata: self.metadata.clone(), data, ..Default::default() };
        let (post, patch) = (PostParams::default(), PatchParams::default());
        let mut version = self.version.lock().await;
        loop {
            let change = Patch::Merge(
                json!({"metadata": {"resourceVersion": *version}, "data": secret.data}),
            );
            let written = match *version {
                None => patiently(|| self.secrets.create(&post, &secret)).await,
                Some(_) => patiently(|| self.secrets.patch(&self.name, &patch, &change)).await,
            };
            match written {
                Ok(secret) => {
                    *version = secret.metadata.resource_version;
                    return Ok(());
                }
                Err(error) => {
                    let is_stale = matches!(code(&error), Some(404 | 409));
                    let current =
                        if is_stale { self.current_version().await? } else { version.clone() };
                    if std::mem::replace(&mut *version, current.clone()) == current {
                        return Err(failed_to(format!("write the Secret {}", self.name))(error));
                    }
                }
            }
        }
    }

    async fn delete(&self) -> anyhow::Result<()> {
        if self.may_have_inputs {
            inputs::release(&self.secrets, &self.name).await?;
        }
        let mut version = self.version.lock().await;
        let resource_version = match version.take() {
            None => self.current_version().await?,
            known => known,
        };
        if resource_version.is_none() {
            return Ok(());
        }
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        let deleted = patiently(|| self.secrets.delete(&self.name, &params)).await;
        or_already(deleted, 404).map_err(failed_to(format!("delete the Secret {}", self.name)))
    }
}

impl testrig_driver::Vault for MemorySecret {
    fn save<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(self.write(memory))
    }

    fn keep_inputs(&self, freight: Freight) -> BoxFuture<'_, anyhow::Result<Kept>> {
        Box::pin(inputs::keep(&self.secrets, &self.name, freight))
    }

    fn inputs<'a>(&'a self, parcel: &'a Parcel) -> BoxFuture<'a, anyhow::Result<Vec<u8>>> {
        Box::pin(inputs::load(&self.secrets, parcel))
    }

    fn forget(&self) -> BoxFuture<'_, ()> {
        Box::pin(insist(|| self.delete()))
    }
}

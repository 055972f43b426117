//! One object's writes. Each is conditional, so that of a deposed leader is rejected.

use std::sync::Arc;

use kube::Api;
use kube::api::{DynamicObject, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};
use testrig_core::outcome::Action;
use testrig_driver::Lease;
use testrig_kube::requests::{code, patiently};
use testrig_step::store::StepFolder;

use crate::custom::FINALIZER;
use crate::excerpt::{self, Excerpt, STEPS_KEPT};
use crate::export;
use crate::lease::Term;
use crate::status::ObjectStatus;

/// An annotation by which a leader claims an object that it has nothing else to write to.
const LEADER: &str = "testrig.dev/leader";

/// An object as this leader last wrote it, or read it before renewing its lease. What a watch
/// shows will not do, since it may be the next leader's work.
#[derive(Clone)]
pub struct Basis {
    version: Option<String>,
    finalizers: Vec<String>,
    /// No write of an earlier leader can still arrive and be accepted.
    pub is_claimed: bool,
}

impl Basis {
    pub fn of(meta: &ObjectMeta, is_claimed: bool) -> Self {
        let finalizers = meta.finalizers.clone().unwrap_or_default();
        Self { version: meta.resource_version.clone(), finalizers, is_claimed }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }
}

pub struct Update {
    pub api: Api<DynamicObject>,
    pub name: String,
    pub uid: String,
    pub term: Arc<Term>,
    pub basis: Basis,
    pub status: ObjectStatus,
    /// If the status is to be written, whether the object has one already.
    pub replaces: Option<bool>,
    pub excerpts: Vec<(Action, u32, StepFolder)>,
    /// Whether to have the finalizer, if that has changed.
    pub finalizer: Option<bool>,
}

enum Write {
    Finalizer(bool),
    Status(Vec<Value>),
    Claim,
}

impl Update {
    /// Returns false if the object is gone.
    pub async fn send(&mut self) -> anyhow::Result<bool> {
        let status = match self.replaces {
            Some(replaces) => Some(Write::Status(self.operations(replaces).await)),
            None => self.finalizer.is_none().then_some(Write::Claim),
        };
        let finalizer =
            |wanted| (self.finalizer == Some(wanted)).then_some(Write::Finalizer(wanted));
        for write in [finalizer(true), status, finalizer(false)].into_iter().flatten() {
            if !self.write(&write).await? {
                return Ok(matches!(write, Write::Finalizer(false)));
            }
        }
        Ok(true)
    }

    /// Safe to repeat, and they leave earlier excerpts alone. The API server drops what is null.
    async fn operations(&mut self, replaces: bool) -> Vec<Value> {
        let set = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
        let mut operations = match json!(self.status) {
            Value::Object(fields) if replaces => {
                (fields.into_iter().filter(|it| it.0 != "excerpts"))
                    .map(|(field, value)| set(format!("/status/{field}"), value))
                    .collect()
            }
            whole => vec![set("/status".into(), whole)],
        };
        for (action, attempt, folder) in std::mem::take(&mut self.excerpts) {
            let excerpt = tokio::task::spawn_blocking(move || {
                let _ = export::seal(&folder);
                Excerpt::of(&folder)
            });
            let path = |attempt| format!("/status/excerpts/{}", excerpt::key(action, attempt));
            operations.push(set(path(attempt), json!(excerpt.await.unwrap_or_default())));
            operations
                .extend(attempt.checked_sub(STEPS_KEPT).map(|old| set(path(old), Value::Null)));
        }
        operations
    }

    async fn write(&mut self, write: &Write) -> anyhow::Result<bool> {
        loop {
            let current = match self.try_write(write).await {
                Ok(meta) => {
                    self.basis = Basis::of(&meta, true);
                    return Ok(true);
                }
                Err(error) if code(&error) == Some(404) => return Ok(false),
                Err(error) if code(&error) != Some(409) => return Err(error.into()),
                Err(_) => patiently(|| self.api.get_metadata_opt(&self.name)).await?,
            };
            // Another object may have taken the name.
            match current.filter(|it| it.metadata.uid.as_ref() == Some(&self.uid)) {
                None => return Ok(false),
                Some(current) => {
                    self.term.renew().await?;
                    self.basis = Basis::of(&current.metadata, self.basis.is_claimed);
                }
            }
        }
    }

    async fn try_write(&self, write: &Write) -> kube::Result<ObjectMeta> {
        let (name, version, params) = (&self.name, &self.basis.version, PatchParams::default());
        let mut metadata = match write {
            Write::Status(operations) => {
                let path = "/metadata/resourceVersion";
                let condition = json!({"op": "replace", "path": path, "value": version});
                let patch = Value::from_iter(operations.iter().cloned().chain([condition]));
                let patch = serde_json::from_value(patch).map_err(kube::Error::SerdeError)?;
                let patch = Patch::<()>::Json(patch);
                return Ok(patiently(|| self.api.patch_status(name, &params, &patch))
                    .await?
                    .metadata);
            }
            Write::Finalizer(wanted) => {
                let others =
                    self.basis.finalizers.iter().map(String::as_str).filter(|it| *it != FINALIZER);
                json!({"finalizers": Vec::from_iter(others.chain(wanted.then_some(FINALIZER)))})
            }
            Write::Claim => json!({"annotations": {LEADER: self.term.name}}),
        };
        metadata["resourceVersion"] = json!(version);
        let patch = Patch::Merge(json!({"metadata": metadata}));
        Ok(patiently(|| self.api.patch_metadata(name, &params, &patch)).await?.metadata)
    }
}

//! Writes statuses and finalizers, and only those that have changed.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{DynamicObject, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};
use testrig_core::manifest::API_VERSION;
use testrig_kube::requests::{code, explain, or_already, patiently};
use tokio::time::Instant;

use super::World;
use super::group::Group;
use super::member::{Member, Uid};
use crate::custom::FINALIZER;
use crate::excerpt::{self, STEPS_KEPT};
use crate::status::ObjectStatus;

const AT_ONCE: usize = 16;
/// A patch takes far more memory than the state that it is made from.
const BATCH: usize = 64;
/// Steps wait while messages are written, so a large suite gets them a few at a time.
const MESSAGES_AT_ONCE: usize = 100;
/// How long the routine news of a run's test waits, since its outcome often overtakes it.
const ROUTINE_LAG: Duration = Duration::from_secs(20);

struct Update {
    uid: Uid,
    api: Api<DynamicObject>,
    meta: ObjectMeta,
    status: ObjectStatus,
    /// A JSON patch, if the status has changed.
    patch: Option<Value>,
    /// Whether to have the finalizer, if that has changed.
    finalizer: Option<bool>,
}

impl Group {
    /// Marks the members whose status or finalizer is due, and notes whether others will be.
    pub fn find_stale_messages(&mut self) {
        let (mut due, mut any_later) = (Vec::new(), false);
        for uid in &self.order {
            let member = &self.members[uid];
            if !is_writable(member) {
                continue;
            }
            let is_stale = member.written != Some(self.status_of(member));
            if is_stale && !self.news_can_wait(member) || self.finalizer_change(member).is_some() {
                due.push(uid.clone());
            } else {
                any_later |= is_stale || member.is_running() && !member.has_finalizer;
            }
            if due.len() == MESSAGES_AT_ONCE {
                break;
            }
        }
        self.has_stale_messages = any_later || due.len() == MESSAGES_AT_ONCE;
        self.unrecorded.extend(due);
    }

    fn news_can_wait(&self, member: &Member) -> bool {
        // A status on the last object tells a later leader that the run was whole.
        let proves_start = member.written.is_none() && member.index + 1 == self.order.len();
        member.is_test_of_a_run()
            && !member.is_eventful
            && !proves_start
            && member.written_at.elapsed() < ROUTINE_LAG
    }

    /// Members whose update fails stay unrecorded, and nothing is done for them.
    pub async fn write(&mut self, world: &World) {
        let mut unrecorded = std::mem::take(&mut self.unrecorded);
        // A run's own status may say that the others are final, so it goes last.
        let last = self.run.as_ref().and_then(|_| unrecorded.take(self.order.first()?));
        for batch in Vec::from_iter(unrecorded).chunks(BATCH).chain([last.as_slice()]) {
            let updates = Vec::from_iter(batch.iter().filter_map(|uid| self.update(uid, world)));
            let mut sent = stream::iter(updates).map(Update::send).buffer_unordered(AT_ONCE);
            while let Some((update, result)) = sent.next().await {
                match result {
                    Ok(()) => self.acknowledge(update, world),
                    Err(error) => {
                        if code(&error) != Some(404) {
                            let name = update.meta.name.unwrap_or_default();
                            tracing::warn!("cannot update {name}: {}", explain(&error));
                            world.monitor.failed_writes.inc();
                        }
                        self.unrecorded.insert(update.uid);
                    }
                }
            }
        }
    }

    fn update(&self, uid: &str, world: &World) -> Option<Update> {
        let member = self.members.get(uid).filter(|member| is_writable(member))?;
        let status = self.status_of(member);
        let is_changed = member.written.as_ref() != Some(&status);
        let finalizer = self.finalizer_change(member);
        (is_changed || finalizer.is_some()).then(|| Update {
            uid: uid.into(),
            api: member.custom.kind.api(&world.connection),
            meta: member.custom.meta.clone(),
            patch: is_changed.then(|| status_patch(member, &status)),
            status,
            finalizer,
        })
    }

    fn acknowledge(&mut self, update: Update, world: &World) {
        let Some(member) = self.members.get_mut(&update.uid) else { return };
        (member.written, member.unwritten_excerpt) = (Some(update.status), None);
        member.written_at = Instant::now();
        member.has_finalizer = update.finalizer.unwrap_or(member.has_finalizer);
        member.custom.meta.resource_version = update.meta.resource_version;
        member.custom.meta.finalizers = update.meta.finalizers;
        let object = ObjectReference {
            api_version: Some(API_VERSION.into()),
            kind: Some(member.custom.kind.name().into()),
            name: update.meta.name,
            namespace: update.meta.namespace,
            uid: update.meta.uid,
            ..Default::default()
        };
        for announcement in std::mem::take(&mut member.announcements) {
            tracing::info!(
                "{} {}: {}",
                member.custom.kind.name(),
                member.custom.name(),
                announcement.reason
            );
            let _ = world.announcer.try_send(Box::new((announcement, object.clone())));
        }
    }
}

/// The status of an object that has run, but cannot be read, may be the only record of a debt.
fn is_writable(member: &Member) -> bool {
    member.custom.unreadable.is_none() || !member.has_finalizer && member.history.steps.is_empty()
}

/// Safe to repeat, and it leaves earlier excerpts alone. The API server drops what is set to null.
fn status_patch(member: &Member, status: &ObjectStatus) -> Value {
    let set = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
    // Another object may have taken the name.
    let mut patch =
        vec![json!({"op": "test", "path": "/metadata/uid", "value": member.custom.uid()})];
    match (&member.written, json!(status)) {
        (Some(_), Value::Object(fields)) => patch.extend(
            (fields.into_iter().filter(|(field, _)| field != "excerpts"))
                .map(|(field, value)| set(format!("/status/{field}"), value)),
        ),
        (_, whole) => patch.push(set("/status".into(), whole)),
    }
    if let Some((action, attempt, excerpt)) = &member.unwritten_excerpt {
        let path = |attempt| format!("/status/excerpts/{}", excerpt::key(*action, attempt));
        patch.push(set(path(*attempt), json!(excerpt)));
        patch.extend(attempt.checked_sub(STEPS_KEPT).map(|old| set(path(old), Value::Null)));
    }
    patch.into()
}

impl Update {
    async fn send(mut self) -> (Self, kube::Result<()>) {
        let result = self.try_send().await;
        (self, result)
    }

    async fn try_send(&mut self) -> kube::Result<()> {
        if self.finalizer == Some(true) {
            self.set_finalizer(true).await?;
        }
        if let Some(patch) = self.patch.take() {
            let patch = serde_json::from_value(patch).map_err(kube::Error::SerdeError)?;
            let (patch, params) = (Patch::<()>::Json(patch), PatchParams::default());
            let name = self.meta.name.clone().unwrap_or_default();
            self.meta = patiently(|| self.api.patch_status(&name, &params, &patch)).await?.metadata;
        }
        if self.finalizer == Some(false) {
            or_already(self.set_finalizer(false).await, 404)?;
        }
        Ok(())
    }

    async fn set_finalizer(&mut self, wanted: bool) -> kube::Result<()> {
        let (name, params) = (self.meta.name.clone().unwrap_or_default(), PatchParams::default());
        loop {
            let mut finalizers = self.meta.finalizers.clone().unwrap_or_default();
            finalizers.retain(|finalizer| finalizer != FINALIZER);
            finalizers.extend(wanted.then(|| FINALIZER.into()));
            let version = &self.meta.resource_version;
            let metadata = json!({"resourceVersion": version, "finalizers": finalizers});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            match patiently(|| self.api.patch_metadata(&name, &params, &patch)).await {
                Ok(patched) => {
                    self.meta = patched.metadata;
                    return Ok(());
                }
                Err(conflict) if code(&conflict) == Some(409) => {
                    let current = patiently(|| self.api.get_metadata(&name)).await?.metadata;
                    if current.uid != self.meta.uid {
                        return Err(conflict);
                    }
                    self.meta = current;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

//! One gang at a time is placed in a namespace, so no two hold room that the other waits for.
//!
//! The turn is a Secret, since every driver may make those. It is labelled as its holder's step,
//! and so goes with that run. No clocks are compared: those who wait time how long it is unchanged.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use serde_json::json;
use testrig_step::evidence::Evidence;
use testrig_step::executor::Cancel;
use testrig_step::step::{Mode, Step};
use tokio::time::{Instant, sleep};

use super::KubeExecutor;
use crate::labels;
use crate::requests::{code, explain, failed_to, once, patiently};
use crate::signs::is_quota;

const NAME: &str = "testrig-gang-turn";
const BEAT: &str = "testrig.dev/beat";
const BEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A turn that has not changed for this long is free.
const LAPSE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);

impl KubeExecutor {
    pub(super) async fn with_turn(
        &self,
        step: &Step,
        evidence: &Evidence,
        cancel: &Cancel,
        placing: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let turn = self.take_turn(step, evidence, cancel).await?;
        let Some(turn) = turn else {
            placing.await;
            return Ok(());
        };
        tokio::select! {
            () = placing => {}
            () = self.keep_turn(&turn) => {}
        }
        // If it stays, it lapses, and goes when the run is closed.
        let _ = self.end_turn(Preconditions { uid: turn.uid(), resource_version: None }).await;
        Ok(())
    }

    /// Nothing on `cancel`, or for an adopted gang that does not have the turn: its pods are made.
    async fn take_turn(
        &self,
        step: &Step,
        evidence: &Evidence,
        cancel: &Cancel,
    ) -> anyhow::Result<Option<Secret>> {
        let (secrets, params) = (self.connection.api::<Secret>(), PostParams::default());
        let (own, mut seen) = (self.turn_of(step), None);
        let failed = |error| failed_to(format!("take the gangs' turn, the Secret {NAME}"))(error);
        while cancel.reason().is_none() {
            match patiently(|| secrets.get_opt(NAME)).await.map_err(failed)? {
                Some(turn) if turn.labels().get(labels::STEP) == Some(&step.label()) => {
                    return Ok(Some(turn));
                }
                _ if step.mode != Mode::Start => break,
                Some(turn) => {
                    let holder = turn.labels().get(labels::NAME).map_or(NAME, String::as_str);
                    evidence.waiting(&format!("its turn: the gang {holder} is being placed"));
                    let resource_version = turn.resource_version();
                    seen.take_if(|(earlier, _)| *earlier != resource_version);
                    let (_, since) = seen.get_or_insert((resource_version.clone(), Instant::now()));
                    if since.elapsed() > LAPSE {
                        let _ = self.end_turn(Preconditions { uid: None, resource_version }).await;
                    }
                }
                None => match patiently(|| secrets.create(&params, &own)).await {
                    Ok(turn) => return Ok(Some(turn)),
                    Err(error) if is_quota(&explain(&error)) => evidence.waiting(&explain(&error)),
                    Err(error) if code(&error) == Some(409) => {}
                    Err(error) => return Err(failed(error)),
                },
            }
            let _ = tokio::time::timeout(POLL, cancel.requested()).await;
        }
        Ok(None)
    }

    fn turn_of(&self, step: &Step) -> Secret {
        let labels = [
            (labels::MANAGED_BY, labels::TESTRIG.into()),
            (labels::RUN, step.id.run.clone()),
            (labels::NAME, step.id.name.clone()),
            (labels::STEP, step.label()),
        ];
        let metadata = ObjectMeta {
            name: Some(NAME.into()),
            labels: Some(labels.map(|(key, value)| (key.into(), value)).into()),
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        Secret { metadata, ..Secret::default() }
    }

    /// Never ends. A uid cannot be changed, so with one the patch fails on another's turn.
    async fn keep_turn(&self, turn: &Secret) {
        let (secrets, params) = (self.connection.api::<Secret>(), PatchParams::default());
        for beat in 0u64.. {
            let metadata = json!({"uid": turn.uid(), "annotations": {BEAT: beat.to_string()}});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            sleep(BEAT_INTERVAL).await;
            let _ = once(secrets.patch_metadata(NAME, &params, &patch)).await;
        }
    }

    async fn end_turn(&self, only_if: Preconditions) -> kube::Result<()> {
        let (secrets, params) =
            (self.connection.api::<Secret>(), DeleteParams::default().preconditions(only_if));
        patiently(|| secrets.delete(NAME, &params)).await.map(drop)
    }
}

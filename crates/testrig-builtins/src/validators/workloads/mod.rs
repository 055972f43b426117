//! The pods and other objects that a validator makes.
//!
//! Three things remove them: the validator as it ends, the garbage collector once the validator's
//! pod, their owner, is gone, and for pods and Services the sweep by the run's label.

mod draft;
mod wait;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::api::{ApiResource, DeleteParams, DynamicObject, LogParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use testrig_helper::probe::network::PORT;
use testrig_kube::signs;
use testrig_kube::tenancy::Tenancy;
use testrig_validation::Placement;
use testrig_validation::contract::RUN_LABEL;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::Inconclusive;
use super::context::required;
use crate::cluster::request;
pub(super) use draft::{Draft, Program};
pub(super) use wait::Ended;

const PROBE_CONTAINER: &str = "probe";
const NAME_LABEL: &str = "testrig.dev/probe";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The error for a pod that is not to wait for room in a quota, and finds none.
#[derive(Debug, thiserror::Error)]
#[error("The namespace's quota is full")]
pub(super) struct NoRoom;

/// A pod that exists.
pub(super) struct Launched {
    pub name: String,
    /// When the request went out that made it.
    pub asked: Instant,
}

pub(super) struct Workloads {
    client: Client,
    pods: Api<Pod>,
    pub namespace: String,
    run_id: String,
    placement: Placement,
    /// A little before the validator's timeout, so that it can still say what it waited for.
    pub deadline: Instant,
    own_pod: OnceCell<Pod>,
    tenancy: OnceCell<Tenancy>,
    named: AtomicUsize,
    made: Mutex<Vec<(Api<DynamicObject>, String)>>,
}

impl Workloads {
    pub fn new(
        client: Client,
        namespace: String,
        run_id: String,
        placement: Placement,
        timeout: Duration,
    ) -> Self {
        Self {
            pods: Api::namespaced(client.clone(), &namespace),
            client,
            namespace,
            run_id,
            placement,
            deadline: Instant::now() + timeout - (timeout / 10).min(Duration::from_secs(10)),
            own_pod: OnceCell::new(),
            tenancy: OnceCell::new(),
            named: AtomicUsize::new(0),
            made: Mutex::default(),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// The validator's own pod, which owns the others and lends them its image and its user.
    pub async fn own_pod(&self) -> Result<&Pod> {
        let fetch = async || {
            request("read the validator's own pod", self.pods.get(&required("HOSTNAME")?)).await
        };
        self.own_pod.get_or_try_init(fetch).await
    }

    /// What the names of all this validator's objects start with, and what its servers answer.
    pub async fn stem(&self) -> Result<String> {
        let uid = self.own_pod().await?.uid().unwrap_or_default();
        Ok(format!("aicr-probe-{}", uid.split('-').next().unwrap_or_default()))
    }

    /// For a new object, with a name that no other has.
    pub async fn metadata(&self, role: &str) -> Result<Value> {
        let (owner, number) = (self.own_pod().await?, self.named.fetch_add(1, Ordering::Relaxed));
        let name = format!("{}-{role}-{number}", self.stem().await?);
        Ok(json!({
            "name": name,
            "labels": {RUN_LABEL: self.run_id, NAME_LABEL: name},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": owner.name_any(), "uid": owner.uid()},
            ],
        }))
    }

    /// A pod with `testrig probe serve`.
    pub async fn server(&self, node: &Node) -> Result<Draft> {
        let mut draft = self.draft("server", &[node], Program::Probe(&["serve"])).await?;
        draft.pod["spec"]["hostname"] = self.stem().await?.into();
        Ok(draft)
    }

    /// Creates a pod, and waits until its container runs.
    pub async fn start(&self, draft: Draft) -> Result<Pod> {
        self.until_running(&self.launch(draft).await?.name).await
    }

    /// Runs a pod to its end, reads its output, and removes it.
    pub async fn run(&self, draft: Draft) -> Result<(Ended, String)> {
        let name = self.launch(draft).await?.name;
        let ended = self.until_ended(&name).await?;
        let output = self.output(&name).await?;
        self.remove(&name).await;
        Ok((ended, output))
    }

    /// Runs a client of `testrig probe`, and reads the JSON that it prints.
    pub async fn run_client<T: DeserializeOwned>(&self, draft: Draft) -> Result<T> {
        let (Ended { exit_code, .. }, output) = self.run(draft).await?;
        serde_json::from_str(&output)
            .with_context(|| format!("The client exited {exit_code}: {output}"))
    }

    pub async fn output(&self, pod: &str) -> Result<String> {
        let params = LogParams { container: Some(PROBE_CONTAINER.into()), ..LogParams::default() };
        request(&format!("read the log of pod {pod}"), self.pods.logs(pod, &params)).await
    }

    /// Puts a Service in front of a [`Self::server`], and returns its name and its address.
    pub async fn expose(&self, server: &Pod) -> Result<(String, String)> {
        let service = json!({
            "metadata": self.metadata("service").await?,
            "spec": {"selector": {NAME_LABEL: server.name_any()}, "ports": [{"port": PORT}]},
        });
        let service = self.create(&ApiResource::erase::<Service>(&()), service).await?;
        let address = service.data["spec"]["clusterIP"].as_str();
        Ok((service.name_any(), address.context("the Service has no address")?.into()))
    }

    pub async fn launch(&self, mut draft: Draft) -> Result<Launched> {
        let tenancy =
            self.tenancy.get_or_init(|| Tenancy::read(&self.client, &self.namespace)).await;
        draft.fit(tenancy);
        let (kind, mut told) = (ApiResource::erase::<Pod>(&()), false);
        loop {
            let asked = Instant::now();
            let refusal = match self.try_create(&kind, &draft.pod).await {
                Ok(pod) => return Ok(Launched { name: pod.name_any(), asked }),
                Err(error) => format!("{error:#}"),
            };
            if refusal.contains("must specify limits.cpu") && !draft.has_cpu_limit() {
                draft.limit_cpu(tenancy);
            } else if refusal.contains("exceeded quota") && !draft.waits_for_room {
                bail!(NoRoom);
            } else {
                self.sit_out(refusal, &mut told).await?;
            }
        }
    }

    /// Creates any other object from its [`Self::metadata`] and its `spec`.
    pub async fn create(&self, kind: &ApiResource, manifest: Value) -> Result<DynamicObject> {
        let mut told = false;
        loop {
            match self.try_create(kind, &manifest).await {
                Ok(object) => return Ok(object),
                Err(error) => self.sit_out(format!("{error:#}"), &mut told).await?,
            }
        }
    }

    async fn try_create(&self, kind: &ApiResource, manifest: &Value) -> Result<DynamicObject> {
        let mut manifest = manifest.clone();
        (manifest["apiVersion"], manifest["kind"]) = (json!(kind.api_version), json!(kind.kind));
        let object: DynamicObject = serde_json::from_value(manifest)?;
        let api = Api::namespaced_with(self.client.clone(), &self.namespace, kind);
        // Noted first, since an interrupted request may still be carried out.
        let mut made = self.made.lock().await;
        if !made.iter().any(|(_, name)| *name == object.name_any()) {
            made.push((api.clone(), object.name_any()));
        }
        drop(made);
        request(&format!("create a {}", kind.kind), api.create(&PostParams::default(), &object))
            .await
    }

    /// Pauses if `refusal` is of a sort that passes, and there is time for another try.
    async fn sit_out(&self, refusal: String, told: &mut bool) -> Result<()> {
        let passes = signs::is_quota(&refusal) || signs::is_webhook_outage(&refusal);
        if !passes || self.time_left() <= RETRY_PAUSE {
            bail!(Inconclusive(refusal));
        }
        if !std::mem::replace(told, true) {
            eprintln!("Waiting. {refusal}");
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(())
    }

    /// Frees what the object holds, and its share of a quota.
    pub async fn remove(&self, name: &str) {
        self.remove_where(|made| made == name).await;
    }

    pub async fn remove_all(&self) {
        self.remove_where(|_| true).await;
    }

    async fn remove_where(&self, is_doomed: impl Fn(&str) -> bool) {
        let mut doomed = self.made.lock().await.clone();
        doomed.retain(|(_, name)| is_doomed(name));
        let params = DeleteParams::default();
        let removals = doomed.iter().map(async |(api, name)| {
            match request(&format!("delete {name}"), api.delete_opt(name, &params)).await {
                Ok(_) => self.made.lock().await.retain(|(_, made)| made != name),
                Err(error) => eprintln!("{error:#}"),
            }
        });
        join_all(removals).await;
    }
}

pub(super) fn address(pod: &Pod) -> Result<&str> {
    let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_deref());
    address.with_context(|| format!("Pod {} has no address", pod.name_any()))
}

/// Where it was bound, if it was.
pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

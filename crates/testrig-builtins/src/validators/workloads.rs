//! The pods and services that a validator starts.
//!
//! Three things remove them: the validator as it ends, the garbage collector once the validator's
//! pod, their owner, is gone, and the sweep by the run's label.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{ContainerState, Pod, Service};
use kube::api::{DeleteParams, LogParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use testrig_core::delivery::{self, PROGRAMS_ANNOTATION, Programs};
use testrig_helper::pod::SHARED;
use testrig_helper::probe::network::PORT;
use testrig_validation::Toleration;
use testrig_validation::contract::{
    CONTAINER, GPU_RESOURCE, RUN_LABEL, TESTRIG_BINARY, restricted,
};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::context::required;
use crate::cluster::{self, explain, find_obstacle, request};

const PROBE_CONTAINER: &str = "probe";
const NAME_LABEL: &str = "testrig.dev/probe";
/// How long a pod may stay unschedulable, or its image fail to pull.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a pod runs.
pub(super) enum Program<'a> {
    /// `testrig probe`, with these arguments, from where the validator has testrig.
    Probe(&'a [&'a str]),
    Gpu {
        image: &'a str,
        command: &'a [&'a str],
        gpus: u64,
        runtime_class: Option<&'a str>,
    },
}

/// What a pod left when it ended.
pub(super) struct Finished {
    pub exit_code: i32,
    pub output: String,
}

pub(super) struct Workloads {
    pods: Api<Pod>,
    services: Api<Service>,
    pub namespace: String,
    run_id: String,
    tolerations: Vec<Toleration>,
    /// A little before the validator's timeout, so that it can still say what it waited for.
    deadline: Instant,
    own_pod: OnceCell<Pod>,
    pod_names: Mutex<Vec<String>>,
    service_names: Mutex<Vec<String>>,
}

impl Workloads {
    pub fn new(
        client: Client,
        namespace: String,
        run_id: String,
        tolerations: Vec<Toleration>,
        timeout: Duration,
    ) -> Self {
        Self {
            pods: Api::namespaced(client.clone(), &namespace),
            services: Api::namespaced(client, &namespace),
            namespace,
            run_id,
            tolerations,
            deadline: Instant::now() + timeout - (timeout / 10).min(Duration::from_secs(10)),
            own_pod: OnceCell::new(),
            pod_names: Mutex::default(),
            service_names: Mutex::default(),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Starts `testrig probe serve` and waits until its container runs.
    pub async fn start_server(&self, role: &str, node: &str) -> Result<Pod> {
        let name = self.create_pod(role, node, Program::Probe(&["serve"])).await?;
        self.wait(&name, "start", |pod| match state(pod)? {
            ContainerState { terminated: Some(end), .. } => {
                Some(Err(anyhow!("Pod {name} ended early with exit code {}", end.exit_code)))
            }
            ContainerState { running: Some(_), .. } if address(pod).is_some() => {
                Some(Ok(pod.clone()))
            }
            _ => None,
        })
        .await
    }

    pub async fn run_to_end(
        &self,
        role: &str,
        node: &str,
        program: Program<'_>,
    ) -> Result<Finished> {
        let name = self.create_pod(role, node, program).await?;
        let end = self.wait(&name, "finish", |pod| state(pod)?.terminated.clone().map(Ok)).await?;
        if end.reason.as_deref() == Some("StartError") {
            bail!("Pod {name} could not start: {}", end.message.unwrap_or_default());
        }
        let params = LogParams { container: Some(PROBE_CONTAINER.into()), ..LogParams::default() };
        let action = format!("read the log of pod {name}");
        let output = request(&action, self.pods.logs(&name, &params)).await?;
        Ok(Finished { exit_code: end.exit_code, output })
    }

    /// Runs a client of `testrig probe` to its end, and reads the JSON that it prints.
    pub async fn run_client<T: DeserializeOwned>(&self, node: &str, args: &[&str]) -> Result<T> {
        let Finished { exit_code, output } =
            self.run_to_end("client", node, Program::Probe(args)).await?;
        serde_json::from_str(&output)
            .with_context(|| format!("The client exited {exit_code}: {output}"))
    }

    /// Puts a Service in front of a pod from [`Self::start_server`].
    pub async fn expose(&self, pod: &Pod) -> Result<Service> {
        let name = pod.name_any();
        let service = serde_json::from_value(json!({
            "metadata": self.metadata(&name).await?,
            "spec": {"selector": {NAME_LABEL: name}, "ports": [{"port": PORT}]},
        }))?;
        self.service_names.lock().await.push(name);
        request("create a Service", self.services.create(&PostParams::default(), &service)).await
    }

    pub async fn remove_all(&self) {
        let pods = std::mem::take(&mut *self.pod_names.lock().await);
        let services = std::mem::take(&mut *self.service_names.lock().await);
        tokio::join!(remove(&self.pods, &pods), remove(&self.services, &services));
    }

    /// The validator's own pod, which owns the others and lends them its image.
    pub async fn own_pod(&self) -> Result<&Pod> {
        let fetch = async || {
            request("read the validator's own pod", self.pods.get(&required("HOSTNAME")?)).await
        };
        self.own_pod.get_or_try_init(fetch).await
    }

    async fn metadata(&self, name: &str) -> Result<Value> {
        let owner = self.own_pod().await?;
        Ok(json!({
            "name": name,
            "labels": {RUN_LABEL: self.run_id, NAME_LABEL: name},
            // A mesh's proxy would be measured in place of the cluster's network.
            "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": owner.name_any(), "uid": owner.uid()},
            ],
        }))
    }

    async fn create_pod(&self, role: &str, node: &str, program: Program<'_>) -> Result<String> {
        let owner = self.own_pod().await?;
        let owner_spec = owner.spec.as_ref().context("the validator's pod has no spec")?;
        let uid = owner.uid().unwrap_or_default();
        let name = format!("aicr-probe-{}-{role}", uid.split('-').next().unwrap_or_default());
        let mut spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "serviceAccountName": owner_spec.service_account_name,
            "imagePullSecrets": owner_spec.image_pull_secrets,
            "affinity": cluster::affinity_to(node),
            "tolerations": self.tolerations.iter().map(Toleration::for_pod).collect::<Vec<_>>(),
        });
        let mut container = json!({
            "name": PROBE_CONTAINER,
            "imagePullPolicy": "IfNotPresent",
            // No CPU limit: throttling would be measured as a slow network.
            "resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "128Mi"}},
            "securityContext": restricted(),
        });
        match program {
            Program::Probe(args) => {
                let own = owner_spec.containers.iter().find(|own| own.name == CONTAINER);
                container["image"] = json!(own.and_then(|own| own.image.as_ref()));
                let mut command = vec![TESTRIG_BINARY.to_owned()];
                if let Some(sent) = owner.annotations().get(PROGRAMS_ANNOTATION) {
                    let launcher =
                        serde_json::from_str::<Programs>(sent)?.launcher(delivery::Program::Helper);
                    let unpacked = json!({"name": "testrig", "mountPath": SHARED});
                    container["volumeMounts"] = json!([launcher.mount, unpacked]);
                    spec["volumes"] = json!([launcher.volume, {"name": "testrig", "emptyDir": {}}]);
                    command = launcher.command;
                }
                command.extend(["probe"].iter().chain(args).map(|&word| word.to_owned()));
                container["command"] = json!(command);
            }
            Program::Gpu { image, command, gpus, runtime_class } => {
                container["image"] = json!(image);
                container["command"] = json!(command);
                container["resources"]["limits"][GPU_RESOURCE] = json!(gpus.to_string());
                spec["runtimeClassName"] = json!(runtime_class);
            }
        }
        spec["containers"] = json!([container]);
        let pod =
            serde_json::from_value(json!({"metadata": self.metadata(&name).await?, "spec": spec}))?;
        self.pod_names.lock().await.push(name.clone());
        request("create a pod", self.pods.create(&PostParams::default(), &pod)).await?;
        Ok(name)
    }

    /// Watches a pod until `reached` has an answer, or the pod will clearly never get there.
    async fn wait<T>(
        &self,
        name: &str,
        goal: &str,
        reached: impl Fn(&Pod) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut changes = pin!(watcher::watch_object(self.pods.clone(), name).default_backoff());
        let mut obstacle = None;
        let mut give_up = self.deadline;
        while let Ok(Some(change)) = tokio::time::timeout_at(give_up, changes.next()).await {
            let pod = match change {
                Ok(Some(pod)) => pod,
                Ok(None) => bail!("Pod {name} was deleted before it could {goal}"),
                Err(error) => {
                    eprintln!("watching pod {name}: {error}");
                    continue;
                }
            };
            if let Some(answer) = reached(&pod) {
                return answer;
            }
            if let Some(status) =
                pod.status.as_ref().filter(|s| s.phase.as_deref() == Some("Failed"))
            {
                bail!("Pod {name} failed: {}", explain(&status.reason, &status.message));
            }
            obstacle = find_obstacle(&pod);
            give_up = match obstacle {
                Some(_) => give_up.min(Instant::now() + PATIENCE),
                None => self.deadline,
            };
        }
        match obstacle {
            Some(obstacle) => bail!("Pod {name} cannot {goal}: {obstacle}"),
            None => bail!("Pod {name} did not {goal} in time"),
        }
    }
}

async fn remove<K>(api: &Api<K>, names: &[String])
where
    K: kube::Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    let params = DeleteParams::default();
    let removals = names.iter().map(async |name| {
        if let Err(error) = request(&format!("delete {name}"), api.delete_opt(name, &params)).await
        {
            eprintln!("{error:#}");
        }
    });
    join_all(removals).await;
}

pub(super) fn address(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.pod_ip.as_deref()
}

fn state(pod: &Pod) -> Option<&ContainerState> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.iter().find(|status| status.name == PROBE_CONTAINER)?.state.as_ref()
}

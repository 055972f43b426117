//! Calls the API of a cluster that an agent makes or tests, with objects as plain JSON.
//!
//! A `collection` is a path such as `/api/v1/nodes`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use futures::{AsyncRead, AsyncReadExt};
use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use serde_json::{Value, json};
use testrig_agent::Context;
use tokio::runtime::Runtime;

use super::aws::Aws;
use super::wait::{Transient, until, wait_for};
use super::{EXPIRY_TAG, OWNER_TAG, items, text_of};

pub const NODES: &str = "/api/v1/nodes";
pub const NAMESPACES: &str = "/api/v1/namespaces";

const CALL_LIMIT: Duration = Duration::from_secs(30);
/// The credentials that a client gives to `aws eks get-token` do not last.
const RECONNECT_AFTER: Duration = Duration::from_mins(5);
const NAMESPACE_DELETION_LIMIT: Duration = Duration::from_mins(10);
const PAGE_SIZE: u32 = 250;
const LOG_LIMIT: usize = 16 << 20;

pub struct Kube<'a> {
    kubeconfig: Kubeconfig,
    aws: Option<&'a Aws<'a>>,
    client: RefCell<Option<(Instant, Client)>>,
    runtime: Runtime,
}

impl<'a> Kube<'a> {
    /// Makes no call yet. `source` names the kubeconfig in errors.
    pub fn new(kubeconfig: &[u8], source: &str, aws: Option<&'a Aws<'a>>) -> Result<Self> {
        let text = String::from_utf8_lossy(kubeconfig);
        // The parser's own error could quote a key.
        let kubeconfig = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'))
            .map_err(|_| anyhow!("{source} does not hold a kubeconfig"))?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { kubeconfig, aws, client: RefCell::default(), runtime })
    }

    /// The kubeconfig's entry for the cluster of its current context.
    pub fn entry(&self) -> Option<&kube::config::Cluster> {
        let Kubeconfig { current_context, contexts, clusters, .. } = &self.kubeconfig;
        let current = contexts.iter().find(|it| Some(&it.name) == current_context.as_ref())?;
        let name = &current.context.as_ref()?.cluster;
        clusters.iter().find(|it| it.name == *name)?.cluster.as_ref()
    }

    /// The address of its API server.
    pub fn server(&self) -> String {
        self.entry().and_then(|entry| entry.server.clone()).unwrap_or_default()
    }

    /// For a destroy, which in another cluster would find nothing and report success.
    pub fn ensure_is_at(&self, server: Option<&str>) -> Result<()> {
        let now = self.server();
        let then = server.unwrap_or(&now);
        ensure!(then == now, "this was created through {then}, but the kubeconfig now names {now}");
        Ok(())
    }

    pub fn get(&self, collection: &str, name: &str) -> Result<Option<Value>> {
        let request = Request::new(collection).get(name, &GetParams::default())?;
        self.json(&format!("get {collection}/{name}"), |it| async move {
            it.request_text(request).await
        })
    }

    /// Merges `patch` into an object, and says whether that exists.
    pub fn patch(&self, collection: &str, name: &str, patch: &Value) -> Result<bool> {
        let request =
            Request::new(collection).patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        Ok(self
            .json(&format!("change {collection}/{name}"), |it| async move {
                it.request_text(request).await
            })?
            .is_some())
    }

    /// Asks for the deletion of an object, if it exists.
    pub fn delete(&self, collection: &str, name: &str) -> Result<()> {
        let request = Request::new(collection).delete(name, &DeleteParams::background())?;
        self.json(&format!("delete {collection}/{name}"), |it| async move {
            it.request_text(request).await
        })
        .map(drop)
    }

    pub fn create_namespace(&self, name: &str, context: &Context) -> Result<()> {
        let mut namespace = json!({"metadata": {"name": name}});
        claim(&mut namespace, context);
        self.create(NAMESPACES, &namespace).map(drop)
    }

    /// Deletes a namespace and, unless the step is cancelled, waits until it is gone.
    pub fn remove_namespace(&self, name: &str, context: &Context) -> Result<()> {
        self.delete(NAMESPACES, name)?;
        if context.is_cancelled() {
            return Ok(());
        }
        wait_for(context, &format!("the namespace {name} to go"), NAMESPACE_DELETION_LIMIT, || {
            let namespace = self.get(NAMESPACES, name)?.unwrap_or_default();
            let obstacles =
                items(&namespace["status"]["conditions"]).filter(|it| it["status"] == "True");
            until(
                namespace.is_null(),
                Vec::from_iter(obstacles.map(|it| text_of(&it["message"]))).join("; "),
            )
        })
    }

    /// The objects with these labels. A kind that the cluster does not know has none.
    pub fn list(&self, collection: &str, labels: &str) -> Result<Vec<Value>> {
        let mut params = ListParams::default().labels(labels).limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let request = Request::new(collection).list(&params)?;
            let page = self.json(&format!("list {collection}"), |it| async move {
                it.request_text(request).await
            })?;
            let page = page.unwrap_or_default();
            objects.extend(items(&page["items"]).cloned());
            match text_of(&page["metadata"]["continue"]) {
                "" => return Ok(objects),
                token => params = params.continue_token(token),
            }
        }
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        let request =
            Request::new(collection).create(&PostParams::default(), object.to_string().into())?;
        let action = format!("create {collection}/{}", name_of(object));
        self.json(&action, |it| async move { it.request_text(request).await })?
            .with_context(|| format!("cannot {action}: the cluster has no such kind or namespace"))
    }

    /// Asks for the deletion of the objects with these labels.
    pub fn delete_all(&self, collection: &str, labels: &str) -> Result<()> {
        let chosen = ListParams::default().labels(labels);
        let request =
            Request::new(collection).delete_collection(&DeleteParams::background(), &chosen)?;
        self.json(&format!("delete from {collection}"), |it| async move {
            it.request_text(request).await
        })
        .map(drop)
    }

    /// What a container of a pod has printed, or its predecessor did.
    pub fn log(&self, pod: &Value, container: &str, previous: bool) -> Result<String> {
        let params =
            LogParams { container: Some(container.into()), previous, ..LogParams::default() };
        let pods = within(text_of(&pod["metadata"]["namespace"]), "pods");
        let request = Request::new(pods).logs(name_of(pod), &params)?;
        let read = |client: Client| async move {
            let stream = client.request_stream(request).await?;
            start_of_log(stream, LOG_LIMIT).await.map_err(kube::Error::ReadEvents)
        };
        self.call(&format!("read the log of {}", name_of(pod)), read)?.context("the pod has gone")
    }

    fn json<F>(&self, action: &str, send: impl FnOnce(Client) -> F) -> Result<Option<Value>>
    where
        F: Future<Output = kube::Result<String>>,
    {
        let reply = self.call(action, send)?.map(|text| serde_json::from_str(&text));
        reply.transpose().with_context(|| format!("cannot {action}: the answer is not JSON"))
    }

    /// Gives nothing for what is not found. `action` completes "cannot ...".
    fn call<F>(&self, action: &str, send: impl FnOnce(Client) -> F) -> Result<Option<String>>
    where
        F: Future<Output = kube::Result<String>>,
    {
        let reply = send(self.client()?);
        let error = match self
            .runtime
            .block_on(async { tokio::time::timeout(CALL_LIMIT, reply).await })
        {
            Ok(Ok(text)) => return Ok(Some(text)),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => return Ok(None),
            Ok(Err(kube::Error::Api(status))) if status.code != 429 && status.code < 500 => {
                anyhow!("{}", status.message)
            }
            Ok(Err(kube::Error::Api(status))) => Transient(anyhow!("{}", status.message)).into(),
            Ok(Err(error)) => Transient(disclosable(error)).into(),
            Err(_) => Transient(anyhow!("no answer within {}s", CALL_LIMIT.as_secs())).into(),
        };
        Err(error.context(format!("cannot {action}")))
    }

    fn client(&self) -> Result<Client> {
        let mut cached = self.client.borrow_mut();
        if let Some((_, client)) = cached.as_ref().filter(|it| it.0.elapsed() < RECONNECT_AFTER) {
            return Ok(client.clone());
        }
        let variables = self.aws.map(Aws::variables).transpose()?.unwrap_or_default();
        let client = self.runtime.block_on(async {
            let options = KubeConfigOptions::default();
            let mut config =
                kube::Config::from_custom_kubeconfig(self.kubeconfig.clone(), &options).await?;
            if let Some(exec) = &mut config.auth_info.exec {
                exec.interactive_mode = Some(ExecInteractiveMode::Never);
                for (name, value) in variables {
                    let entry = |value| {
                        HashMap::from([("name".into(), name.into()), ("value".into(), value)])
                    };
                    match value {
                        Some(value) => exec.env.get_or_insert_default().push(entry(value)),
                        None => exec.drop_env.get_or_insert_default().push(name.into()),
                    }
                }
            }
            Client::try_from(config).map_err(disclosable)
        });
        let client = client.context("cannot use the kubeconfig")?;
        *cached = Some((Instant::now(), client.clone()));
        Ok(client)
    }
}

/// The error for a failed `exec` quotes its command, with the credentials in its variables.
fn disclosable(error: kube::Error) -> anyhow::Error {
    let error = anyhow!(error);
    match error.chain().find_map(|cause| cause.downcast_ref()) {
        Some(kube::client::AuthError::AuthExecRun { out, .. }) => {
            anyhow!(
                "its `exec` gave no credentials: {}",
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        _ => error,
    }
}

/// The collection of a core kind in a namespace.
pub fn within(namespace: &str, plural: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}")
}

/// Marks an object that is about to be made as this step's.
pub fn claim(object: &mut Value, context: &Context) {
    // A time cannot be a label's value.
    let expiry = context.expires().map(|time| ("annotations", EXPIRY_TAG, time));
    for (field, key, value) in [("labels", OWNER_TAG, context.id())].into_iter().chain(expiry) {
        let mut all = object["metadata"][field].as_object().cloned().unwrap_or_default();
        all.insert(key.into(), value.into());
        object["metadata"][field] = all.into();
    }
}

/// The selector for what was [`claim`]ed.
pub fn ours(context: &Context) -> String {
    format!("{OWNER_TAG}={}", context.id())
}

pub fn addresses_of(node: &Value) -> impl Iterator<Item = &Value> {
    items(&node["status"]["addresses"])
}

pub fn name_of(object: &Value) -> &str {
    text_of(&object["metadata"]["name"])
}

/// Whether a node or a pod has the condition `Ready`.
pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// The first `limit` bytes, which need not be UTF-8, and a last line that says so if there are more.
async fn start_of_log(log: impl AsyncRead, limit: usize) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::pin::pin!(log).take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > limit {
        bytes.truncate(limit);
        bytes.extend(format!("\n[testrig: the log is cut here, after {limit} bytes]\n").bytes());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_log_that_is_cut_says_so() {
        let read = |limit| start_of_log(&b"four"[..], limit).now_or_never().unwrap().unwrap();
        assert_eq!(
            [read(4), read(3)],
            ["four", "fou\n[testrig: the log is cut here, after 3 bytes]\n"]
        );
    }
}

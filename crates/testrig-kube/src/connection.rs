//! Finds the cluster that the user means, and makes sure that it answers.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ObjectMeta, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use testrig_core::names;
use testrig_core::record::Cluster;

use crate::credentials;
use crate::requests::{explain, failed_to, is_missing, or_already, patiently};

const FIRST_ANSWER: Duration = Duration::from_secs(7);

/// What the command line says of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

/// A cluster that has answered, and one namespace of it.
#[derive(Clone)]
pub struct Connection {
    /// Its default namespace is the cluster's `namespace`.
    pub client: Client,
    pub cluster: Cluster,
    /// The 34 of Kubernetes 1.34.
    pub minor_version: u32,
}

impl Connection {
    /// Fails within seconds, naming the server, if that does not answer.
    pub async fn open(target: &Target) -> anyhow::Result<Self> {
        let files = target.kubeconfig.clone().map_or_else(ambient_kubeconfigs, |file| vec![file]);
        let (config, cluster) = configure(files, target.context.clone(), &target.namespace).await?;
        Self::greet(config, cluster).await
    }

    /// The cluster and namespace of an earlier run. `target` can only say how to get there.
    pub async fn reopen(earlier: &Cluster, target: &Target) -> anyhow::Result<Self> {
        let namespace = Some(earlier.namespace.clone());
        let (files, context) = match &target.kubeconfig {
            Some(file) => (vec![file.clone()], None),
            None if earlier.kubeconfig.iter().any(|file| file.exists()) => {
                (earlier.kubeconfig.clone(), earlier.context.clone())
            }
            None => (ambient_kubeconfigs(), None),
        };
        let (config, cluster) =
            configure(files, target.context.clone().or(context), &namespace).await?;
        ensure!(
            (&cluster.server, &cluster.authority) == (&earlier.server, &earlier.authority),
            "the run was on the cluster at {}, but the kubeconfig leads to another one, at {}; \
             pass --kubeconfig or --context for the run's cluster",
            earlier.server,
            cluster.server
        );
        Self::greet(config, cluster).await
    }

    async fn greet(config: Config, cluster: Cluster) -> anyhow::Result<Self> {
        let unreachable = |cause: String| {
            let server = &cluster.server;
            anyhow!(
                "cannot reach the cluster at {server}: {cause}; check the kubeconfig and the network"
            )
        };
        let client = credentials::client(config).map_err(|error| unreachable(explain(&error)))?;
        let version = tokio::time::timeout(FIRST_ANSWER, client.apiserver_version())
            .await
            .map_err(|_| unreachable(format!("no answer within {}s", FIRST_ANSWER.as_secs())))?
            .map_err(|error| unreachable(explain(&error)))?;
        let minor_version = version.minor.trim_end_matches('+').parse().unwrap_or(0);
        Ok(Self { client, cluster, minor_version })
    }

    /// The one that [`Connection::api`] reaches.
    pub fn namespace(&self) -> &str {
        &self.cluster.namespace
    }

    /// Creates it if it is known to be missing.
    pub async fn ensure_namespace(&self) -> anyhow::Result<()> {
        let (api, name) = (Api::<Namespace>::all(self.client.clone()), self.namespace());
        if !is_missing(&api, name).await {
            return Ok(());
        }
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
        let (namespace, params) =
            (Namespace { metadata, ..Default::default() }, PostParams::default());
        or_already(patiently(|| api.create(&params, &namespace)).await, 409)
            .map_err(failed_to(format!("create the namespace {name}")))
    }

    /// The objects of one kind in the namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }
}

fn ambient_kubeconfigs() -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.retain(|file| file.is_file());
    files
}

async fn configure(
    files: Vec<PathBuf>,
    mut context: Option<String>,
    namespace: &Option<String>,
) -> anyhow::Result<(Config, Cluster)> {
    let mut config = if files.is_empty() {
        Config::incluster()
            .ok()
            .context("found no kubeconfig; pass --kubeconfig, or set KUBECONFIG")?
    } else {
        let mut merged = Kubeconfig::default();
        for file in &files {
            merged = Kubeconfig::read_from(file)
                .and_then(|next| merged.merge(next))
                .with_context(|| format!("cannot use the kubeconfig {}", file.display()))?;
        }
        context = context.or(merged.current_context.clone());
        let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
        Config::from_custom_kubeconfig(merged, &options)
            .await
            .context("cannot use the kubeconfig; check --context")?
    };
    config.default_namespace = namespace.clone().unwrap_or(config.default_namespace);
    config.connect_timeout = Some(FIRST_ANSWER);
    // Watches and logs may be silent for hours; requests get their limits one by one.
    config.read_timeout = None;
    let fingerprint = |certificates| names::derive("", &format!("{certificates:?}"), 0);
    let cluster = Cluster {
        server: config.cluster_url.to_string().trim_end_matches('/').to_owned(),
        authority: config.root_cert.as_ref().map(fingerprint),
        namespace: config.default_namespace.clone(),
        kubeconfig: files.iter().flat_map(std::path::absolute).collect(),
        context,
    };
    Ok((config, cluster))
}

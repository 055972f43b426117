//! Lets Bottlerocket machines join a kubeadm cluster, and takes them out again.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::{Node, Secret, Service};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_agent::Context;
use tokio::runtime::Runtime;

use crate::agents::shared::OWNER_TAG;
use crate::agents::shared::values::Base64;

const SYSTEM_NAMESPACE: &str = "kube-system";
const API_PORT: u16 = 6443;
const CALL_LIMIT: Duration = Duration::from_mins(1);
const TOKEN_LIFE: Duration = Duration::from_hours(24);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    name: Option<String>,
    control_plane_endpoint_ip: Option<String>,
    kubeconfig_base64: Base64,
}

pub struct Cluster<'a> {
    config: &'a Config,
    context: &'a Context,
    entry: kube::config::Cluster,
    client: Client,
    runtime: Runtime,
}

/// The settings with which a machine joins, and the bootstrap token that they rely on.
pub struct Invitation {
    pub settings: Value,
    token: Secret,
}

impl<'a> Cluster<'a> {
    pub fn connect(config: &'a Config, context: &'a Context) -> Result<Self> {
        // The parser's own error could quote a key.
        let kubeconfig =
            Kubeconfig::from_yaml(&String::from_utf8_lossy(&config.kubeconfig_base64.0))
                .map_err(|_| anyhow!("cluster.kubeconfigBase64 does not hold a kubeconfig"))?;
        let entry = current_cluster(&kubeconfig)
            .context("cluster.kubeconfigBase64 has no cluster in its current context")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async {
            let options = KubeConfigOptions::default();
            let mut settings = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            settings.read_timeout = Some(CALL_LIMIT);
            anyhow::Ok(Client::try_from(settings)?)
        })?;
        Ok(Self { config, context, entry, client, runtime })
    }

    /// Changes nothing in the cluster.
    pub fn invitation(&self) -> Result<Invitation> {
        let (id, secret) = (random_word(6)?, random_word(16)?);
        let api_server = match &self.config.control_plane_endpoint_ip {
            Some(host) => match host.parse::<IpAddr>() {
                Ok(address) => format!("https://{}", SocketAddr::new(address, API_PORT)),
                Err(_) if host.contains("://") => host.clone(),
                Err(_) => format!("https://{host}:{API_PORT}"),
            },
            None => self.entry.server.clone().context("the kubeconfig names no server")?,
        };
        let certificate = self.entry.certificate_authority_data.as_ref();
        let certificate =
            certificate.context("the kubeconfig has no certificate-authority-data")?;
        let labels = json!({OWNER_TAG: self.context.id()});
        let mut kubernetes = json!({
            "api-server": api_server,
            "cluster-certificate": certificate,
            "cluster-dns-ip": self.dns_address()?,
            "bootstrap-token": format!("{id}.{secret}"),
            "node-labels": labels,
        });
        if let Some(name) = &self.config.name {
            kubernetes["cluster-name"] = json!(name);
        }
        let token = json!({
            "metadata": {"name": format!("bootstrap-token-{id}"), "labels": labels},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id,
                "token-secret": secret,
                "expiration": format!("{:.0}", jiff::Timestamp::now() + TOKEN_LIFE),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        });
        Ok(Invitation {
            settings: json!({"kubernetes": kubernetes}),
            token: serde_json::from_value(token)?,
        })
    }

    pub fn accept(&self, invitation: &Invitation) -> Result<()> {
        let created =
            self.runtime.block_on(self.secrets().create(&PostParams::default(), &invitation.token));
        created.map(drop).context("cannot create a bootstrap token in the cluster")
    }

    /// Deletes the token, and the Nodes that joined with it.
    pub fn forget_machines(&self) -> Result<()> {
        let ours = ListParams::default().labels(&format!("{OWNER_TAG}={}", self.context.id()));
        let (nodes, how) = (Api::<Node>::all(self.client.clone()), DeleteParams::default());
        self.runtime.block_on(async {
            let token = self.secrets().delete_collection(&how, &ours).await;
            token.context("the machines are gone, but their bootstrap token cannot be deleted")?;
            let nodes = nodes.delete_collection(&how, &ours).await;
            nodes.map(drop).context("the machines are gone, but their Nodes cannot be deleted")
        })
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), SYSTEM_NAMESPACE)
    }

    fn dns_address(&self) -> Result<String> {
        let services = Api::<Service>::namespaced(self.client.clone(), SYSTEM_NAMESPACE);
        let dns = ListParams::default().labels("k8s-app=kube-dns");
        let found = self
            .runtime
            .block_on(services.list(&dns))
            .context("cannot list the cluster's Services")?;
        let address = found.into_iter().find_map(|service| service.spec?.cluster_ip);
        address.context("the cluster has no Service labelled k8s-app=kube-dns in kube-system")
    }
}

fn current_cluster(kubeconfig: &Kubeconfig) -> Option<kube::config::Cluster> {
    let current = kubeconfig.current_context.as_ref()?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == *current)?.context.as_ref()?;
    kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?.cluster.clone()
}

/// Lowercase letters and digits, as a bootstrap token needs, from the system's secure source.
fn random_word(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(bytes.into_iter().filter_map(|byte| char::from_digit(u32::from(byte % 32), 32)).collect())
}

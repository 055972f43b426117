//! Lets Bottlerocket machines join a kubeadm cluster, and takes them out again.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context as _, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_agent::Context;

use crate::agents::shared::OWNER_TAG;
use crate::agents::shared::kubernetes::{self, Kube, NODES, addresses_of, is_ready, within};
use crate::agents::shared::values::Base64;
use crate::agents::shared::wait::{until_none, wait_for};

const SYSTEM_NAMESPACE: &str = "kube-system";
const API_PORT: u16 = 6443;
const JOIN_LIMIT: Duration = Duration::from_mins(15);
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
    pub kube: Kube<'a>,
}

/// The settings with which a machine joins, and the bootstrap token that they rely on.
pub struct Invitation {
    pub settings: Value,
    token: Value,
}

impl<'a> Cluster<'a> {
    pub fn connect(config: &'a Config, context: &'a Context) -> Result<Self> {
        let kube = Kube::new(&config.kubeconfig_base64.0, "cluster.kubeconfigBase64", None)?;
        let entry = kube.entry().cloned();
        let entry =
            entry.context("cluster.kubeconfigBase64 has no cluster in its current context")?;
        Ok(Self { config, context, entry, kube })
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
        let mut token = json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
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
        kubernetes::claim(&mut token, self.context);
        Ok(Invitation { settings: json!({"kubernetes": kubernetes}), token })
    }

    pub fn accept(&self, invitation: &Invitation) -> Result<()> {
        let created = self.kube.create(&within(SYSTEM_NAMESPACE, "secrets"), &invitation.token);
        created.map(drop).context("cannot create a bootstrap token in the cluster")
    }

    pub fn wait_until_joined(&self, names: &[String], addresses: &[String]) -> Result<()> {
        wait_for(self.context, "the machines to join the cluster", JOIN_LIMIT, || {
            let nodes = self.kube.list(NODES, "")?;
            let has_joined = |address: &String| {
                nodes
                    .iter()
                    .filter(|it| is_ready(it))
                    .flat_map(addresses_of)
                    .any(|it| it["address"] == *address)
            };
            let missing = names.iter().zip(addresses).filter(|(_, address)| !has_joined(address));
            until_none(
                "no Node is Ready for",
                missing.map(|(name, address)| format!("{name} at {address}")),
            )
        })
    }

    /// Deletes the token, and the Nodes that joined with it.
    pub fn forget_machines(&self) -> Result<()> {
        let ours = kubernetes::ours(self.context);
        let token = self.kube.delete_all(&within(SYSTEM_NAMESPACE, "secrets"), &ours);
        token.context("the machines are gone, but their bootstrap token cannot be deleted")?;
        let nodes = self.kube.delete_all(NODES, &ours);
        nodes.context("the machines are gone, but their Nodes cannot be deleted")
    }

    fn dns_address(&self) -> Result<String> {
        let found = self.kube.list(&within(SYSTEM_NAMESPACE, "services"), "k8s-app=kube-dns")?;
        let address = found.iter().find_map(|service| service["spec"]["clusterIP"].as_str());
        let address = address.map(String::from);
        address.context("the cluster has no Service labelled k8s-app=kube-dns in kube-system")
    }
}

/// Lowercase letters and digits, as a bootstrap token needs, from the system's secure source.
fn random_word(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(bytes.into_iter().filter_map(|byte| char::from_digit(u32::from(byte % 32), 32)).collect())
}

//! Where a document comes from or goes to: a file, `-`, `https://` or `cm://`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;
use testrig_core::names::{is_dns_label, is_dns_subdomain};
use testrig_core::yaml::FILE_LIMIT;
use testrig_kube::connection::Connection;
use testrig_kube::requests::{failed_to, once};
use ureq::tls::{RootCerts, TlsConfig};

use super::LazyCluster;
use crate::exit::Failure;
use crate::input::read_bounded;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Clone)]
pub enum Place {
    /// Also `-`.
    File(PathBuf),
    Url(http::Uri),
    ConfigMap(ConfigMapName),
}

#[derive(Clone)]
pub struct ConfigMapName {
    namespace: String,
    name: String,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once("://") {
            None => Ok(Self::File(text.into())),
            Some(("https", _)) => text.parse().map(Self::Url).or(Err("this is not a valid URL")),
            Some(("cm", path)) => match path.split_once('/') {
                Some((namespace, name)) if is_dns_label(namespace) && is_dns_subdomain(name) => {
                    let (namespace, name) = (namespace.to_owned(), name.to_owned());
                    Ok(Self::ConfigMap(ConfigMapName { namespace, name }))
                }
                _ => Err("a ConfigMap is written cm://NAMESPACE/NAME"),
            },
            Some(_) => Err("give a path, -, https://… or cm://NAMESPACE/NAME"),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if self.is_stdin() => f.write_str("stdin"),
            Self::File(path) => path.display().fmt(f),
            // Without the user and the query, which may be credentials.
            Self::Url(url) => {
                let authority = url.authority().map_or("", |it| it.as_str());
                write!(f, "https://{}{}", authority.rsplit('@').next().unwrap_or(""), url.path())
            }
            Self::ConfigMap(ConfigMapName { namespace, name }) => {
                write!(f, "cm://{namespace}/{name}")
            }
        }
    }
}

impl Place {
    pub fn is_stdin(&self) -> bool {
        matches!(self, Self::File(path) if path.as_os_str() == "-")
    }

    /// `noun` is the stem of the key to look for in a ConfigMap.
    pub async fn read(&self, noun: &str, cluster: &LazyCluster) -> Result<Vec<u8>, Failure> {
        let bytes = match self {
            Self::File(path) => read_bounded(path).map_err(Into::into),
            Self::Url(url) => tokio::task::block_in_place(|| download(url)),
            Self::ConfigMap(name) => match name.get(cluster.connect().await?).await? {
                Some(config_map) => pick_document(config_map.data.unwrap_or_default(), noun),
                None => Err(anyhow::anyhow!("there is no such ConfigMap")),
            },
        };
        bytes.map_err(|cause| {
            Failure::bad_input(format!("{self}: cannot read the {noun}: {cause:#}"))
        })
    }
}

impl ConfigMapName {
    async fn get(&self, connection: &Connection) -> anyhow::Result<Option<ConfigMap>> {
        let api = Api::namespaced(connection.client.clone(), &self.namespace);
        once(api.get_opt(&self.name))
            .await
            .map_err(failed_to(format!("read the ConfigMap {}", self.name)))
    }

    pub async fn write(
        &self,
        connection: &Connection,
        key: &str,
        text: &str,
    ) -> anyhow::Result<()> {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "data": {key: text},
        });
        if self.namespace == connection.namespace() {
            connection.ensure_namespace().await?;
        }
        testrig_kube::validation::apply(connection, &[manifest]).await
    }
}

fn pick_document(mut data: BTreeMap<String, String>, noun: &str) -> anyhow::Result<Vec<u8>> {
    if let Some(text) = EXTENSIONS.iter().find_map(|it| data.remove(&format!("{noun}.{it}"))) {
        return Ok(text.into_bytes());
    }
    let keys = Vec::from_iter(data.keys().map(String::as_str)).join(", ");
    // AICR keeps keys such as `format` and `timestamp` beside the document.
    if data.len() > 1 {
        data.retain(|key, _| key.rsplit_once('.').is_some_and(|(_, it)| EXTENSIONS.contains(&it)));
    }
    match data.pop_first() {
        Some((_, text)) if data.is_empty() => Ok(text.into_bytes()),
        _ => anyhow::bail!("it needs the key {noun}.yaml, or only one document; it has [{keys}]"),
    }
}

/// Up to one byte past the limit on input files.
fn download(url: &http::Uri) -> anyhow::Result<Vec<u8>> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds statically")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(ring);
    let config = ureq::Agent::config_builder()
        .https_only(true)
        .tls_config(tls.build())
        .timeout_global(Some(DOWNLOAD_TIMEOUT));
    let body = config.build().new_agent().get(url).call()?.into_body();
    let mut bytes = Vec::new();
    body.into_reader().take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_map_gives_the_named_document_or_its_only_one() {
        let picked = |keys: &[&str]| {
            let data = keys.iter().map(|key| (key.to_string(), key.to_string())).collect();
            pick_document(data, "snapshot").ok().map(|bytes| String::from_utf8(bytes).unwrap())
        };
        assert_eq!(picked(&["a.yaml", "snapshot.json"]).unwrap(), "snapshot.json");
        assert_eq!(picked(&["format", "a.yaml"]).unwrap(), "a.yaml");
        assert_eq!(picked(&["anything"]).unwrap(), "anything");
        assert_eq!([picked(&["a.yaml", "b.yaml"]), picked(&[])], [None, None]);
    }
}

//! `helm`: a chart's release, in a namespace of its own.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};
use testrig_core::names::LABEL_LIMIT;

use super::shared::aws::{Access, Aws};
use super::shared::config::{Checked, Fields};
use super::shared::findings::Findings;
use super::shared::helm::{Chart, Release};
use super::shared::kubernetes::{Kube, NAMESPACES, within};
use super::shared::scratch::Scratch;
use super::shared::tool::announce;
use super::shared::values::{Base64, Document, Limit};
use super::shared::{OWNER_TAG, survey, unique_name};

const READY_LIMIT: Duration = Duration::from_mins(5);
const QUOTED_PODS: usize = 5;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    kubeconfig_base64: Base64,
    chart: String,
    repository: Option<String>,
    version: Option<String>,
    values: Option<Document>,
    release_name: Option<String>,
    ready_timeout: Option<Limit>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {}

impl Config {
    fn kube<'a>(&self, aws: Option<&'a Aws<'a>>) -> Result<Kube<'a>> {
        Kube::new(&self.kubeconfig_base64.0, "kubeconfigBase64", aws)
    }

    fn release<'a>(
        &self,
        aws: Option<&'a Aws<'a>>,
        scratch: &'a Scratch,
        context: &'a Context,
    ) -> Result<Release<'a>> {
        // Charts name what is cluster-wide after the release, so by default no two runs share it.
        let name = self
            .release_name
            .clone()
            .unwrap_or_else(|| unique_name("", context, Release::NAME_LIMIT));
        Release::new([name, namespace(context)], &self.kubeconfig_base64.0, aws, scratch, context)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    namespace: String,
    release_name: String,
}

#[derive(Default)]
pub struct Helm;

impl Create for Helm {
    type Config = Checked<Config>;
    /// The cluster's server.
    type Memo = String;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<String>,
        context: &Context,
    ) -> Result<Outputs> {
        let (aws, scratch) = (Aws::if_asked(&config.access, context)?, Scratch::new(context)?);
        let release = config.release(aws.as_ref(), &scratch, context)?;
        let (kube, namespace) = (config.kube(aws.as_ref())?, release.namespace.clone());
        // This also fails, before anything is owed, when the cluster cannot be reached.
        ensure!(
            kube.get(NAMESPACES, &namespace)?.is_none(),
            "the namespace {namespace} already exists"
        );

        memo.save(&kube.server())?;
        kube.create_namespace(&namespace, context)?;
        let chart = Chart {
            reference: &config.chart,
            repository: config.repository.as_deref(),
            version: config.version.as_deref(),
            values: config.values.as_ref().map(|it| it.0.clone()).unwrap_or_default().into(),
        };
        release.install(&chart, config.ready_timeout.map_or(READY_LIMIT, |it| it.0)).map_err(
            |error| {
                // helm says that it waited, and not why.
                let pods = kube.list(&within(&namespace, "pods"), "").unwrap_or_default();
                let troubled = pods.iter().filter(|it| survey::is_troubled(it)).take(QUOTED_PODS);
                anyhow!(
                    troubled
                        .fold(format!("{error:#}"), |all, pod| all + "\n" + &survey::pod_line(pod))
                )
            },
        )?;
        Ok(Outputs { namespace, release_name: release.name })
    }
}

impl Destroy for Helm {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        server: Option<String>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let (aws, scratch) = (Aws::if_asked(&config.access, context)?, Scratch::new(context)?);
        let (kube, name) = (config.kube(aws.as_ref())?, namespace(context));
        kube.ensure_is_at(server.as_deref())?;
        let found = kube.get(NAMESPACES, &name)?.unwrap_or_default();
        if found["metadata"]["labels"][OWNER_TAG] != context.id() {
            return Ok(());
        }
        // The namespace holds helm's record of what is outside it, so it goes last.
        config.release(aws.as_ref(), &scratch, context)?.uninstall()?;
        announce(context, format!("Deleting the namespace {name}"));
        kube.remove_namespace(&name, context)?;
        Ok(context.check_cancelled()?)
    }
}

impl Diagnose for Helm {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        _: Option<String>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let aws = Aws::if_asked(&config.access, context)?;
        let mut findings = Findings::new(context);
        survey::namespace(&config.kube(aws.as_ref())?, &namespace(context), &mut findings);
        findings.conclude()
    }
}

fn namespace(context: &Context) -> String {
    unique_name("", context, LABEL_LIMIT)
}

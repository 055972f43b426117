//! Installs and removes releases with `helm`, version 3.13 or later.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use testrig_agent::Context;

use super::aws::Aws;
use super::scratch::Scratch;
use super::tool::{Tool, announce, log};

/// Each would send helm to another cluster than the kubeconfig's, or as someone else.
const OVERRIDES: [&str; 5] = [
    "HELM_KUBEAPISERVER",
    "HELM_KUBECONTEXT",
    "HELM_KUBETOKEN",
    "HELM_KUBEASUSER",
    "HELM_KUBEASGROUPS",
];

pub struct Release<'a> {
    pub name: String,
    pub namespace: String,
    helm: Tool<'a>,
    aws: Option<&'a Aws<'a>>,
    scratch: &'a Scratch,
    context: &'a Context,
}

pub struct Chart<'a> {
    pub reference: &'a str,
    pub repository: Option<&'a str>,
    pub version: Option<&'a str>,
    pub values: Value,
}

impl<'a> Release<'a> {
    /// The most characters in a release's name.
    pub const NAME_LIMIT: usize = 53;

    /// Changes nothing yet.
    pub fn new(
        [name, namespace]: [String; 2],
        kubeconfig: &[u8],
        aws: Option<&'a Aws<'a>>,
        scratch: &'a Scratch,
        context: &'a Context,
    ) -> Result<Self> {
        let helm = Tool::find(&["helm"], context)?
            .envs(OVERRIDES.map(|name| (name, None)))
            .env("KUBECONFIG", scratch.write("helm-kubeconfig", kubeconfig)?)
            .env("KUBECACHEDIR", scratch.path("cache").display().to_string());
        Ok(Self { name, namespace, helm, aws, scratch, context })
    }

    /// Ends when the release is ready.
    pub fn install(&self, chart: &Chart, limit: Duration) -> Result<()> {
        announce(self.context, format!("Installing {} in {}", self.name, self.namespace));
        // In a file, values stay what they are, and out of the command line.
        let values = self.scratch.write("values.json", chart.values.to_string())?;
        let mut flags = vec![
            format!("--values={values}"),
            "--wait-for-jobs".into(),
            format!("--timeout={}s", limit.as_secs()),
        ];
        flags.extend(chart.repository.map(|url| format!("--repo={url}")));
        flags.extend(chart.version.map(|version| format!("--version={version}")));
        self.run("install", &flags, &[&self.name, chart.reference])
    }

    pub fn uninstall(&self) -> Result<()> {
        announce(self.context, format!("Uninstalling {}", self.name));
        let run = |more: &[&str]| {
            self.run("uninstall", &[&["--ignore-not-found"], more].concat(), &[&self.name])
        };
        run(&[]).or_else(|error| {
            // A hook that cannot succeed must not keep the rest for ever.
            log(format!("{error:#}\nTrying again without the chart's hooks"));
            run(&["--no-hooks"])
        })
    }

    fn run(&self, verb: &str, flags: &[impl AsRef<str>], operands: &[&str]) -> Result<()> {
        let helm = self.aws.map_or_else(|| Ok(self.helm.clone()), |aws| aws.equip(&self.helm))?;
        let namespace = format!("--namespace={}", self.namespace);
        let mut args = vec![verb, &namespace, "--wait"];
        args.extend(flags.iter().map(AsRef::as_ref));
        helm.run(&[&args[..], &["--"], operands].concat())
    }
}

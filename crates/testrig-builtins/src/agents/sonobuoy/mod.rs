//! `sonobuoy`: Kubernetes's end-to-end tests, or another plugin that writes JUnit.

mod config;
mod results;
mod strays;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::Value;
use testrig_agent::{Case, Context, Outcome, Runner, Status};

use self::config::Config;
use self::results::{WHOLE_SUITE, is_hook, read_cases, verify};
use self::strays::Strays;
use super::shared::aws::Aws;
use super::shared::config::Checked;
use super::shared::kubernetes::Kube;
use super::shared::scratch::Scratch;
use super::shared::tool::{Tool, announce};
use super::shared::wait::{NO_LIMIT, Seen, retry, wait_for};
use super::shared::{items, leftovers, unique_name};

/// How long the API server may fail, or Sonobuoy's pod wait for a node, before the test gives up.
const OUTAGE_LIMIT: Duration = Duration::from_mins(10);
const RETRIEVE_LIMIT: Duration = Duration::from_mins(3);

#[derive(Default)]
pub struct Sonobuoy;

impl Runner for Sonobuoy {
    type Config = Checked<Config>;

    fn run(&self, Checked(config): Checked<Config>, context: &Context) -> Result<Outcome> {
        let scratch = Scratch::new(context)?;
        let tool = Tool::find(&["sonobuoy"], context)?;
        let aws = Aws::if_asked(&config.access, context)?;
        let session = Session {
            tool,
            aws: aws.as_ref(),
            kubeconfig: scratch.write("kubeconfig", &config.kubeconfig_base64.0)?,
            // In a namespace of its own, the run neither meets nor deletes anyone else's.
            namespace: unique_name("sonobuoy-", context, 63),
            context,
        };
        // When a hook failed or Ginkgo stopped early, tests never ran, so all of them are needed.
        let needs_all = |names: &[String]| names.iter().any(|it| is_hook(it) || it == WHOLE_SUITE);
        let failed = context.failed_cases().filter(|names| !needs_all(names));
        let mut args = config.run_args(failed);
        if let Some(registries) = &config.e2e_repo_config_base64 {
            args.insert(
                0,
                format!("--e2e-repo-config={}", scratch.write("registries.yaml", &registries.0)?),
            );
        }
        let kube = || Kube::new(&config.kubeconfig_base64.0, "kubeconfigBase64", aws.as_ref());
        let strays = config.is_e2e().then(|| kube().and_then(Strays::watch));

        let mut cases = session.run(&args);
        let is_cut_short = cases.iter().flatten().any(|case| case.name == WHOLE_SUITE);
        if let Ok(cases) = &mut cases {
            // The others were left out here, and keep their earlier results.
            cases.retain(|case| failed.is_none() || case.status != Status::Skipped);
            if !is_cut_short && context.failed_cases().is_some() && context.should_run(WHOLE_SUITE)
            {
                cases.push(Case::passed(WHOLE_SUITE));
            }
        }
        let namespace = session.namespace.clone();
        let mut errors = Vec::from_iter(session.delete_at_last().err());
        if let Some(strays) = strays.filter(|_| is_cut_short || context.is_cancelled()) {
            let deleted = strays.and_then(|strays| strays.delete(&namespace));
            errors.extend(deleted.context("namespaces labelled e2e-run may still exist").err());
        }
        leftovers::conclude(cases, errors)
    }
}

struct Session<'a> {
    tool: Tool<'a>,
    aws: Option<&'a Aws<'a>>,
    kubeconfig: String,
    namespace: String,
    context: &'a Context,
}

impl<'a> Session<'a> {
    /// An EKS kubeconfig runs `aws eks get-token`, which needs credentials all through a long run.
    fn tool(&self) -> Result<Tool<'a>> {
        self.aws.map_or_else(|| Ok(self.tool.clone()), |aws| aws.equip(&self.tool))
    }

    fn args(&self, verb: &str, more: &[impl AsRef<str>]) -> Vec<String> {
        let place = [
            format!("--kubeconfig={}", self.kubeconfig),
            format!("--namespace={}", self.namespace),
        ];
        let more = more.iter().map(|arg| arg.as_ref().to_owned());
        [verb.to_owned()].into_iter().chain(place).chain(more).collect()
    }

    fn run(&self, args: &[String]) -> Result<Vec<Case>> {
        if self.context.attempt() > 1 {
            // An attempt that was killed has left its namespace.
            self.tool()?.run(&self.args("delete", &["--wait=10"]))?;
        }
        announce(self.context, format!("Starting Sonobuoy in the namespace {}", self.namespace));
        // Its own `--wait` gives up at the first error from the API server.
        self.tool()?.run(&self.args("run", args))?;
        let status = wait_for(self.context, "Sonobuoy to finish", NO_LIMIT, || {
            let status =
                retry(self.context, "Sonobuoy's status", OUTAGE_LIMIT, |_| true, || self.status())?;
            let is_over = status["status"] == "complete" || status["status"] == "failed";
            Ok(if is_over { Seen::Done(status) } else { Seen::Still(progress(&status)) })
        })?;

        let folder = self.context.results_dir().display().to_string();
        let retrieve = || self.tool()?.capture(&self.args("retrieve", &[&folder]));
        let files = retry(self.context, "the results", RETRIEVE_LIMIT, |_| true, retrieve)?;
        let archive = files.lines().rfind(|line| line.ends_with(".tar.gz"));
        let archive = archive.context("`sonobuoy retrieve` named no archive")?;
        let cases =
            read_cases(Path::new(archive)).with_context(|| format!("cannot read {archive}"))?;
        verify(&status, &cases).map(|()| cases)
    }

    fn status(&self) -> Result<Value> {
        let (tool, args) = (self.tool()?, self.args("status", &["--json"]));
        let output = tool.output(&args)?;
        // For a run that has failed, it prints the status and exits 1.
        serde_json::from_slice(&output.stdout).or_else(|_| {
            tool.check(&args, output.status, &String::from_utf8_lossy(&output.stderr))?;
            bail!("`sonobuoy status` gave no JSON")
        })
    }

    /// Deletes the run, also after a cancellation.
    fn delete_at_last(self) -> Result<()> {
        if let Some(aws) = self.aws {
            aws.begin_cleanup();
        }
        let session = Self { tool: self.tool.for_cleanup(), ..self };
        // The grace period is too short to wait for a namespace.
        let wait = if session.context.is_cancelled() { "--wait=0" } else { "--wait=10" };
        let delete = || session.tool()?.run(&session.args("delete", &[wait]));
        let deleted = delete().or_else(|_| delete());
        deleted.with_context(|| format!("the namespace {} may still exist", session.namespace))
    }
}

fn progress(status: &Value) -> String {
    let mut reports = items(&status["plugins"]).map(|plugin| &plugin["progress"]);
    match reports.find(|progress| progress.is_object()) {
        Some(progress) => {
            let failed = items(&progress["failures"]).count();
            format!("{} of {} done, {failed} failed", progress["completed"], progress["total"])
        }
        None => format!("Sonobuoy is {}", status["status"].as_str().unwrap_or("starting")),
    }
}

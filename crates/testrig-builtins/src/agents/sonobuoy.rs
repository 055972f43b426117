//! `sonobuoy`: Kubernetes's end-to-end tests, or another plugin that writes JUnit.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use flate2::read::GzDecoder;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use testrig_agent::{Case, Context, Outcome, Runner, Status};
use testrig_core::outcome;

use super::shared::aws::{self, Access, Aws};
use super::shared::config::{Checked, Fields, Given};
use super::shared::scratch::Scratch;
use super::shared::tool::{Tool, announce};
use super::shared::values::{Base64, Version};
use super::shared::wait::{NO_LIMIT, retry, wait_for};
use super::shared::{items, leftovers, unique_name};

/// How long the API server may fail, or Sonobuoy's pod wait for a node, before the test gives up.
const OUTAGE_LIMIT: Duration = Duration::from_mins(10);
const RETRIEVE_LIMIT: Duration = Duration::from_mins(3);
/// Ginkgo 2 puts this before a test's name in JUnit, but does not match a focus against it.
const TEST_PREFIX: &str = "[It] ";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    kubeconfig_base64: Base64,
    plugin: Option<String>,
    mode: Option<Mode>,
    kubernetes_version: Option<Version>,
    kube_conformance_image: Option<String>,
    sonobuoy_image: Option<String>,
    focus: Option<String>,
    skip: Option<String>,
    #[serde(flatten)]
    access: Access,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Quick,
    NonDisruptiveConformance,
    CertifiedConformance,
    ConformanceLite,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        for field in ["focus", "skip"] {
            if given.has(field) && given.is("mode", "conformance-lite") {
                given.refuse(field, "cannot be given with the mode `conformance-lite`");
            }
        }
    }
}

impl Config {
    fn run_args(&self, failed: Option<&[String]>) -> Vec<String> {
        let mut args = vec![format!("--plugin={}", self.plugin.as_deref().unwrap_or("e2e"))];
        args.extend(self.selection(failed));
        let version =
            self.kubernetes_version.as_ref().map(|it| format!("--kubernetes-version=v{}", it.0));
        let image =
            self.kube_conformance_image.as_ref().map(|it| format!("--kube-conformance-image={it}"));
        args.extend(image.or(version));
        args.extend(self.sonobuoy_image.as_ref().map(|it| format!("--sonobuoy-image={it}")));
        args
    }

    /// Sonobuoy refuses `--mode` beside a focus or a skip, so then the mode is spelled out.
    fn selection(&self, failed: Option<&[String]>) -> Vec<String> {
        const CONFORMANCE: &str = r"\[Conformance\]";
        let (name, focus, skip) = match self.mode.unwrap_or(Mode::NonDisruptiveConformance) {
            Mode::Quick => ("quick", "Pods should be submitted and removed", None),
            Mode::CertifiedConformance => ("certified-conformance", CONFORMANCE, None),
            Mode::ConformanceLite => ("conformance-lite", CONFORMANCE, None),
            Mode::NonDisruptiveConformance => {
                let disruptive = r"\[Disruptive\]|NoExecuteTaintManager";
                ("non-disruptive-conformance", CONFORMANCE, Some(disruptive))
            }
        };
        let Some(focus) = (failed.map(focus_on).or_else(|| self.focus.clone()))
            .or_else(|| self.skip.is_some().then(|| focus.to_owned()))
        else {
            return vec![format!("--mode={name}")];
        };
        let skip = Vec::from_iter(skip.into_iter().chain(self.skip.as_deref())).join("|");
        vec![format!("--e2e-focus={focus}"), format!("--e2e-skip={skip}")]
    }
}

fn focus_on(names: &[String]) -> String {
    // A quote does not survive the way into the plugin's pod.
    let pattern =
        |name: &String| regex::escape(name.trim_start_matches(TEST_PREFIX)).replace('"', ".");
    Vec::from_iter(names.iter().map(pattern)).join("|")
}

/// Ginkgo reports a suite's setup and teardown as cases, which pass even when no test ran.
fn is_hook(name: &str) -> bool {
    let kind = name.strip_prefix('[').map_or(name, |rest| rest.split(']').next().unwrap_or(rest));
    let kind = kind.trim_start_matches("Synchronized").trim_start_matches("Report");
    ["BeforeSuite", "AfterSuite", "DeferCleanup (Suite)"].contains(&kind)
}

#[derive(Default)]
pub struct Sonobuoy;

impl Runner for Sonobuoy {
    type Config = Checked<Config>;

    fn run(&self, Checked(config): Checked<Config>, context: &Context) -> Result<Outcome> {
        let scratch = Scratch::new(context)?;
        let Access { region, assume_role } = &config.access;
        let is_eks =
            region.is_some() || assume_role.is_some() || context.secret(aws::SECRET_ROLE).is_some();
        let session = Session {
            tool: Tool::find(&["sonobuoy"], context)?,
            aws: is_eks.then(|| Aws::new(&config.access, context)).transpose()?,
            kubeconfig: scratch.write("kubeconfig", &config.kubeconfig_base64.0)?,
            // In a namespace of its own, the run neither meets nor deletes anyone else's.
            namespace: unique_name("sonobuoy-", context, 63),
            context,
        };
        // When a hook failed, the tests behind it never ran, so all of them are needed.
        let failed = context.failed_cases().filter(|names| !names.iter().any(|name| is_hook(name)));

        let mut cases = session.run(&config.run_args(failed));
        if let (Ok(cases), Some(_)) = (&mut cases, failed) {
            // The others were left out here, and keep their earlier results.
            cases.retain(|case| case.status != Status::Skipped);
        }
        leftovers::conclude(cases, session.delete_at_last().err())
    }
}

struct Session<'a> {
    tool: Tool<'a>,
    aws: Option<Aws<'a>>,
    kubeconfig: String,
    namespace: String,
    context: &'a Context,
}

impl<'a> Session<'a> {
    /// An EKS kubeconfig runs `aws eks get-token`, which needs credentials all through a long run.
    fn tool(&self) -> Result<Tool<'a>> {
        self.aws.as_ref().map_or_else(|| Ok(self.tool.clone()), |aws| aws.equip(&self.tool))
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
            self.context.progress(progress(&status));
            Ok((status["status"] == "complete" || status["status"] == "failed").then_some(status))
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
        let tool = self.tool.for_cleanup();
        let session = Self { tool, aws: self.aws.map(Aws::for_cleanup), ..self };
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

/// Refuses results that could pass although the tests did not all run.
fn verify(status: &Value, cases: &[Case]) -> Result<()> {
    let has_failed_case = cases.iter().any(|case| case.status == Status::Failed);
    for plugin in items(&status["plugins"]) {
        let name = plugin["plugin"].as_str().unwrap_or_default();
        ensure!(
            plugin["status"] == "complete",
            "the plugin {name} did not finish; see the archive"
        );
        let result = plugin["result-status"].as_str().unwrap_or_default();
        ensure!(
            has_failed_case || !["failed", "timeout"].contains(&result),
            "the plugin {name} reports `{result}`, though no case failed; see the archive"
        );
    }
    ensure!(status["status"] == "complete", "Sonobuoy failed; see the archive");
    let has_run_a_test = cases.iter().any(|it| it.status == Status::Passed && !is_hook(&it.name));
    ensure!(
        has_run_a_test || has_failed_case,
        "no case executed; check `mode`, `focus` and `skip`"
    );
    Ok(())
}

/// The cases of every JUnit file under `plugins/NAME/results/`.
fn read_cases(archive: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let parts = Vec::from_iter(path.iter().filter_map(OsStr::to_str).filter(|it| *it != "."));
        if matches!(parts[..], ["plugins", _, "results", .., file] if file.ends_with(".xml")) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            let read = testrig_report::read::junit(&bytes).with_context(|| parts.join("/"))?;
            cases.extend(read.into_iter().map(convert));
        }
    }
    Ok(cases)
}

fn convert(read: outcome::Case) -> Case {
    let mut case = match read.status {
        outcome::Status::Passed => Case::passed(read.name),
        outcome::Status::Skipped => Case::skipped(read.name, read.message),
        outcome::Status::Failed | outcome::Status::Other => Case::failed(read.name, read.message),
    };
    (case.duration_ms, case.suite, case.trace) = (read.duration_ms, read.suite, read.trace);
    case
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selection(mut config: Value, failed: Option<&[String]>) -> Vec<String> {
        config["kubeconfigBase64"] = "e30=".into();
        serde_json::from_value::<Checked<Config>>(config).unwrap().0.selection(failed)
    }

    #[test]
    fn a_focus_or_skip_keeps_the_rest_of_the_mode() {
        assert_eq!(selection(json!({"mode": "quick"}), None), ["--mode=quick"]);
        assert_eq!(
            selection(json!({"skip": "DNS"}), None),
            [
                r"--e2e-focus=\[Conformance\]",
                r"--e2e-skip=\[Disruptive\]|NoExecuteTaintManager|DNS"
            ]
        );
        let certified = json!({"mode": "certified-conformance", "focus": "DNS"});
        assert_eq!(selection(certified, None), ["--e2e-focus=DNS", "--e2e-skip="]);
    }

    #[test]
    fn a_retry_matches_the_failed_names_as_text() {
        let failed = ["[It] [sig] runs \"cat\" (1+1)".to_owned(), "b|c".to_owned()];
        assert_eq!(
            selection(json!({"mode": "quick", "focus": "other"}), Some(&failed)),
            [r"--e2e-focus=\[sig\] runs .cat. \(1\+1\)|b\|c", "--e2e-skip="]
        );
    }

    #[test]
    fn hooks_alone_or_an_unfinished_plugin_are_not_a_pass() {
        let status = |state: &str, result: &str| {
            let plugin = json!({"plugin": "e2e", "status": state, "result-status": result});
            json!({"status": "complete", "plugins": [plugin]})
        };
        let hooks =
            ["[SynchronizedBeforeSuite]", "[ReportAfterSuite] Kubernetes e2e", "AfterSuite"];
        let mut cases = Vec::from(hooks.map(Case::passed));
        cases.push(Case::skipped("[It] a", ""));
        assert!(verify(&status("complete", "passed"), &cases).is_err());
        cases.push(Case::passed("[It] [AfterSuite] is only in its name"));
        assert!(verify(&status("complete", "passed"), &cases).is_ok());
        assert!(verify(&status("complete", "failed"), &cases).is_err());
        assert!(verify(&status("failed", "passed"), &cases).is_err());
    }
}

//! The agent's fields, and the flags of `sonobuoy run` that they become.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::agents::shared::aws::Access;
use crate::agents::shared::config::{Fields, Given};
use crate::agents::shared::items;
use crate::agents::shared::values::{Base64, Version};

/// Ginkgo 2 puts this before a test's name in JUnit, but does not match a focus against it.
const TEST_PREFIX: &str = "[It] ";

/// The tests wait until every node without one of these can take their pods.
const HARMLESS_TAINTS: [&str; 3] =
    ["sonobuoy", "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub kubeconfig_base64: Base64,
    plugin: Option<String>,
    mode: Option<Mode>,
    kubernetes_version: Option<Version>,
    kube_conformance_image: Option<String>,
    sonobuoy_image: Option<String>,
    focus: Option<String>,
    skip: Option<String>,
    /// TestSys's samples give it, and its agent ignores it too.
    #[serde(rename = "subnets")]
    _subnets: Option<serde_json::Value>,
    #[serde(default)]
    non_blocking_taints: Vec<String>,
    pub e2e_repo_config_base64: Option<Base64>,
    #[serde(flatten)]
    pub access: Access,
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
        // They end up among arguments that spaces separate.
        let is_key = |key: &str| key.contains("${") || !key.contains([' ', ',', '=', ':']);
        if !items(given.get("nonBlockingTaints")).filter_map(|it| it.as_str()).all(is_key) {
            given.refuse("nonBlockingTaints", "must list only the keys of taints");
        }
        for field in ["focus", "skip"] {
            if given.has(field) && given.is("mode", "conformance-lite") {
                given.refuse(field, "cannot be given with the mode `conformance-lite`");
            }
        }
    }
}

impl Config {
    pub fn is_e2e(&self) -> bool {
        self.plugin.as_deref().is_none_or(|plugin| plugin == "e2e")
    }

    pub fn run_args(&self, failed: Option<&[String]>) -> Vec<String> {
        // By itself Sonobuoy ends a run after six hours, whatever the step's `timeout` says.
        let mut args = vec!["--timeout=0".to_owned()];
        if self.is_e2e() {
            let given = self.non_blocking_taints.iter().map(String::as_str);
            let taints = Vec::from_iter(HARMLESS_TAINTS.into_iter().chain(given)).join(",");
            args.push(format!("--plugin-env=e2e.E2E_EXTRA_ARGS=--non-blocking-taints={taints}"));
        }
        args.push(format!("--plugin={}", self.plugin.as_deref().unwrap_or("e2e")));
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
        let chosen = failed.map(focus_on).or_else(|| self.focus.clone());
        if chosen.is_none() && self.skip.is_none() {
            return vec![format!("--mode={name}")];
        }
        let focus = chosen.as_deref().unwrap_or(focus);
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::agents::shared::config::Checked;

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
}

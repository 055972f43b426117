//! Runs a built-in validator as a process of this machine, against the real cluster.

use serde_json::{Value, json};
use testrig_testkit::{Cli, DEFAULT_IMAGE, Finished, Rig, settings};

/// The variable that sets how long a validator may wait.
pub const TIMEOUT: &str = "AICR_CHECK_TIMEOUT";
/// What a platform has given the validator's own pod.
pub const USER: u64 = 1_000_620_000;
pub const UNDISTURBED: &str = "karpenter.sh/do-not-disrupt";

/// For a validator that only reads.
pub fn check<'a>(rig: &'a Rig, name: &str, recipe: &Value) -> Cli<'a> {
    let path = rig.write(format!("recipe-{}.json", fastrand::u64(..)), recipe.to_string());
    rig.testrig(["validator", name])
        .env("KUBECONFIG", &rig.namespace().cluster().kubeconfig)
        .env("AICR_RECIPE_PATH", path)
        .env("AICR_NAMESPACE", rig.namespace().name())
        .env("AICR_RUN_ID", "direct")
        .env(TIMEOUT, "3m")
}

/// For one that starts pods. They take their image and their owner from a pod that never runs.
pub fn probe<'a>(rig: &'a Rig, name: &str, recipe: &Value) -> Cli<'a> {
    probe_from(&settings::image(), rig, name, recipe)
}

/// The same, with another image for testrig's own.
pub fn probe_from<'a>(image: &str, rig: &'a Rig, name: &str, recipe: &Value) -> Cli<'a> {
    let own = format!("own-{}", fastrand::u32(..));
    let container = json!({
        "name": "validator",
        "image": image,
        "securityContext": {"runAsUser": USER},
        "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}},
    });
    let metadata = json!({"name": own, "annotations": {UNDISTURBED: "true"}});
    let spec = json!({"schedulingGates": [{"name": "never"}], "containers": [container]});
    apply(rig, [json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})]);
    let images = ["TESTRIG_GPU_IMAGE", "TESTRIG_DEFAULT_IMAGE", "AICR_DRIVER_RUNTIME_IMAGE"];
    let cli = check(rig, name, recipe).env("HOSTNAME", own);
    images.into_iter().fold(cli, |cli, variable| cli.env(variable, DEFAULT_IMAGE))
}

pub fn apply(rig: &Rig, objects: impl IntoIterator<Item = Value>) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)});
    rig.namespace().apply(&list.to_string());
}

/// With `--subresource=status` if `patch` has a status and `object` is a node.
pub fn patch(rig: &Rig, object: &str, patch: Value) {
    let text = patch.to_string();
    let mut args = vec!["patch", object, "--type=merge", "-p", &text];
    args.extend(
        (object.starts_with("node/") && !patch["status"].is_null())
            .then_some("--subresource=status"),
    );
    rig.namespace().kubectl(&args);
}

/// A kind that takes any fields.
pub fn definition(api_version: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// A Deployment, DaemonSet or StatefulSet of one pod that runs `script`.
pub fn workload(kind: &str, name: &str, script: &str) -> Value {
    let container = json!({"name": "main", "image": DEFAULT_IMAGE, "args": ["sh", "-ec", script]});
    let pod = json!({"terminationGracePeriodSeconds": 0, "containers": [container]});
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

pub trait Judged {
    /// A pass may have `text` anywhere in its evidence. Any other has it in its message.
    fn assert_verdict(&self, status: &str, text: &str) -> &Self;
}

impl Judged for Finished {
    #[track_caller]
    fn assert_verdict(&self, status: &str, text: &str) -> &Self {
        let code = ["passed", "failed", "skipped", "other"].iter().position(|it| *it == status);
        self.assert_code(code.unwrap() as i32).assert_stdout_has(text);
        let message = self.stdout.lines().last().unwrap_or_default();
        assert!(
            status == "passed" || message.contains(text),
            "no {text:?} in the message of {self}"
        );
        self
    }
}

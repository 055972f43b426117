//! A run's rights, and that none of its objects outlives it.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Cli, DEFAULT_IMAGE, Rig, Running, Signal};

use super::{assert_only_reports_remain, delete_run, objects_of, shell_validator, validate_with};

/// Runs until the test lets it go.
fn waiter(name: &str) -> Value {
    let script = "trap 'echo stopped; exit 0' TERM; echo \"<$AICR_VALIDATOR_NAME $HOSTNAME $AICR_RUN_ID>\" >&2; \
                  until [ -e /tmp/go ]; do sleep 0.2; done";
    shell_validator(name, "deployment", script)
}

fn waiter_with_rules(name: &str) -> Value {
    let mut validator = waiter(name);
    validator["rules"] = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    validator
}

/// A [`waiter`] that has started.
struct Waiting<'a> {
    rig: &'a Rig,
    pod: String,
    run_id: String,
    token: String,
}

impl<'a> Waiting<'a> {
    fn find(rig: &'a Rig, run: &mut Running, name: &str) -> Self {
        let announcement = |run: &Running| {
            Some(run.stderr().split_once(&format!("<{name} "))?.1.split_once('>')?.0.to_owned())
        };
        run.wait_until(&format!("{name} to start"), |run| announcement(run).is_some());
        let announcement = announcement(run).unwrap();
        let (pod, run_id) = announcement.split_once(' ').unwrap();
        let path = "/var/run/secrets/kubernetes.io/serviceaccount/token";
        let token = rig.namespace().kubectl(&["exec", pod, "--", "cat", path]);
        Self { rig, pod: pod.into(), run_id: run_id.into(), token }
    }

    /// Whether the API allows a kubectl command to the validator's own token.
    fn may(&self, command: &str) -> bool {
        let namespace = self.rig.namespace();
        let mut config: Value = serde_json::from_str(&namespace.kubectl(&[
            "config",
            "view",
            "--minify",
            "--flatten",
            "-o",
            "json",
        ]))
        .unwrap();
        config["users"][0]["user"] = json!({"token": self.token});
        config["contexts"][0]["context"]["namespace"] = json!(namespace.name());
        let config = self.rig.write("as-validator.json", config.to_string());
        let mut kubectl = self.rig.command(&namespace.cluster().kubectl);
        let output =
            kubectl.arg("--kubeconfig").arg(config).args(command.split(' ')).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() || stderr.contains("forbidden"), "{command}: {stderr}");
        output.status.success()
    }

    /// Makes a pod and a Service as a validator would, and forgets about them.
    fn litter(&self) {
        let id = &self.run_id;
        assert!(self.may(&format!(
            "run made-{id} --image={DEFAULT_IMAGE} --labels=testrig.dev/run={id} -- sleep 600"
        )));
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 1}]},
            "metadata": {"name": format!("made-{id}"), "labels": {"testrig.dev/run": id}},
        });
        self.rig.write("service.json", service.to_string());
        assert!(self.may("create --validate=false -f service.json"));
    }

    fn release(&self) {
        // The container may end before the exec has reported back.
        let _ = self
            .rig
            .namespace()
            .command()
            .args(["exec", &self.pod, "--", "touch", "/tmp/go"])
            .output();
    }
}

fn start<'a>(rig: &'a Rig, cli: Cli, name: &str) -> (Running, Waiting<'a>) {
    let mut run = cli.spawn();
    let waiting = Waiting::find(rig, &mut run, name);
    (run, waiting)
}

#[test]
#[ignore = "needs cluster"]
fn only_allowed_rules_reach_a_secret_and_two_runs_leave_each_other_alone() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.namespace().kubectl(&["create", "secret", "generic", "key", "--from-literal=a=b"]);
    let validators = [waiter("plain"), waiter_with_rules("asks")];
    let cli = || validate_with(&rig, &validators).args(["--jobs", "2"]);
    let (mut allowed, granted) = start(&rig, cli().arg("--allow-rules"), "asks");
    let neighbour = Waiting::find(&rig, &mut allowed, "plain");
    let (mut strict, refused) = start(&rig, cli(), "asks");
    let last = Waiting::find(&rig, &mut strict, "plain");

    assert!(granted.may("get secret key") && granted.may("get nodes"));
    assert!(!neighbour.may("get secret key") && !refused.may("get secret key"));
    assert!(neighbour.may("get deployments,pods,events,crds --all-namespaces"));
    assert!(!neighbour.may(&format!("run x --image={DEFAULT_IMAGE} --dry-run=server -n default")));

    let pod = rig.namespace().get(&format!("pod/{}", neighbour.pod));
    let spec = &pod["spec"];
    assert!(
        pod["metadata"]["ownerReferences"][0]["name"].as_str().unwrap().starts_with("aicr-plain-")
    );
    assert_eq!(spec["containers"].as_array().unwrap().len(), 1);
    assert_eq!(spec["containers"][0]["name"], "validator");
    assert_eq!(spec["serviceAccountName"], format!("aicr-validator-{}", neighbour.run_id));
    assert_eq!(spec["terminationGracePeriodSeconds"], 30);
    assert!(spec["affinity"].to_string().contains("nvidia.com/gpu.present"));

    granted.litter();
    refused.litter();
    let others = objects_of(&rig, &refused.run_id);
    granted.release();
    neighbour.release();
    allowed.finish().assert_code(0);
    assert_only_reports_remain(&rig, &granted.run_id);
    assert_eq!(objects_of(&rig, &refused.run_id), others);

    refused.release();
    last.release();
    strict.finish().assert_code(0).assert_stderr_has("ignored without --allow-rules");
    assert_only_reports_remain(&rig, &refused.run_id);
}

#[test]
#[ignore = "needs cluster"]
fn ctrl_c_keeps_the_evidence_and_removes_the_rest() {
    let rig = Rig::on(Backend::Kubernetes);
    let cli = validate_with(&rig, &[waiter("waits"), waiter("never-starts")]);
    let (run, waiting) = start(&rig, cli.args(["--cluster-role", "cluster-admin"]), "waits");
    assert!(waiting.may("get secrets --all-namespaces"));
    waiting.litter();
    run.signal_group(Signal::INT);
    let report = run.finish().assert_code(130).ctrf();
    report.assert_statuses(&[("waits", "other"), ("never-starts", "other")]);
    assert_eq!(report.stdout("waits").last(), Some(&"stopped"));
    assert_eq!(
        super::stored_report(&rig, &waiting.run_id, "deployment").statuses(),
        report.statuses()
    );
    assert_only_reports_remain(&rig, &waiting.run_id);
}

#[test]
#[ignore = "needs cluster"]
fn delete_clears_up_after_a_kill_and_after_no_cleanup() {
    let rig = Rig::on(Backend::Kubernetes);
    let cli = validate_with(&rig, &[waiter_with_rules("waits")]).arg("--allow-rules");
    let (run, waiting) = start(&rig, cli, "waits");
    waiting.litter();
    run.signal(Signal::KILL);
    run.finish();
    delete_run(&rig, &waiting.run_id);

    let cli = validate_with(&rig, &[shell_validator("quick", "deployment", "true")]);
    let report = cli.arg("--no-cleanup").finish().assert_code(0).ctrf();
    let kept = objects_of(&rig, report.run_id()).join(" ");
    assert!(kept.contains("job.batch/aicr-quick-") && kept.contains("serviceaccount/"), "{kept}");
    delete_run(&rig, report.run_id());
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_set_up_that_fails_halfway_is_undone() {
    let rig = Rig::on(Backend::Kubernetes);
    let namespace = rig.namespace();
    namespace.kubectl(&[
        "create",
        "quota",
        "tight",
        "--hard=count/rolebindings.rbac.authorization.k8s.io=0",
    ]);
    let run = validate_with(&rig, &[waiter("waits")]).arg("--fail-on-error=false").finish();
    run.assert_code(3).assert_stderr_has("RoleBinding").assert_stderr_has("quota");
    let report = run.ctrf();
    report.assert_entry("waits", "other", "RoleBinding");
    assert_only_reports_remain(&rig, report.run_id());
}

#[test]
#[ignore = "needs cluster"]
fn a_runs_timeout_cancels_what_is_left_in_a_namespace_made_for_it() {
    let rig = Rig::on(Backend::Kubernetes);
    let fresh = format!("{}-new", rig.namespace().name());
    let validators = [waiter("waits"), waiter("never-starts")];
    let cli = || validate_with(&rig, &validators).args(["-n", &fresh]);
    let remove_namespace = || {
        rig.namespace().kubectl(&[
            "delete",
            "namespace",
            &fresh,
            "--ignore-not-found",
            "--wait=false",
        ])
    };

    cli().args(["--cluster-role", "no-such"]).finish().assert_code(2).assert_stderr_has("no-such");
    assert_eq!(remove_namespace(), "");

    let run = cli().args(["--timeout", "3s"]).finish();
    assert_ne!(remove_namespace(), "");
    let report = run.assert_code(3).ctrf();
    report.assert_entry("waits", "other", "3s").assert_entry("never-starts", "other", "3s");
    assert_only_reports_remain(&rig, report.run_id());
}

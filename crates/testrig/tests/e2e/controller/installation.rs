//! Installing and removing the controller, what its steps may use, and running it outside.

use serde_json::json;
use testrig_testkit::settings::checkout;
use testrig_testkit::{Backend, CommandExt, Rig, Signal, wait_for};

use super::PODS;
use crate::engine::{script, test};

#[test]
fn the_checked_in_crds_are_current() {
    let rig = Rig::local();
    let generated = rig.testrig(["install", "--crds-only", "--dry-run"]).finish();
    let checked_in = std::fs::read_to_string(checkout("deploy/crds.yaml")).unwrap_or_default();
    assert!(
        generated.assert_code(0).stdout == checked_in,
        "run `cargo run -- install --crds-only --dry-run > deploy/crds.yaml`"
    );
}

#[test]
#[ignore = "needs cluster"]
fn it_installs_restricted_twice_and_uninstalls() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let (namespace, name) = (rig.namespace(), rig.namespace().name());
    namespace.kubectl(&[
        "label",
        "namespace",
        name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    rig.write("suite.yaml", script("anything", "true"));
    let early = rig.testrig(["run", "suite.yaml", "--on", "controller"]).finish();
    early.assert_code(3).assert_stderr_has("has no controller; run `testrig install");
    let own = rig.testrig(["install", "--allow-service-account", "testrig-controller"]).finish();
    own.assert_code(2).assert_stderr_has("never");

    let pod =
        || namespace.kubectl(&["get", "pods", PODS, "--output=name"]).trim().replace("pod/", "");
    let install = || rig.testrig(["install", "--default-image", "localhost/chosen:1"]);
    install().finish().assert_code(0);
    let first = pod();
    install().finish().assert_code(0);
    rig.write("install.yaml", &install().arg("--dry-run").finish().stdout);
    let file = rig.path("install.yaml");
    namespace.kubectl(&[
        "apply",
        "--server-side",
        "--field-manager=testrig",
        "--filename",
        file.to_str().unwrap(),
    ]);
    assert_eq!(
        (pod(), &namespace.get("deployment/testrig-controller")["metadata"]["generation"]),
        (first, &json!(1))
    );

    // The namespace refuses this pod, so its Job stays to be looked at.
    namespace.apply(&test("plain", json!({"agent": {"script": "true"}})));
    let job = wait_for("the Job", || namespace.list("jobs").pop());
    let containers = job["spec"]["template"]["spec"]["containers"].as_array().unwrap();
    assert!(containers.iter().any(|it| it["image"] == "localhost/chosen:1"), "{job:#}");
    let ended = super::await_status(&rig, "test/plain", "verdict", "other");
    assert!(ended["message"].as_str().unwrap().contains("violates PodSecurity"), "{ended:#}");
    let url = format!("/api/v1/namespaces/{name}/pods/{}:8080/proxy/metrics", pod());
    let metrics = namespace.kubectl(&["get", "--raw", &url]);
    for line in ["testrig_leader 1", r#"testrig_steps_total{action="test",status="other"} 1"#] {
        assert!(metrics.contains(line), "{metrics}");
    }
    let account = format!("--as=system:serviceaccount:{name}:testrig-controller");
    let may = |what: &[&str]| {
        namespace.command().args(["auth", "can-i", &account]).args(what).read().is_ok()
    };
    assert!(may(&["create", "jobs"]) && !may(&["create", "tests"]));
    assert!(!may(&["list", "secrets", "--all-namespaces"]));

    wait_for("the Test to be let go", || {
        namespace.get("test/plain")["metadata"]["finalizers"].is_null().then_some(())
    });
    let uninstall = rig.testrig(["uninstall", "--crds"]).finish();
    uninstall.assert_code(3).assert_stderr_has("the CRDs are kept");
    assert!(namespace.list("deployments,roles,rolebindings,leases,pods").is_empty());
    assert_eq!(namespace.list("tests").len(), 1);
    rig.testrig(["uninstall"]).finish().assert_code(0);
}

#[test]
#[ignore = "needs cluster"]
fn steps_get_only_the_accounts_and_secrets_that_are_theirs() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let namespace = rig.namespace();
    rig.testrig(["install", "--allow-service-account=granted"]).finish().assert_code(0);
    namespace.kubectl(&["create", "serviceaccount", "granted"]);
    let token = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "token", "annotations": {"kubernetes.io/service-account.name": "testrig-controller"}},
    });
    namespace.apply(&token.to_string());
    let secret =
        rig.testrig(["secret", "agent", "login", "--from-env", "user=WHO", "--from-file", "key=-"]);
    secret.env("WHO", "somebody").stdin("open sesame").finish().assert_code(0);
    let pull =
        rig.testrig(["secret", "image", "pull", "--registry", "localhost", "--username", "ci"]);
    pull.stdin("pass\r\n").finish().assert_code(0);
    let template = r#"--template={{index .data ".dockerconfigjson" | base64decode}}"#;
    assert!(
        namespace.kubectl(&["get", "secret/pull", template]).contains(r#""auth":"Y2k6cGFzcw==""#)
    );

    let pod = |spec| json!({"podTemplate": {"spec": spec}});
    let volume = |mut source: serde_json::Value| {
        source["name"] = "extra".into();
        pod(json!({"volumes": [source]}))
    };
    let (never, default) = ("never use the controller's", "ServiceAccount default is not allowed");
    let refused = [
        (json!({"serviceAccountName": "testrig-controller"}), never),
        (json!({"serviceAccountName": "default"}), default),
        (json!({"secrets": {"api": "token"}}), never),
        (pod(json!({"serviceAccountName": "testrig-controller"})), never),
        (pod(json!({"serviceAccount": "testrig-controller"})), never),
        (pod(json!({"automountServiceAccountToken": true})), default),
        (pod(json!({"containers": [{"envFrom": [{"secretRef": {"name": "token"}}]}]})), never),
        (
            volume(json!({"projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}})),
            default,
        ),
        (volume(json!({"secret": {"secretName": "testrig-memory-1"}})), "testrig's own"),
        (
            volume(json!({"persistentVolumeClaim": {"claimName": "testrig-controller"}})),
            "controller's volume",
        ),
    ];
    let check = r#"test "$(cat "$TESTRIG_SECRETS"/it/user "$TESTRIG_SECRETS"/it/key)" = "somebodyopen sesame""#;
    let agent = json!({"script": check, "serviceAccountName": "granted", "secrets": {"it": "login"}, "pullSecret": "pull"});
    let mut suite = test("allowed", json!({"agent": agent}));
    for (number, (agent, _)) in refused.iter().enumerate() {
        let mut agent = agent.clone();
        agent["script"] = "true".into();
        suite += &test(&format!("refused-{number}"), json!({"agent": agent}));
    }
    rig.write("suite.yaml", suite);
    let run = rig.testrig(["run", "suite.yaml", "--on", "controller"]).with_ctrf().finish();
    let report = run.assert_code(3).ctrf();
    report.assert_entry("allowed", "passed", "");
    for (number, (_, reason)) in refused.iter().enumerate() {
        report.assert_entry(&format!("refused-{number}"), "other", reason);
    }
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn it_also_runs_outside_the_cluster() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.testrig(["install", "--crds-only"]).finish().assert_code(0);
    let mut controller = rig.testrig(["controller"]).spawn();
    controller.wait_for_stderr("leading");
    rig.write("suite.yaml", script("long", r#"seq 20000; echo kept > "$TESTRIG_RESULTS/file""#));
    rig.testrig(["run", "suite.yaml", "--on", "controller"]).finish().assert_code(0);
    assert_eq!(rig.testrig(["logs", "latest", "long"]).finish().stdout.lines().count(), 20000);
    rig.testrig(["results", "latest", "long", "--output", "out"]).finish().assert_code(0);
    assert_eq!(rig.read("out/file"), "kept\n");
    controller.signal(Signal::TERM);
    controller.finish().assert_code(0);
    assert!(rig.namespace().get("lease/testrig-controller")["spec"]["holderIdentity"].is_null());
    rig.assert_nothing_left();
}

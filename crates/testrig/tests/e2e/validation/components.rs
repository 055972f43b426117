//! `expected-resources` and `platform-health`: namespaces, expected objects and health checks.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, wait_until};

use super::direct::{Judged, TIMEOUT, apply, check, definition, patch, workload};
use super::{assert_only_reports_remain, validate};
use crate::faults::owned_by_namespace;

fn health_check(operations: &[(&str, Value)]) -> String {
    let operations = operations.iter().map(|(verb, it)| json!({*verb: {"resource": it}}));
    let spec = json!({"steps": [{"try": Value::from_iter(operations)}]});
    json!({"apiVersion": "chainsaw.kyverno.io/v1alpha1", "kind": "Test", "spec": spec}).to_string()
}

#[test]
#[ignore = "needs cluster"]
fn a_component_is_held_to_its_namespace_its_objects_and_its_health_check() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let (namespace, own) = (rig.namespace(), rig.namespace().name());
    let (api_version, leaving) = (format!("{own}.test/v1"), format!("{own}-leaving"));
    // The plural cannot be guessed from the kind.
    let mut mice = definition(&api_version, "Mouse", "mice", "Namespaced");
    mice["metadata"]["ownerReferences"] = owned_by_namespace(&rig)["ownerReferences"].take();
    let plain = |kind: &str, name: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    let mut held = plain("Namespace", &leaving);
    held["metadata"]["finalizers"] = json!(["testrig.test/held"]);
    let mut stuck = workload("Deployment", "stuck", "true");
    stuck["spec"]["template"]["spec"]["nodeSelector"] = json!({"no": "such"});
    let web = workload("Deployment", "web", "exec sleep 600");
    apply(&rig, [mice, held, stuck, web, plain("ConfigMap", "settings"), plain("Secret", "key")]);
    namespace.kubectl(&["delete", "namespace", &leaving, "--wait=false"]);
    namespace.kubectl(&["rollout", "status", "deployment/web", "--timeout=3m"]);
    let mouse = |status: Value| json!({"apiVersion": api_version, "kind": "Mouse", "metadata": {"name": "a"}, "status": status});
    apply(&rig, [mouse(json!({"state": "asleep"}))]);

    let recipe = |mut component: Value| {
        component["name"] = "app".into();
        let checks = json!({"deployment": {"checks": ["expected-resources"]}});
        json!({"componentRefs": [component], "validation": checks})
    };
    let expecting =
        |kind, name| json!({"namespace": own, "expectedResources": [{"kind": kind, "name": name}]});
    let asserting =
        |verb, it| json!({"namespace": own, "healthCheckAsserts": health_check(&[(verb, it)])});
    let pods = |labels: Value, status: Value| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": own, "labels": labels}, "status": status});
    let unserved = json!({"apiVersion": "absent.test/v1", "kind": "Cat"});
    let both = [
        (expecting("Deployment", "web"), "passed", "1 of 1 pods available"),
        (expecting("Deployment", "stuck"), "failed", "0 of 1 pods available"),
        (expecting("DaemonSet", "web"), "failed", "web: not found"),
        (expecting("Pod", "web"), "failed", "the kind is not a Deployment"),
        (expecting("ConfigMap", "key"), "failed", "key: not found"),
        (expecting("Secret", "settings"), "failed", "settings: not found"),
        (json!({"namespace": format!("{own}-absent")}), "failed", "-absent of app: not found"),
        (json!({"namespace": leaving}), "failed", "Terminating"),
        (
            json!({"namespace": leaving, "overrides": {"enabled": false}}),
            "skipped",
            "nothing to check",
        ),
    ];
    let asserts = [
        (
            asserting("error", json!({"apiVersion": "v1", "kind": "Nodee"})),
            "other",
            "no kind Nodee",
        ),
        (
            asserting("error", json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingres"})),
            "other",
            "no kind Ingres",
        ),
        (
            asserting("assert", pods(json!({"app": "web"}), json!({"phase": "Running"}))),
            "passed",
            "1 of 1",
        ),
        (
            asserting("assert", pods(json!({"app": "stuck"}), json!({"phase": "Running"}))),
            "failed",
            r#"phase is "Pending""#,
        ),
        (
            asserting("assert", pods(json!({"app": "none"}), json!({}))),
            "failed",
            "there is no Pod app=none",
        ),
        (asserting("error", pods(json!({}), json!({"phase": "Pending"}))), "failed", "/stuck-"),
        (asserting("assert", unserved.clone()), "failed", "there is no Cat"),
        (asserting("error", unserved), "passed", "1 of 1"),
        (
            asserting("error", mouse(json!({"(length(absent))": 1}))),
            "other",
            "of app cannot be evaluated",
        ),
        (asserting("error", mouse(json!({"(x509_decode(a))": 1}))), "other", "AICR's image"),
        (asserting("script", json!({})), "other", "`script`"),
    ];
    let of_platform = both.iter().map(|it| ("platform-health", it));
    let cases = both.iter().chain(&asserts).map(|it| ("expected-resources", it)).chain(of_platform);
    let runs = Vec::from_iter(cases.map(|(name, (component, status, text))| {
        (check(&rig, name, &recipe(component.clone())).env(TIMEOUT, "1s").spawn(), status, text)
    }));
    for (run, status, text) in runs {
        run.finish().assert_verdict(status, text);
    }

    let mut nobody: Value = serde_json::from_str(&namespace.kubectl(&[
        "config",
        "view",
        "--minify",
        "--flatten",
        "-o=json",
    ]))
    .unwrap();
    nobody["users"][0]["user"]["as"] = "nobody".into();
    let unreadable = json!({"healthCheckAsserts": health_check(&[("error", mouse(json!({})))])});
    let run = check(&rig, "expected-resources", &recipe(unreadable)).env(TIMEOUT, "1s");
    let run = run.env("KUBECONFIG", rig.write("nobody.json", nobody.to_string())).finish();
    run.assert_verdict("other", "forbidden");

    // In a Job, it has the rights that the recipe calls for, and waits for the component.
    let awake = json!({"state": "awake"});
    let mut component = asserting("assert", mouse(awake.clone()));
    let config_map = |namespace: &str| json!({"kind": "ConfigMap", "name": "kube-root-ca.crt", "namespace": namespace});
    let key = json!({"kind": "Secret", "name": "key"});
    component["expectedResources"] =
        json!([key, config_map("default"), config_map(&leaving), config_map("absent")]);
    validate(&rig, recipe(component.clone()))
        .finish()
        .assert_code(2)
        .assert_stderr_has("--allow-rules");
    let mut run = validate(&rig, recipe(component)).arg("--allow-rules").spawn();
    run.wait_for_stderr(r#"status.state is "asleep""#);
    apply(&rig, [mouse(awake)]);
    let run = run.finish();
    patch(&rig, &format!("namespace/{leaving}"), json!({"metadata": {"finalizers": null}}));
    let report = run.assert_code(1).ctrf();
    let expected = [
        format!("Namespace {own} of app: Active"),
        "Health check of app: 1 of 1 operations hold".into(),
        format!("Secret {own}/key: exists"),
        "ConfigMap default/kube-root-ca.crt: exists".into(),
        format!("ConfigMap {leaving}/kube-root-ca.crt: its namespace is Terminating"),
        "ConfigMap absent/kube-root-ca.crt: its namespace is not found".into(),
    ];
    assert_eq!(report.stdout("expected-resources")[..6], expected);
    assert_only_reports_remain(&rig, report.run_id());
    let of_run = format!("testrig.dev/run={}", report.run_id());
    wait_until("its roles in other namespaces to go", || {
        namespace
            .kubectl(&["get", "roles,rolebindings", "--all-namespaces", "-l", &of_run])
            .is_empty()
    });
}

//! Clusters that do not answer, and users with few rights.

use std::path::PathBuf;

use serde_json::{Value, json};
use testrig_kube::rights::{OPTIONAL, STEPS};
use testrig_testkit::settings::{self, code_blocks};
use testrig_testkit::{Backend, Rig, on_cluster_backends};
use tokio::net::TcpSocket;

use super::IDLE;
use super::suite::{Form, Suite};

pub(super) fn one_test() -> String {
    let mut suite = Suite::default();
    suite.script("anything", "true");
    suite.to_string()
}

pub(super) fn kubeconfig(cluster: Value, user: Value) -> String {
    json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    })
    .to_string()
}

/// The rig's cluster, as a kubeconfig has it.
pub(super) fn cluster_of(rig: &Rig) -> Value {
    let view =
        ["config", "view", "--minify", "--flatten", "--output=jsonpath={.clusters[0].cluster}"];
    serde_json::from_str(&rig.namespace().kubectl(&view)).unwrap()
}

/// A kubeconfig for the rig's cluster with the rights of a ServiceAccount.
pub(super) fn log_in_as(rig: &Rig, account: &str) -> PathBuf {
    let cluster = cluster_of(rig);
    let token = rig.namespace().kubectl(&["create", "token", account]);
    rig.write("account.kubeconfig", kubeconfig(cluster, json!({"token": token.trim()})))
}

#[test]
fn an_unreachable_cluster_is_named() {
    let rig = Rig::local();
    rig.write("suite.yaml", one_test());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut runs = Vec::new();
    for (address, cause) in
        [(silent.local_addr(), "no answer within 7s"), (closed.local_addr(), "Connection refused")]
    {
        let server = format!("http://{}", address.unwrap());
        let file = rig.write(cause, kubeconfig(json!({"server": server}), json!({})));
        for backend in ["kubernetes", "controller"] {
            let run =
                rig.testrig(["run", "suite.yaml", "--on", backend, "--kubeconfig"]).arg(&file);
            runs.push((run.spawn(), server.clone(), cause));
        }
    }
    for (run, server, cause) in runs {
        run.finish().assert_code(3).assert_stderr_has(&server).assert_stderr_has(cause);
    }
}

on_cluster_backends!(missing_rights_are_named_before_anything_is_made);
fn missing_rights_are_named_before_anything_is_made(backend: Backend) {
    let rig = Rig::on(backend);
    // Enough to begin a run, but not to finish one.
    let role =
        ["create", "role", "half", "--verb=create,get,list,patch", "--resource=jobs,secrets"];
    rig.namespace().kubectl(&role);
    let account = format!("--serviceaccount={}:default", rig.namespace().name());
    rig.namespace().kubectl(&["create", "rolebinding", "half", "--role=half", &account]);

    let run = rig.run(&one_test()).arg("--kubeconfig").arg(log_in_as(&rig, "default")).finish();
    run.assert_code(3).assert_stderr_has("you lack rights in the namespace");
    run.assert_stderr_has(match backend {
        Backend::Kubernetes => "watch, delete, deletecollection on jobs",
        _ => " on tests",
    });
    assert_eq!(rig.namespace().leftovers(), [""; 0]);
}

#[test]
#[ignore = "needs cluster"]
fn the_documented_role_is_enough_and_has_nothing_to_spare() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let blocks = code_blocks("docs/kubernetes.md", "yaml");
    let namespace = rig.namespace();
    namespace.apply(blocks.iter().find(|block| block.contains("kind: Role\n")).unwrap());
    let checked = STEPS.iter().chain(OPTIONAL).map(|right| {
        json!({"apiGroups": [right.group], "resources": [right.resource], "verbs": right.verbs})
    });
    assert_eq!(namespace.get("role/testrig")["rules"], checked.collect::<Value>());
    let without_optional = json!({"op": "remove", "path": format!("/rules/{}", STEPS.len())});
    let without_optional = json!(vec![without_optional; OPTIONAL.len()]);
    namespace.kubectl(&["patch", "role/testrig", "--type=json", &format!("-p={without_optional}")]);
    let account = format!("--serviceaccount={}:default", namespace.name());
    namespace.kubectl(&["create", "rolebinding", "testrig", "--role=testrig", &account]);
    namespace.kubectl(&["create", "secret", "generic", "login", "--from-literal=user=somebody"]);

    suite
        .resource("lasting", Form::Script, r#"test -s "$TESTRIG_SECRETS/login/user""#)
        .with(json!({"secrets": {"login": "login"}}))
        .set("destructionPolicy", json!("onDeletion"));
    let slow = format!("trap 'echo stopped; exit' TERM; {IDLE}");
    suite.test("slow", Form::Entrypoint, &slow).with(json!({"timeout": "1s"}));
    suite.script("refused", "true").with(json!({"serviceAccountName": "absent"}));
    // A static binary has no C library beside it to look names up.
    let files = "/var/run/secrets/kubernetes.io/serviceaccount";
    let by_name = kubeconfig(
        json!({"server": "https://kubernetes.default.svc", "certificate-authority": format!("{files}/ca.crt")}),
        json!({"tokenFile": format!("{files}/token")}),
    );
    let status = format!(
        "echo '{by_name}' > /tmp/config
        testrig status --on kubernetes --kubeconfig /tmp/config -n $(cat {files}/namespace) --state-dir /tmp/state"
    );
    suite.script("resolves-names", &status).with(json!({"serviceAccountName": "default"}));

    let account = log_in_as(&rig, "default");
    let mut unheard = Suite::default();
    let port_closes = "while netstat -tan | grep 127.0.0.1; do sleep 0.2; done";
    unheard.script("port-closes", port_closes).with(json!({"timeout": "1m"}));
    rig.run(&unheard.to_string()).arg("--kubeconfig").arg(&account).finish().assert_code(0);
    // Only the image gives a step the whole program.
    let run = rig.run(&suite.to_string()).env("TESTRIG_IMAGE", settings::image());
    let run = run.arg("--kubeconfig").arg(&account).finish();
    let report = run.assert_code(3).ctrf();
    report.assert_entry("uses-lasting-script", "passed", "");
    report.assert_entry("slow-entrypoint", "other", "Exceeded timeout of 1s");
    assert_eq!(report.stdout("slow-entrypoint"), ["stopped"]);
    report.assert_entry("refused", "other", "serviceaccount \"absent\" not found");
    report.assert_entry("resolves-names", "passed", "");
    assert!(report.stdout("resolves-names").concat().contains(report.run_id()));
    let delete = rig.testrig(["delete", report.run_id(), "--on", "kubernetes", "--kubeconfig"]);
    delete.arg(&account).env("TESTRIG_STATE_DIR", rig.path("elsewhere")).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn an_installer_without_the_optional_right_leaves_it_out() {
    let rig = Rig::on(Backend::Controller);
    let namespace = rig.namespace();
    let rules = || namespace.get("role/testrig-controller")["rules"].as_array().unwrap().clone();
    let (optional, needed): (Vec<_>, Vec<_>) =
        rules().into_iter().partition(|rule| rule["resources"][0] == OPTIONAL[0].resource);
    assert_eq!(optional.len(), 1);
    let installing = json!({
        "apiGroups": ["*"],
        "resources": ["serviceaccounts", "roles", "rolebindings", "deployments"],
        "verbs": ["create", "get", "list", "watch", "patch"],
    });
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": {"name": "installer"},
        "rules": ([&needed[..], &[installing]].concat()),
    });
    namespace.apply(&role.to_string());
    let account = format!("--serviceaccount={}:default", namespace.name());
    namespace.kubectl(&["create", "rolebinding", "installer", "--role=installer", &account]);

    let install = rig.testrig(["install", "--kubeconfig"]).arg(log_in_as(&rig, "default"));
    install.finish().assert_code(0);
    assert_eq!(rules(), needed);
    rig.run(&one_test()).finish().assert_code(0);
}

#[test]
#[ignore = "needs cluster"]
fn nodes_take_a_right_that_is_checked_first_and_must_match() {
    let rig = Rig::on(Backend::Kubernetes);
    let spec = json!({"nodes": {"selector": {"no": "such"}}, "agent": {"script": "true"}});
    let suite = crate::engine::test("each", spec);
    let refused = rig.run(&suite).arg("--kubeconfig").arg(log_in_as(&rig, "default")).finish();
    refused.assert_code(3).assert_stderr_has("list on nodes");
    let report = rig.run(&suite).finish().assert_code(3).ctrf();
    report.assert_entry("each-none", "other", "No node matched no=such");
    rig.assert_nothing_left();
}

//! The real helm, on the real cluster.

use serde_json::json;
use testrig_testkit::{Backend, CommandExt, DEFAULT_IMAGE, Rig, settings};

use super::server::Server;
use super::steps::{Steps, in_cluster};

/// Its namespace, and what the example's chart has outside that.
pub fn holdings(cluster: &Rig, id: &str) -> Vec<String> {
    let all = cluster.namespace().kubectl(&["get", "namespaces,clusterroles", "--output=name"]);
    all.lines().filter(|it| it.contains(id)).map(String::from).collect()
}

#[test]
#[ignore = "needs cluster, helm"]
fn the_example_installs_its_chart_from_files_and_removes_it() {
    let (rig, cluster) = (Rig::local(), Rig::on(Backend::Kubernetes));
    rig.write(
        "secrets/cluster/kubeconfig",
        cluster.namespace().kubectl(&["config", "view", "--flatten"]),
    );
    let run = rig.run_path(settings::checkout("examples/helm/suite.yaml"));
    let run = run.args(["--secrets-dir", "secrets", "--isolate"]).finish();
    let report = run.assert_code(0).ctrf();
    assert_eq!(report.stdout("greets"), ["hello, 1,2 = three"]);
    assert_eq!(holdings(&cluster, report.run_id()), [""; 0]);
}

#[test]
#[ignore = "needs cluster, helm, busybox"]
fn a_chart_from_a_repository_that_is_never_ready_says_why_and_is_diagnosed() {
    let (rig, cluster) = (Rig::local(), Rig::on(Backend::Kubernetes));
    let (id, kubeconfig) = in_cluster(cluster.namespace());
    let chart = settings::checkout("examples/helm/chart");
    rig.command("helm").args(["package", "--destination=charts"]).arg(chart).read().unwrap();
    rig.command("helm").args(["repo", "index", "charts"]).read().unwrap();
    let address =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let serve = format!(
        "echo serving; exec busybox httpd -f -p {address} -h {}",
        rig.path("charts").display()
    );
    let _repository = Server::start(&["sh", "-c", &serve], "serving");
    testrig_testkit::wait_until("the repository", || {
        std::net::TcpStream::connect(&address).is_ok()
    });

    let config = json!({
        "kubeconfigBase64": kubeconfig, "chart": "web", "repository": format!("http://{address}"), "version": "0.1.0",
        "values": {"image": DEFAULT_IMAGE, "start": "echo no database; exec sleep 600"}, "readyTimeout": "8s",
    });
    let release = Steps::new(&rig, "helm", id, config);
    let create = release.step("create").env("TESTRIG_EXPIRES", "2030-01-02T03:04:05Z").finish();
    create.assert_code(1).assert_stderr_has("`helm install` failed");
    let namespace = cluster.namespace().get(&format!("namespace/{id}"));
    assert_eq!(namespace["metadata"]["annotations"]["testrig.dev/expires"], "2030-01-02T03:04:05Z");
    testrig_testkit::wait_until("the pod's log", || {
        let logs = cluster.namespace().command().args(["logs", "-n", id, "pod/web"]).read();
        logs.is_ok_and(|it| it.contains("no database"))
    });
    assert!(release.diagnose().contains("web runs, and is not ready"));
    assert_eq!(rig.read(release.path(&format!("results/logs/{id}/web/web.log"))), "no database\n");
    assert!(rig.read(release.path("results/events.txt")).contains("Scheduled"));
    assert_eq!(holdings(&cluster, id).len(), 2);
    release.lose_outputs();
    release.destroy_twice();
    assert_eq!(holdings(&cluster, id), [""; 0]);
}

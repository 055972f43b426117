use std::fs;

use serde_json::json;
use testrig_testkit::{Backend, Rig, Signal, outside_data};

use super::stand_ins::{calls, held_by, rig_with};
use super::steps::{Steps, encode, in_cluster};

const FAILURE: &str = r#"<failure message="timed out"/>"#;
const SKIPPED: &str = "<skipped/>";

/// Sets the cases of the stand-in's `run`th run, as names and the elements inside them.
pub fn hand_back(rig: &Rig, run: u32, cases: &[(&str, &str)]) {
    let case =
        |(name, inside): &(&str, &str)| format!(r#"<testcase name="{name}">{inside}</testcase>"#);
    let cases = String::from_iter(cases.iter().map(case));
    rig.write(format!("stand-ins/junit-{run}.xml"), format!("<testsuite>{cases}</testsuite>"));
}

fn suite(retries: u32) -> String {
    let config = json!({
        "kubeconfigBase64": "e30=", "mode": "certified-conformance",
        "kubernetesVersion": "1.33.2", "sonobuoyImage": "mirror/sonobuoy",
    "nonBlockingTaints": ["gpu"], "e2eRepoConfigBase64": encode("gcRegistry: mirror"),
    });
    let spec = json!({"retries": retries, "agent": {"uses": "sonobuoy", "configuration": config}});
    json!({"apiVersion": "testrig.dev/v1", "kind": "Test", "metadata": {"name": "e2e"}, "spec": spec}).to_string()
}

#[test]
#[ignore = "needs outside-data"]
fn a_real_report_gives_its_cases_and_the_archive_is_kept() {
    let rig = rig_with(&["sonobuoy"]);
    rig.write("stand-ins/junit-1.xml", fs::read(outside_data("junit/kubernetes-e2e.xml")).unwrap());
    let report = rig.run(&suite(0)).finish().assert_code(0).ctrf();
    report.assert_entry(
        "[k8s.io] Pods should be submitted and removed [Conformance]",
        "passed",
        "",
    );
    let skipped = report.entries().iter().filter(|entry| entry["status"] == "skipped");
    assert_eq!((skipped.count(), report.entries().len()), (697, 1 + 1 + 697));
    assert!(report.entry("e2e")["attachments"].to_string().contains("_sonobuoy_0.tar.gz"));
}

#[test]
fn a_retry_runs_only_what_failed_and_errors_of_the_api_are_ridden_out() {
    let rig = rig_with(&["sonobuoy"]);
    rig.write("stand-ins/sonobuoy/sonobuoy/someone-elses-run", "");
    rig.write("stand-ins/fail-at-retrieve", "error retrieving results: EOF");
    hand_back(&rig, 1, &[("[It] steady", ""), ("[It] [sig] flaky", FAILURE)]);
    hand_back(&rig, 2, &[("[It] steady", SKIPPED), ("[It] [sig] flaky", "")]);

    let report = rig.run(&suite(1)).finish().assert_code(0).ctrf();
    report.assert_statuses(&[
        ("e2e", "passed"),
        ("[It] steady", "passed"),
        ("[It] [sig] flaky", "passed"),
    ]);
    assert_eq!(report.entry("e2e")["flaky"], true);
    let runs = calls(&rig, "sonobuoy run");
    let rest = "--kubernetes-version=v1.33.2 --sonobuoy-image=mirror/sonobuoy";
    assert!(
        runs[0].ends_with(&format!("--plugin=e2e --mode=certified-conformance {rest}")),
        "{runs:?}"
    );
    assert!(
        runs[1].ends_with(&format!(r"--e2e-focus=\[sig\] flaky --e2e-skip= {rest}")),
        "{runs:?}"
    );
    let taints =
        "sonobuoy,node-role.kubernetes.io/control-plane,node-role.kubernetes.io/master,gpu";
    assert!(runs[0].contains(&format!(
        "--timeout=0 --plugin-env=e2e.E2E_EXTRA_ARGS=--non-blocking-taints={taints} "
    )));
    assert_eq!(rig.read("stand-ins/registries"), "gcRegistry: mirror");
    assert_eq!(held_by(&rig, "sonobuoy"), ["sonobuoy"]);
}

#[test]
fn after_ginkgo_was_interrupted_a_retry_runs_everything() {
    let rig = rig_with(&["sonobuoy"]);
    let interrupted =
        r#"<testcase name="[It] a" status="interrupted"><error message="interrupted"/></testcase>"#;
    rig.write(
        "stand-ins/junit-1.xml",
        format!(
            r#"<testsuite>{interrupted}<testcase name="[It] b">{SKIPPED}</testcase></testsuite>"#
        ),
    );
    hand_back(&rig, 2, &[("[It] a", ""), ("[It] b", FAILURE)]);
    let report = rig.run(&suite(1)).finish().assert_code(1).ctrf();
    report.assert_statuses(&[
        ("e2e", "failed"),
        ("[It] a", "passed"),
        ("[It] b", "failed"),
        ("[Suite] runs to its end", "passed"),
    ]);
    assert!(calls(&rig, "sonobuoy run")[1].contains("--mode=certified-conformance"));
}

#[test]
fn sonobuoys_exit_code_never_makes_a_pass() {
    let rig = rig_with(&["sonobuoy"]);
    hand_back(&rig, 1, &[("[It] a", FAILURE), ("[It] b", "")]);
    hand_back(&rig, 2, &[("[SynchronizedBeforeSuite]", ""), ("[It] a", SKIPPED)]);
    for message in ["1 of 2 cases failed; [It] a: timed out", "no case executed"] {
        rig.run(&suite(0)).finish().assert_code(1).ctrf().assert_entry("e2e", "failed", message);
        assert_eq!(held_by(&rig, "sonobuoy"), [""; 0]);
    }
}

#[test]
#[ignore = "needs cluster"]
fn a_cancelled_run_is_deleted_with_its_tests_namespaces_unless_they_may_be_anothers() {
    let (rig, cluster) = (rig_with(&["sonobuoy"]), Rig::on(Backend::Kubernetes));
    let (cluster, (id, kubeconfig)) = (cluster.namespace(), in_cluster(cluster.namespace()));
    let make = |name: &str, run: &str| {
        let metadata =
            json!({"name": format!("{id}-{name}"), "labels": {"e2e-run": run, "made-by": id}});
        cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string(),
        );
    };
    let cancel_after = |run, name: &str, ginkgo: &str| {
        hand_back(&rig, run, &[]);
        rig.write("stand-ins/pause-at-status", "");
        let test = Steps::new(&rig, "sonobuoy", id, json!({"kubeconfigBase64": kubeconfig}));
        let mut step = test.step("test").spawn();
        step.wait_until("the run", |_| fs::remove_file(rig.path("stand-ins/paused")).is_ok());
        make(name, ginkgo);
        step.signal_group(Signal::TERM);
        step.finish()
    };
    make("earlier", "theirs");
    cancel_after(1, "own", "ours").assert_code(1).assert_stderr_has("cancelled");
    cancel_after(2, "beside", "theirs")
        .assert_code(1)
        .assert_stderr_has(&format!("{id}-beside are left"));
    let ours = format!("--selector=made-by={id}");
    let active = cluster.kubectl(&[
        "get",
        "namespaces",
        &ours,
        "--field-selector=status.phase=Active",
        "--output=name",
    ]);
    cluster.kubectl(&["delete", "namespaces", &ours, "--wait=false"]);
    assert_eq!(active, format!("namespace/{id}-beside\nnamespace/{id}-earlier\n"));
    assert_eq!(held_by(&rig, "sonobuoy"), [""; 0]);
}

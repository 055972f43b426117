//! The kubelet and the API server die under running steps, and with them every stream and watch.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::{Value, json};
use testrig_testkit::{Backend, CommandExt, Rig, on_cluster_backends, wait_until};

use super::suite::{Form, Suite};
use super::{LEAVE_EVIDENCE, assert_evidence, logs, name_of, object_of};

/// Each scenario counts aloud until the file of its name appears.
const SCENARIOS: [&str; 2] = ["ends-unseen", "outlasts"];

on_cluster_backends!(no_line_is_lost_or_repeated, cluster: "needs node, exclusive");
fn no_line_is_lost_or_repeated(backend: Backend) {
    let (rig, mut suite) = (Rig::exclusive(backend), Suite::default());
    let (namespace, node) = (rig.namespace(), rig.namespace().node());
    // The test and the steps talk through a folder, which works with no API server.
    let folder = rig.write("signals/started", "").with_file_name("");
    rig.write("signals/ended", "");
    let pod = json!({
        "containers": [{"volumeMounts": [{"name": "signals", "mountPath": "/signals"}]}],
        "volumes": [{"name": "signals", "hostPath": {"path": folder}}],
    });
    for form in Form::BOTH_KINDS {
        for (code, scenario) in SCENARIOS.iter().enumerate() {
            let text = format!(
                r#"{LEAVE_EVIDENCE}
                echo $TESTRIG_NAME >> /signals/started
                n=0
                until [ -e /signals/{scenario} ]; do n=$((n + 1)); echo $n; sleep 0.05; done
                echo $n > /signals/$TESTRIG_NAME
                echo my own fault > "$TESTRIG_MESSAGE"
                echo $TESTRIG_NAME >> /signals/ended
                exit {code}"#
            );
            suite.test(scenario, form, &text).pod(pod.clone());
        }
    }
    let steps_in = |file: &str| rig.read(format!("signals/{file}")).lines().count();

    let mut run = rig.run(&suite.to_string()).spawn();
    run.wait_until("the steps to start", |_| steps_in("started") == 4);
    let pods = namespace.list("pods");
    let can_exec = || {
        let pod = name_of(object_of(&pods, "outlasts-script"));
        namespace.command().args(["exec", pod, "--", "true"]).read().is_ok()
    };
    node.stop("kubelet").start();
    wait_until("the kubelet to serve again", can_exec);

    // A new API server cannot resume a watch from before the last write, and answers 410.
    namespace.kubectl(&["create", "configmap", "last-write"]);
    let api_server = node.stop("kube-apiserver");
    let mut audit = File::open(namespace.cluster().audit_log()).unwrap();
    audit.seek(SeekFrom::End(0)).unwrap();
    fs::write(folder.join("ends-unseen"), "").unwrap();
    run.wait_until("steps to end during the outage", |_| steps_in("ended") == 2);
    api_server.start();
    let mut audit = BufReader::new(audit);
    run.wait_until("the expired watch to list pods again", |_| {
        (&mut audit).lines().map_while(Result::ok).any(|line| lists_steps(&line, namespace.name()))
    });
    fs::write(folder.join("outlasts"), "").unwrap();

    let report = run.finish().assert_code(1).ctrf();
    for form in Form::BOTH_KINDS {
        report.assert_entry(&form.name("ends-unseen"), "passed", "");
        report.assert_entry(&form.name("outlasts"), "failed", "my own fault");
        for name in SCENARIOS.map(|scenario| form.name(scenario)) {
            let last: u32 = rig.read(format!("signals/{name}")).trim().parse().unwrap();
            let counted: String = (1..=last).map(|number| format!("{number}\n")).collect();
            assert_eq!(logs(&rig, &name), format!("before\n{counted}"), "{name}");
            assert_evidence(&rig, &name);
        }
    }
    assert_eq!(steps_in("started"), 4);
    rig.assert_nothing_left();
}

fn lists_steps(audit_line: &str, namespace: &str) -> bool {
    let event: Value = serde_json::from_str(audit_line).unwrap_or_default();
    let url = event["requestURI"].as_str().unwrap_or_default();
    event["verb"] == "list"
        && url.contains(&format!("/namespaces/{namespace}/pods?"))
        && url.contains("testrig.dev")
}

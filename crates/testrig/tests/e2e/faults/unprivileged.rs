//! The command and its local steps as a user who is not root, also where the tests are root.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_executor, settings};

use crate::engine::{resource, test};

const NOBODY: u32 = 65534;

on_each_executor!(a_user_who_is_not_root_runs_reads_and_deletes);
fn a_user_who_is_not_root_runs_reads_and_deletes(backend: Backend) {
    let outer = Rig::on(backend);
    let own = fs::metadata(outer.path("")).unwrap().uid();
    // The build's folder and the kubeconfig may be closed to others.
    let binary = outer.path("bin/testrig");
    fs::copy(settings::required(settings::BINARY), &binary).unwrap();
    let rig = Rig::new(Backend::Local, binary, None);
    let mut cluster = Vec::new();
    if backend == Backend::Kubernetes {
        let namespace = outer.namespace();
        let copy = rig.write("kubeconfig", namespace.kubectl(&["config", "view", "--flatten"]));
        cluster =
            vec![format!("--kubeconfig={}", copy.display()), format!("-n={}", namespace.name())];
    }
    let user = if own == 0 { NOBODY } else { own };
    chown(rig.path(""), Some(user), None).unwrap();
    let testrig = |args: &[&str]| {
        let command = rig.testrig(args).args(&cluster).env("TESTRIG_STATE_DIR", rig.path("state"));
        let done = if own == 0 { command.user(user) } else { command }.finish();
        done.assert_code(0);
        done.stdout
    };

    // Root would read and remove these whatever their modes.
    let script = r#"id -u; cat given; cd "$TESTRIG_RESULTS"; mkdir closed; echo kept > closed/file
        chmod 400 closed/file; chmod 500 closed; sleep 1000 &"#;
    let server = json!({"create": "sleep 1000 & testrig output a b", "destroy": "true"});
    let agent = json!({"script": script, "files": ["given"]});
    let suite = resource("server", json!({"destructionPolicy": "onDeletion", "agent": server}))
        + &test("modest", json!({"resources": ["server"], "agent": agent}));
    rig.write("suite.yaml", suite);
    rig.write("given", "read\n");
    testrig(&["run", "suite.yaml", "--on", backend.name(), "--isolate", "--output", "report/"]);
    let step_user = if backend == Backend::Local { user } else { 0 };
    assert_eq!(testrig(&["logs", "latest", "modest"]), format!("{step_user}\nread\n"));
    testrig(&["results", "latest", "modest", "--output", "results"]);
    assert_eq!(rig.read("results/closed/file"), "kept\n");
    assert_eq!(fs::metadata(rig.path("results")).unwrap().uid(), user);
    testrig(&["delete", "latest"]);
    let run = fs::read_dir(rig.path("state/runs")).unwrap().next().unwrap().unwrap().path();
    assert!(!run.join("private").exists());
    rig.assert_nothing_left();
    outer.assert_nothing_left();
}

//! The ways in which a step's process ends, and what its reports make of that.

use serde_json::json;
use testrig_testkit::{Backend, DEFAULT_IMAGE, Rig, on_each_executor, on_every_backend};

use super::suite::{Form, Suite};
use super::{IDLE, LEAVE_EVIDENCE, assert_evidence, assert_other, destroy_logs, logs};

on_each_executor!(exits_signals_and_timeouts);
fn exits_signals_and_timeouts(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let forms = Form::on(backend, &Form::BOTH_KINDS);
    for code in [1, 101, 2] {
        suite.script(&format!("exit-{code}"), &format!("echo why >&2; exit {code}"));
    }
    suite.script("exit-127", "no-such-program");
    suite.add("Test", "no-command", json!({"command": ["no-such-program"]}));
    suite.script("signalled", &format!("{LEAVE_EVIDENCE} kill -SEGV $$"));
    let limits = json!({"timeout": "3s", "gracePeriod": "3s"});
    for &form in &forms {
        suite.test(
            "explains",
            form,
            r#"echo noise >&2; echo too cold > "$TESTRIG_MESSAGE"; exit 1"#,
        );
        suite.test("skips", form, r#"echo no GPU > "$TESTRIG_MESSAGE"; exit 2"#);
        let polite = format!("trap 'echo during; exit 0' TERM {LEAVE_EVIDENCE} {IDLE}");
        suite.test("polite", form, &polite).with(json!({"timeout": "3s"}));
        let stubborn = format!("trap '' TERM {LEAVE_EVIDENCE} setsid sleep 1000 & {IDLE}");
        suite.test("stubborn", form, &stubborn).with(limits.clone());
    }
    suite.script("bystander", "true");

    let run = rig.run(&suite.to_string()).args(["--jobs", "32"]).finish();
    let report = run.assert_code(1).ctrf();
    for code in [1, 101, 2] {
        report.assert_entry(&format!("exit-{code}"), "failed", &format!("Exit code {code}: why"));
    }
    report.assert_entry("exit-127", "failed", "Exit code 127: ");
    report.assert_entry("exit-127", "failed", "no-such-program");
    report.assert_entry("no-command", "failed", "Cannot run no-such-program");
    report.assert_entry("signalled", "other", "SIGSEGV").assert_entry("bystander", "passed", "");
    assert_evidence(&rig, "signalled");
    for form in forms {
        report.assert_entry(&form.name("explains"), "failed", "");
        assert_eq!(report.message(&form.name("explains")), "too cold");
        report.assert_entry(&form.name("skips"), "skipped", "no GPU");
        for name in [form.name("polite"), form.name("stubborn")] {
            report.assert_entry(&name, "other", "Exceeded timeout of 3s");
            assert_evidence(&rig, &name);
        }
        assert_eq!(report.stdout(&form.name("polite")), ["before", "during"]);
    }
    rig.assert_nothing_left();
}

on_each_executor!(running_out_of_memory, local: "needs podman");
fn running_out_of_memory(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let hog = "dd if=/dev/zero of=/dev/null bs=512M count=1";
    let limited = json!({"image": DEFAULT_IMAGE, "limits": {"memory": "64Mi"}});
    for form in Form::BOTH_KINDS {
        suite.test("itself", form, &format!("{LEAVE_EVIDENCE} exec {hog}")).with(limited.clone());
        // The step never learns what became of its child, and exits 0.
        let careless = format!("{LEAVE_EVIDENCE} {hog} || true; sleep 1");
        suite.test("child", form, &careless).with(limited.clone());
    }
    suite.script("bystander", "true").with(limited);

    let report = rig.run(&suite.to_string()).finish().assert_code(3).ctrf();
    for name in Form::BOTH_KINDS.iter().flat_map(|form| [form.name("itself"), form.name("child")]) {
        assert_other(&report, &name, &["Container OOMKilled", "64Mi"]);
        assert_evidence(&rig, &name);
    }
    report.assert_entry("bystander", "passed", "");
    rig.assert_nothing_left();
}

on_each_executor!(a_killed_wrapper_loses_nothing);
fn a_killed_wrapper_loses_nothing(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let create = format!(
        r#"{LEAVE_EVIDENCE}
        until grep -qs before "$(dirname "$TESTRIG_OUTPUTS")/stdout"; do sleep 0.1; done
        kill -KILL $PPID $$"#
    );
    // A container's first process cannot be killed from inside.
    suite.resource("killed", Form::Script, &create).pod(json!({"shareProcessNamespace": true}));

    let report = rig.run(&suite.to_string()).finish().assert_code(3).ctrf();
    let cause = if backend == Backend::Local { "wrapper was killed" } else { "SIGKILL" };
    report.assert_entry("create killed-script", "other", cause);
    report.assert_entry("uses-killed-script", "other", "killed-script");
    assert_evidence(&rig, "killed-script");
    assert_eq!(destroy_logs(&rig, "killed-script"), "{\"key\":\"value\"}\n");
    rig.assert_nothing_left();
}

on_each_executor!(exit_0_does_not_outweigh_a_bad_report);
fn exit_0_does_not_outweigh_a_bad_report(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let reports = [
        ("empty", "<testsuite/>"),
        ("cut-short", r#"<testsuite><testcase name="first"/><testca"#),
        (
            "red",
            r#"<testsuite><testcase name="sums"><failure message="5"/></testcase></testsuite>"#,
        ),
        ("green", r#"<testsuite><testcase name="counts"/></testsuite>"#),
    ];
    for (name, xml) in reports {
        let script = format!(r#"echo '{xml}' > "$TESTRIG_RESULTS/junit.xml""#);
        suite.script(name, &script).set("reports", json!(["junit.xml"]));
    }
    suite.script("absent", "true").set("reports", json!(["junit.xml"]));

    let report = rig.run(&suite.to_string()).finish().assert_code(1).ctrf();
    assert_other(&report, "absent", &["junit.xml", "is not in TESTRIG_RESULTS"]);
    assert_other(&report, "empty", &["junit.xml", "has no case"]);
    assert_other(&report, "cut-short", &["junit.xml", "cannot be read"]);
    report.assert_entry("red", "failed", "sums").assert_entry("sums", "failed", "5");
    report.assert_entry("green", "passed", "").assert_entry("counts", "passed", "");
}

on_every_backend!(long_names_and_twin_runs_stay_apart);
fn long_names_and_twin_runs_stay_apart(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let names = ["a", "b"].map(|end| "x".repeat(62) + end);
    for (code, name) in names.iter().enumerate() {
        suite.script(name, &format!("echo $TESTRIG_RUN_ID $TESTRIG_NAME $TESTRIG_ID; exit {code}"));
    }

    let runs = [(); 2].map(|()| rig.run(&suite.to_string()).spawn());
    let mut ids = std::collections::BTreeSet::new();
    for run in runs {
        let report = run.finish().assert_code(1).ctrf();
        report.assert_statuses(&[(&names[0], "passed"), (&names[1], "failed")]);
        for name in &names {
            let (whose, id) = report.stdout(name)[0].rsplit_once(' ').unwrap();
            assert_eq!(whose, format!("{} {name}", report.run_id()));
            assert!(testrig_core::names::is_dns_label(id), "{id}");
            ids.insert(id.to_owned());
        }
    }
    assert_eq!(ids.len(), 4, "{ids:?}");
    assert_ne!(logs(&rig, &names[0]), logs(&rig, &names[1]));
    rig.assert_nothing_left();
}

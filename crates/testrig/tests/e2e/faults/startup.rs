//! Pods that cannot start, or not yet.

use serde_json::{Value, json};
use testrig_testkit::{Backend, CommandExt, Image, Rig, Signal, on_cluster_backends, settings};

use super::suite::{Form, Suite};
use super::{assert_other, enforce_restricted};

/// The node asks itself for this one, and has no registry.
const ABSENT_IMAGE: &str = "localhost/absent:1";

on_cluster_backends!(a_pod_that_cannot_start_says_why);
fn a_pod_that_cannot_start_says_why(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    for form in Form::BOTH_KINDS {
        suite.test("no-image", form, "true").with(json!({"image": ABSENT_IMAGE}));
    }
    let mut agent = |name, fields| {
        suite.script(name, "true").with(fields);
    };
    agent("bad-name", json!({"image": "localhost/Not-Lower-Case:1"}));
    agent("no-shell", json!({"image": settings::image()}));
    agent("no-secret", json!({"secrets": {"login": "absent"}}));
    agent("no-account", json!({"serviceAccountName": "absent"}));
    agent("bad-job", json!({"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}));
    agent("bystander", json!({}));
    let from_secret = json!([{"secretRef": {"name": "absent"}}]);
    suite.script("no-variables", "true").pod(json!({"containers": [{"envFrom": from_secret}]}));
    suite.script("no-volume", "true").pod(json!({
        "containers": [{"volumeMounts": [{"name": "login", "mountPath": "/login"}]}],
        "volumes": [{"name": "login", "secret": {"secretName": "absent"}}],
    }));
    suite.script("typo", "true").pod(json!({"hostNetwrok": true}));
    let broken = rig.load(Image::busybox().entrypoint(&["/absent"]));
    suite.add("Test", "no-entrypoint", json!({"image": broken}));
    let run = rig.run(&suite.to_string()).spawn();

    let mut nowhere = Suite::default();
    nowhere.script("nowhere", "true").with(json!({"nodeSelector": {"planet": "mars"}}));
    let unscheduled = rig.run(&nowhere.to_string()).args(["--start-timeout", "20s"]).finish();
    let reasons = ["Pod not scheduled within 20s", "didn't match Pod's node affinity/selector"];
    assert_other(&unscheduled.assert_code(3).ctrf(), "nowhere", &reasons);

    let report = run.finish().assert_code(3).ctrf();
    let expected: [(&str, &[&str]); 11] = [
        ("typo", &["podTemplate", "hostNetwrok"]),
        ("no-image-script", &["ImagePull", ABSENT_IMAGE]),
        ("no-image-entrypoint", &["ImagePull", ABSENT_IMAGE]),
        ("bad-name", &["InvalidImageName", "Not-Lower-Case"]),
        ("no-shell", &["\"sh\"", "not found"]),
        ("no-secret", &["Secret absent not found"]),
        ("no-account", &["serviceaccount \"absent\" not found"]),
        ("bad-job", &["The Job was refused", "must be less than or equal to cpu limit"]),
        ("no-variables", &["secret \"absent\" not found"]),
        ("no-volume", &["FailedMount", "secret \"absent\" not found"]),
        ("no-entrypoint", &["StartError", "/absent"]),
    ];
    for (name, parts) in expected {
        assert_other(&report, name, parts);
        assert!(!report.message(name).contains("within 5m"), "{name} waited for its start");
    }
    let began = report.json["results"]["summary"]["start"].as_u64().unwrap();
    let gave_up = report.entry("no-image-script")["stop"].as_u64().unwrap();
    assert!(gave_up - began >= 30_000, "a registry may be back within 30s");
    report.assert_entry("bystander", "passed", "");
    rig.assert_nothing_left();
}

/// The controller's image is fixed when it is installed.
#[test]
#[ignore = "needs cluster"]
fn a_missing_testrig_image_comes_with_advice() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    for form in Form::BOTH_KINDS {
        suite.test("helpless", form, "true");
    }
    let run = rig.run(&suite.to_string()).args(["--testrig-image", ABSENT_IMAGE]).finish();
    let report = run.assert_code(3).ctrf();
    for form in Form::BOTH_KINDS {
        let advice = [ABSENT_IMAGE, "cargo xtask image", "--testrig-image"];
        assert_other(&report, &form.name("helpless"), &advice);
    }
    rig.assert_nothing_left();
}

on_cluster_backends!(a_restricted_namespace_admits_what_testrig_adds);
fn a_restricted_namespace_admits_what_testrig_adds(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    enforce_restricted(&rig);
    for form in Form::ALL {
        suite.test("confined", form, r#"id -u | tee "$TESTRIG_RESULTS/user""#).pod(json!({
            "containers": [{"securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
                "runAsNonRoot": true,
                "runAsUser": 1234,
                "seccompProfile": {"type": "RuntimeDefault"},
            }}],
        }));
    }
    suite.script("unconfined", "true");

    let report = rig.run(&suite.to_string()).finish().assert_code(3).ctrf();
    assert_other(&report, "unconfined", &["violates PodSecurity", "container \"agent\""]);
    assert!(!report.message("unconfined").contains("\"testrig\""));
    for name in Form::ALL.map(|form| form.name("confined")) {
        assert_eq!(report.assert_entry(&name, "passed", "").stdout(&name), ["1234"]);
        assert_eq!(report.entry(&name)["attachments"][0]["name"], "user");
    }
    rig.assert_nothing_left();
}

pub(crate) fn set_quota(rig: &Rig, hard: &Value) {
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "tight"},
        "spec": {"hard": hard},
    });
    rig.namespace().apply(&quota.to_string());
    testrig_testkit::wait_until("the quota to count", || {
        rig.namespace().get("quota/tight")["status"]["hard"] == *hard
    });
}

on_cluster_backends!(a_create_waits_for_room_for_its_debt);
fn a_create_waits_for_room_for_its_debt(backend: Backend) {
    let (rig, mut suite) = (Rig::with_image(backend), Suite::default());
    suite.resource("patient", Form::Script, "true");
    // The CLI keeps one for the run itself.
    set_quota(&rig, &json!({"secrets": u8::from(backend == Backend::Kubernetes).to_string()}));
    let waiting_run = || {
        let mut run = rig.run(&suite.to_string()).spawn();
        run.wait_for_stderr("cannot write the Secret");
        assert_eq!(rig.namespace().list("jobs"), [Value::Null; 0]);
        run
    };
    let interrupted = waiting_run();
    interrupted.signal(Signal::INT);
    interrupted.finish().assert_code(130);

    let run = waiting_run();
    set_quota(&rig, &json!({"secrets": "5"}));
    run.finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_full_quota_is_waited_for() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let allow_pods = |pods: &str| {
        let hard = json!({"pods": pods, "count/jobs.batch": "1", "limits.cpu": "8", "limits.memory": "8Gi"});
        set_quota(&rig, &hard);
    };
    allow_pods("0");
    let size = json!({"requests": {"cpu": "1m"}, "limits": {"cpu": "1", "memory": "128Mi"}});
    for form in Form::BOTH_KINDS {
        suite.test("patient", form, "true").with(size.clone());
    }

    let mut run = rig.run(&suite.to_string()).spawn();
    run.wait_for_stderr("exceeded quota: tight, requested: pods=1");
    run.wait_for_stderr("exceeded quota: tight, requested: count/jobs.batch=1");
    allow_pods("5");
    let report = run.finish().assert_code(0).ctrf();
    report.assert_statuses(&[("patient-script", "passed"), ("patient-entrypoint", "passed")]);
    rig.assert_nothing_left();
}

on_cluster_backends!(each_delete_uses_the_testrig_image_that_it_is_given);
fn each_delete_uses_the_testrig_image_that_it_is_given(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    suite.resource("kept", Form::Script, "true").set("destructionPolicy", json!("onDeletion"));
    rig.run(&suite.to_string()).finish().assert_code(0);
    let delete = || rig.testrig(["delete", "latest", "--on", backend.name()]);
    let mistyped = delete().args(["--testrig-image", "Mistyped Image"]).finish();
    mistyped.assert_code(3).assert_stderr_has("cannot pull the image Mistyped Image");

    // From another machine and with no image of its own, it gets the run's.
    let mut plain = delete().env("TESTRIG_STATE_DIR", rig.path("elsewhere")).into_command();
    plain.env_remove("TESTRIG_IMAGE").read().unwrap();
    rig.assert_nothing_left();
}

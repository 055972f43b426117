//! Imitations of what managed platforms do to Jobs and pods.

use std::time::Instant;

use serde_json::{Value, json};
use testrig_testkit::{Backend, CommandExt, DEFAULT_IMAGE, Image, Rig, settings, wait_until};

use super::access::{log_in_as, one_test};
use super::suite::{Form, Suite};
use super::webhook::Webhook;
use super::{IDLE, assert_other, name_of, object_of, owned_by_namespace, wait_for_pods_to_print};
use crate::validation::direct::{Judged, TIMEOUT, probe_from};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

fn only_this_namespace(rig: &Rig) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": rig.namespace().name()}})
}

fn rule(operation: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": resources})
}

/// Denies what matches `rule` and does not meet `expression`, from the moment that this returns.
fn enforce(rig: &Rig, rule_of_policy: Value, expression: &str) {
    let (namespace, metadata) = (rig.namespace(), owned_by_namespace(rig));
    let rules = [rule_of_policy, rule("CREATE", &["services"])];
    let expression = format!("request.resource.resource != 'services' && ({expression})");
    let policy = json!({
        "matchConstraints": {"resourceRules": rules, "namespaceSelector": only_this_namespace(rig)},
        "validations": [{"expression": expression, "message": "not on this platform"}],
    });
    let binding = json!({"policyName": namespace.name(), "validationActions": ["Deny"]});
    for (kind, spec) in [("", policy), ("Binding", binding)] {
        let kind = format!("ValidatingAdmissionPolicy{kind}");
        let object =
            json!({"apiVersion": ADMISSION, "kind": kind, "metadata": metadata, "spec": spec});
        namespace.apply(&object.to_string());
    }
    wait_until("the policy to deny a Service", || {
        let probe = ["create", "service", "clusterip", "probe", "--tcp=80", "--dry-run=server"];
        let answer = namespace.command().args(probe).read();
        answer.is_err_and(|error| format!("{error:#}").contains("not on this platform"))
    });
}

/// Runs a built-in validator and takes a snapshot, all of whose Jobs must work.
#[track_caller]
fn assert_validates(rig: &Rig) {
    let validator =
        json!({"name": "own", "phase": "deployment", "image": "testrig", "args": ["nodes-ready"]});
    rig.write("catalog.json", json!({"validators": [validator]}).to_string());
    let validate = rig.testrig(["validate", "--no-builtin-catalog", "--catalog", "catalog.json"]);
    let run = validate.args(["--node-selector", "kubernetes.io/hostname=node-1"]);
    let run = run.env("TESTRIG_IMAGE", settings::image()).with_ctrf().finish();
    // Other tests add nodes that are not ready, so it is enough that the validator has had its say.
    assert_ne!(run.ctrf().entry("own")["status"], "other", "{run}");
    let mut gaps = run.stderr.lines().filter(|line| line.starts_with("warning:"));
    assert!(!gaps.any(|gap| gap.contains("refused")), "{run}");
}

/// A step of each kind, and a validation, run in the namespace; and so does a controller.
#[track_caller]
fn assert_everything_runs(rig: &Rig) {
    let mut suite = Suite::default();
    for form in Form::ALL {
        suite.test("runs", form, "true");
    }
    let run = rig.run(&suite.to_string()).spawn();
    let install = rig.testrig(["install", "--timeout=90s", "--testrig-image", &settings::image()]);
    let install = install.spawn();
    run.finish().assert_code(0);
    assert_validates(rig);
    install.finish().assert_code(0);
    rig.testrig(["run", "-", "--on=controller"]).stdin(one_test()).finish().assert_code(0);
}

#[test]
#[ignore = "needs node"]
fn own_containers_keep_to_the_users_and_the_limits_of_their_namespace() {
    let rig = Rig::on(Backend::Kubernetes);
    let namespace = rig.namespace();
    let range = "openshift.io/sa.scc.uid-range=1000620000/10000";
    namespace.kubectl(&["annotate", "namespace", namespace.name(), range]);
    let limits = json!({
        "type": "Container",
        "min": {"cpu": "20m"},
        "max": {"cpu": "160m", "memory": "512Mi"},
        "defaultRequest": {"cpu": "40m", "memory": "128Mi"},
        "maxLimitRequestRatio": {"cpu": "4", "memory": "4"},
    });
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "narrow"}, "spec": {"limits": [limits]}});
    namespace.apply(&range.to_string());
    let within =
        |field: &str| format!("it.?securityContext.?{field}.orValue(1000620000) / 10000 == 100062");
    let everyone =
        "[dyn(object.spec)] + object.spec.containers + object.spec.?initContainers.orValue([])";
    let expression =
        format!("({everyone}).all(it, {} && {})", within("runAsUser"), within("fsGroup"));
    enforce(&rig, rule("CREATE", &["pods"]), &expression);
    assert_everything_runs(&rig);

    let chosen = rig.run(&one_test()).args(["--run-as-user=1000620007", "--no-cleanup"]).finish();
    chosen.assert_code(0);
    let pods = namespace.list("pods");
    let pod =
        pods.iter().find(|it| it["metadata"]["labels"]["testrig.dev/keep"] == "true").unwrap();
    assert_eq!(pod["spec"]["containers"][0]["securityContext"]["runAsUser"], 1_000_620_007);
}

#[test]
#[ignore = "needs node"]
fn what_testrig_only_wishes_for_is_dropped_when_it_is_denied() {
    let rig = Rig::on(Backend::Kubernetes);
    let of_pod = "!has(object.spec.affinity) || !has(object.spec.affinity.nodeAffinity) \
        || !has(object.spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution)";
    let of_job = "!('karpenter.sh/do-not-disrupt' in object.spec.template.metadata.annotations) \
        || object.metadata.labels['testrig.dev/name'] == 'own'";
    let expression = format!("object.kind == 'Pod' ? ({of_pod}) : ({of_job})");
    enforce(&rig, rule("CREATE", &["pods", "jobs"]), &expression);
    assert_validates(&rig);
    let mut suite = Suite::default();
    for form in Form::BOTH_KINDS {
        suite.test("plain", form, "true");
    }
    let run = rig.run(&suite.to_string()).finish();
    assert!(run.assert_code(0).ctrf().json.to_string().contains("so it was made again"));
}

#[test]
#[ignore = "needs cluster"]
fn pods_are_for_linux_and_not_to_be_evicted_and_a_foreign_image_is_named() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let annotations = json!({"karpenter.sh/do-not-disrupt": null});
    suite
        .script("movable", "true")
        .with(json!({"podTemplate": {"metadata": {"annotations": annotations}}}));
    suite.script("plain", "true");
    let mut program = std::fs::read(settings::BUSYBOX).unwrap();
    // The ELF header's machine: none.
    program[0x12..0x14].fill(0);
    let foreign = rig.load(Image::busybox().file("/bin/sh", program));
    for form in Form::ALL {
        suite.test("foreign", form, "true").with(json!({"image": foreign}));
    }
    let report = rig.run(&suite.to_string()).arg("--no-cleanup").finish().ctrf();
    let pods = rig.namespace().list("pods");
    let plain = object_of(&pods, "plain");
    let node = plain["spec"]["nodeName"].as_str().unwrap();
    for form in Form::ALL {
        assert_other(&report, &form.name("foreign"), &["format error", "another architecture"]);
    }
    assert_eq!(plain["spec"]["nodeSelector"]["kubernetes.io/os"], "linux");
    let marks = |name| {
        let keys =
            ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"];
        json!(keys.map(|key| &object_of(&pods, name)["metadata"]["annotations"][key]))
    };
    assert_eq!(
        [marks("plain"), marks("movable")],
        [json!(["true", "false"]), json!([null, "false"])]
    );
    assert_eq!(report.entry("plain")["extra"]["testrigNodes"], json!([node]));
}

#[test]
#[ignore = "needs cluster"]
fn a_webhook_that_is_down_is_waited_for() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let namespace = rig.namespace();
    let webhooks = ["pods", "jobs"].map(|kind| {
        suite.script(kind, "true");
        json!({
            "name": format!("{kind}.testrig.test"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": {"service": {"namespace": namespace.name(), "name": "absent"}},
            "namespaceSelector": only_this_namespace(&rig),
            "objectSelector": {"matchLabels": {"testrig.dev/name": kind}},
            "rules": [rule("CREATE", &[kind])],
        })
    });
    let (kind, metadata) = ("ValidatingWebhookConfiguration", owned_by_namespace(&rig));
    let webhooks =
        json!({"apiVersion": ADMISSION, "kind": kind, "metadata": metadata, "webhooks": webhooks});
    namespace.apply(&webhooks.to_string());
    wait_until("the webhook to be asked", || {
        let probe = ["run", "probe", "--dry-run=server", "--labels=testrig.dev/name=pods"];
        namespace.command().args(probe).args(["--image", DEFAULT_IMAGE]).read().is_err()
    });

    let impatient = rig.run(&suite.to_string()).arg("--start-timeout=8s").finish();
    let report = impatient.assert_code(3).ctrf();
    for name in ["pods", "jobs"] {
        assert_other(&report, name, &["within 8s", "failed calling webhook"]);
    }
    let mut run = rig.run(&suite.to_string()).spawn();
    run.wait_for_stderr("pods.testrig.test");
    run.wait_for_stderr("jobs.testrig.test");
    namespace.kubectl(&["delete", kind, namespace.name()]);
    run.finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_refused_exec_is_named_and_leaves_no_debt() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    enforce(&rig, rule("CONNECT", &["pods/exec"]), "false");
    rig.namespace().kubectl(&["create", "secret", "generic", "login", "--from-literal=key=sesame"]);
    let secret = json!({"secrets": {"login": "login"}});
    suite.resource("unheard", Form::Script, "true").with(secret.clone());
    suite.script("secretive", "true").with(secret.clone());
    rig.write("file", "");
    suite.script("laden", "true").with(secret).with(json!({"files": ["file"]}));
    let report = rig.run(&suite.to_string()).finish().assert_code(3).ctrf();
    for name in ["secretive", "laden"] {
        assert_other(&report, name, &["`exec`", "not on this platform"]);
    }
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn a_suspended_job_waits_and_a_later_suspension_is_preemption() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let (namespace, _webhook) = (rig.namespace(), Webhook::start(&rig));
    suite.script("admitted", "true");
    for form in Form::BOTH_KINDS {
        suite.test("preempted", form, &format!("trap 'exit 0' TERM; echo before; {IDLE}"));
    }
    let run = rig.run(&suite.to_string()).arg("--job-label=kueue.x-k8s.io/queue-name=tests");
    let mut run = run.spawn();
    run.wait_until("three suspended Jobs", |it| it.stderr().matches("is suspended").count() >= 3);
    let jobs = namespace.list("jobs");
    let suspend = |name: &str, suspend: bool| {
        let patch = format!("--patch={}", json!({"spec": {"suspend": suspend}}));
        namespace.kubectl(&["patch", "job", name_of(object_of(&jobs, name)), &patch]);
    };
    let preempted = Form::BOTH_KINDS.map(|form| form.name("preempted"));
    preempted.iter().for_each(|name| suspend(name, false));
    wait_for_pods_to_print(&rig, "before", 2);
    preempted.iter().for_each(|name| suspend(name, true));
    suspend("admitted", false);

    let report = run.finish().assert_code(3).ctrf();
    report.assert_entry("admitted", "passed", "");
    for name in preempted {
        assert_other(&report, &name, &["Pod was preempted", "suspended"]);
    }
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn a_throttled_pull_gets_the_whole_start_timeout() {
    const SERVE: &str = r#"socat "TCP-LISTEN:$1,bind=127.0.0.1,fork" "SYSTEM:head -c 1 > /dev/null; cat $0; cat > /dev/null" > /dev/null 2>&1 & echo $!"#;
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let answer = "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    let (answer, port) = (rig.write("answer", answer), fastrand::u16(20_000..30_000).to_string());
    let node = rig.namespace().node();
    let registry = node.exec(&["sh", "-c", SERVE, answer.to_str().unwrap(), &port]);
    let (image, began) = (format!("localhost:{port}/busy:1"), Instant::now());
    suite.script("throttled", "true").with(json!({"image": image}));
    // A validator keeps a tenth of its time for itself.
    let validator =
        probe_from(&image, &rig, "network-throughput", &json!({})).env(TIMEOUT, "40s").spawn();
    let run = rig.run(&suite.to_string()).arg("--start-timeout=32s").finish();
    let (validator, waited) = (validator.finish(), began.elapsed());
    node.exec(&["kill", registry.trim()]);
    validator.assert_verdict("other", "429");
    assert!(waited.as_secs() >= 36, "its pod was given up after {waited:?}");
    assert_other(&run.assert_code(3).ctrf(), "throttled", &["not started within 32s", "429"]);
}

#[test]
#[ignore = "needs node"]
fn a_secret_message_stays_out_of_the_status_of_a_container_that_is_killed_whole() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let namespace = rig.namespace();
    namespace.kubectl(&["create", "secret", "generic", "login", "--from-literal=key=sesame"]);
    let tell = r#"echo "it is $(cat "$TESTRIG_SECRETS/login/key")" > "$TESTRIG_MESSAGE""#;
    let secret = json!({"secrets": {"login": "login"}});
    suite.script("killed", &format!("{tell}; touch /tmp/told; {IDLE}")).with(secret.clone());
    for form in Form::BOTH_KINDS {
        suite.test("fails", form, &format!("{tell}; exit 1")).with(secret.clone());
    }
    let mut run = rig.run(&suite.to_string()).arg("--no-cleanup").spawn();
    let mut container = String::new();
    run.wait_until("the message", |_| {
        let pods = namespace.list("pods");
        let pod = pods.iter().find(|it| name_of(it).starts_with("test-killed")).unwrap_or_default();
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        container = id.unwrap_or_default().replace("containerd://", "");
        let told = |pod| namespace.command().args(["exec", pod, "--", "ls", "/tmp/told"]).read();
        id.is_some() && told(name_of(pod)).is_ok()
    });
    // As the kernel does on cgroup v2, when the container runs out of memory.
    namespace
        .node()
        .exec(&["ctr", "-n", "k8s.io", "tasks", "kill", "--all", "-s", "9", &container]);

    let report = run.finish().assert_code(1).ctrf();
    report.assert_entry("killed", "other", "SIGKILL");
    for form in Form::BOTH_KINDS {
        report.assert_entry(&form.name("fails"), "failed", "it is ***");
    }
    let pods = json!(namespace.list("pods"));
    assert!(!pods.to_string().contains("sesame"), "{pods:#}");
}

#[test]
#[ignore = "needs cluster"]
fn the_admin_of_a_namespace_installs_once_the_crds_are_there() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let namespace = rig.namespace();
    rig.testrig(["install", "--crds-only"]).finish().assert_code(0);
    let account = format!("--serviceaccount={}:default", namespace.name());
    namespace.kubectl(&["create", "rolebinding", "admin", "--clusterrole=admin", &account]);
    wait_until("the role to be aggregated", || {
        namespace.get("clusterrole/admin").to_string().contains("tests/status")
    });
    let admin = log_in_as(&rig, "default");
    rig.write("suite.yaml", one_test());
    let run = ["run", "suite.yaml", "--on=controller"];
    for command in [&["install"][..], &run, &["delete", "latest"], &["uninstall"]] {
        rig.testrig(command).arg("--kubeconfig").arg(&admin).finish().assert_code(0);
    }
}

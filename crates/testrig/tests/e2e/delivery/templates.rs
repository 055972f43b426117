//! Templates in the fields that stand in a pod.

use serde_json::json;
use testrig_testkit::{Backend, Image, Rig, on_every_backend};

use crate::engine::{needing, resource, test};

on_every_backend!(outputs_and_parameters_fill_a_pods_fields, local: "needs podman");
fn outputs_and_parameters_fill_a_pods_fields(backend: Backend) {
    let rig = Rig::on(backend);
    let image = rig.load(Image::busybox().file("/marker", "built\n"));
    let outputs =
        json!({"image": image, "mib": 64, "os": "linux", "account": "absent", "bad": "a lot"});
    let build = r#"testrig config > "$TESTRIG_OUTPUTS"; testrig output --sensitive token hunter2"#;
    let using = |name: &str, mut agent: serde_json::Value| {
        agent["image"] = agent.get("image").cloned().unwrap_or(json!("${build.image}"));
        agent["command"] = agent.get("command").cloned().unwrap_or(json!(["true"]));
        test(name, json!({"agent": agent}))
    };
    let says = r#"echo "$(cat /marker) $0" '${params.word} ${a.b} $${build.os}'"#;
    let suite = [
        test("build", json!({"agent": {"script": build, "configuration": outputs}})),
        using(
            "filled",
            json!({
                "command": ["sh", "-c", says, "${build.mib}"],
                "limits": {"memory": "${build.mib}Mi"},
                "nodeSelector": {"kubernetes.io/os": "${build.os}"},
                "timeout": "${params.minutes}m",
            }),
        ),
        using("secret", json!({"image": "app:${build.token}"})),
        using("no-quantity", json!({"requests": {"cpu": "${build.bad}"}})),
        using("no-secret", json!({"secrets": {"login": "${build.account}"}})),
        resource(
            "kept",
            json!({"agent": {"command": ["sh", "-c", "echo $TESTRIG_ACTION ${build.os}"]}}),
        ),
        needing("on-kept", "kept"),
        using("account", json!({"serviceAccountName": "testrig-${build.account}"})),
    ];
    let run =
        rig.run(&suite.concat()).args(["--param=word=${build.os}", "--param=minutes=2"]).finish();
    let report = run.assert_code(3).ctrf();
    assert_eq!(report.stdout("filled"), ["built 64 ${build.os} ${a.b} ${build.os}"]);
    report.assert_entry("secret", "other", "${build.token} is sensitive");
    report.assert_entry("no-quantity", "other", "`a lot` is not a quantity");
    report.assert_entry("no-secret", "other", "Secret absent not found");
    match backend {
        Backend::Local => report.assert_entry("account", "passed", ""),
        Backend::Kubernetes => {
            report.assert_entry("account", "other", r#""testrig-absent" not found"#)
        }
        Backend::Controller => {
            report.assert_entry("account", "other", "testrig-absent is not allowed")
        }
    };
    assert!(!run.stderr.contains("hunter2"), "{run}");
    let destroy = rig.testrig(["logs", "latest", "kept", "--action=destroy"]).finish();
    destroy.assert_stdout_has("destroy linux");
    rig.assert_nothing_left();
}

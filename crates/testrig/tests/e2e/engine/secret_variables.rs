//! Secrets that come from testrig's environment, and that reach a step as variables.

use std::fs;

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_every_backend};

use super::{needing, resource, script, test};

const CANARY: &str = "canary-from-ci-55e1";

on_every_backend!(a_variable_becomes_a_secret_and_a_secret_a_variable);
fn a_variable_becomes_a_secret_and_a_secret_a_variable(backend: Backend) {
    let rig = Rig::on(backend);
    let checks = r#"echo "$TOKEN"; test "$TOKEN $PIN" = "canary-from-ci-$(echo 55e1) 7"
        test "$(cat "$TESTRIG_SECRETS/api/token")" = "$TOKEN""#;
    let agent = |mut own: serde_json::Value| {
        own["secrets"] = json!({"api": "login"});
        own["secretEnv"] = json!({"TOKEN": "api/token", "PIN": "api/pin"});
        own
    };
    let suite = [
        resource(
            "r",
            json!({"destructionPolicy": "onDeletion", "agent": agent(json!({"create": checks, "destroy": checks}))}),
        ),
        test("t", json!({"agent": agent(json!({"script": checks}))})),
    ];
    let flags = [
        "--secret-env",
        "login/token=CI_TOKEN",
        "--secret-env",
        "login/pin=CI_PIN",
        "--no-cleanup",
    ];
    let run =
        rig.run(&suite.concat()).args(flags).env("CI_TOKEN", CANARY).env("CI_PIN", "7").finish();
    assert_eq!(run.assert_code(0).ctrf().stdout("t"), ["***"]);
    if backend != Backend::Local {
        let shown = rig.namespace().kubectl(&["get", "jobs,pods,configmaps", "-o", "json"]);
        assert!(
            shown.contains("TOKEN")
                && !shown.contains(CANARY)
                && !shown.contains(r#""value": "7""#)
        );
    }
    // The destroy needs no variable, and with it goes the last copy.
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    for entry in walkdir::WalkDir::new(rig.state_dir()).into_iter().map(Result::unwrap) {
        let text =
            String::from_utf8_lossy(&fs::read(entry.path()).unwrap_or_default()).into_owned();
        assert!(!text.contains(CANARY), "{}", entry.path().display());
    }
    rig.assert_nothing_left();
}

#[test]
fn a_missing_secret_key_or_variable_starts_nothing() {
    let rig = Rig::local();
    rig.write("secrets/login/user", "someone");
    let agent =
        json!({"script": "true", "secrets": {"api": "login"}, "secretEnv": {"TOKEN": "api/token"}});
    let suite = [
        resource("r", json!({"agent": {"create": "touch started", "destroy": "true"}})),
        needing("first", "r"),
        test("t", json!({"dependsOn": ["first"], "agent": agent})),
    ];
    for (flags, complaint) in [
        (&[][..], "Secret login not found"),
        (&["--secrets-dir", "secrets"], "has no key token, which TOKEN needs; it has: user"),
        (&["--secret-env", "login/token=UNSET"], "login/token: its variable is unset or empty"),
        (&["--secret-env", "login/token=hunter-2"], "takes NAME/KEY=VARIABLE"),
    ] {
        let run = rig.run(&suite.concat()).args(flags).finish();
        run.assert_code(2).assert_stderr_has(complaint);
        assert!(!rig.path("started").exists() && !run.stderr.contains("hunter"));
    }
    let blabs = rig.run(&script("t", "echo $CI_TOKEN")).args(["--secret-env", "a/b=CI_TOKEN"]);
    assert_eq!(blabs.env("CI_TOKEN", CANARY).finish().ctrf().stdout("t"), ["***"]);
}

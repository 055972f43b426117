//! A canary, passed every way that a secret can be, is found nowhere.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_driver, on_every_backend};

use super::{needing, resource, script, test};

const GIVEN: &str = "canary-given-7f3a";
const MADE: &str = "canary-made-91c4";

/// The files under `folder` that hold a canary.
fn leaks_under(folder: &Path) -> Vec<String> {
    let files = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    let leaks = files.filter(|entry| entry.file_type().is_file()).filter(|entry| {
        let text = String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into_owned();
        text.contains(GIVEN) || text.contains(MADE)
    });
    leaks.map(|entry| entry.path().strip_prefix(folder).unwrap().display().to_string()).collect()
}

on_every_backend!(a_canary_is_found_nowhere);
fn a_canary_is_found_nowhere(backend: Backend) {
    let rig = Rig::on(backend);
    if backend == Backend::Local {
        rig.write("secrets/login/password", format!("{GIVEN}\n"));
    } else {
        let literal = format!("--from-literal=password={GIVEN}");
        rig.namespace().kubectl(&["create", "secret", "generic", "login", &literal]);
    }
    // The scripts spell the canaries in pieces, since the suite itself is no secret.
    let create = r#"token=canary-made-$(echo 91c4); echo "made $token"; echo "$token" > "$TESTRIG_PROGRESS"
        sleep 0.5; printf 'token=%s\nurl=db://%s@host\nport=5\n' "$token" "$token" >> "$TESTRIG_OUTPUTS""#;
    let blabs = r#"password=$(cat "$TESTRIG_SECRETS/db/password")
        test "$password $TOKEN $1" = "canary-given-$(echo 7f3a) canary-made-$(echo 91c4) db://$TOKEN@host"
        printf canary-giv; sleep 0.4; echo en-7f3a; echo "$TOKEN $1" >&2; cat "$TESTRIG_CONFIG"; echo
        echo "$password" > "$TESTRIG_PROGRESS"; echo "copy=$password" >> "$TESTRIG_OUTPUTS"
        echo "<testsuite><testcase name='$TOKEN'><failure message='$password'/></testcase></testsuite>" > "$TESTRIG_RESULTS/r.xml"
        echo "wrong: $password" > "$TESTRIG_MESSAGE"; exit 1"#;
    let suite = [
        resource(
            "db",
            json!({"sensitiveOutputs": ["token"], "agent": {
                "create": create,
                "destroy": r#"echo "revoking $TOKEN"; test "$TOKEN" = canary-made-$(echo 91c4)"#,
                "env": {"TOKEN": "${self.token}"},
            }}),
        ),
        test(
            "blabs",
            json!({"reports": ["r.xml"], "agent": {
                "script": blabs,
                "secrets": {"db": "login"},
                "env": {"TOKEN": "${db.token}"},
                "args": ["${db.url}"],
                "configuration": {"url": "${db.url}"},
            }}),
        ),
    ];
    let flags = [
        "--secrets-dir",
        "secrets",
        "--no-cleanup",
        "--verbose",
        "--html",
        "out/r.html",
        "--junit",
        "out/r.xml",
    ];
    rig.write("out/terminal", "");
    let run = rig.run(&suite.concat()).args(flags).finish();
    let report = run.assert_code(1).ctrf();
    report.assert_entry("blabs", "failed", "wrong: ***");
    assert_eq!(report.stdout("blabs"), ["***", r#"{"url":"db://***@host"}"#]);
    assert_eq!(rig.testrig(["logs", "latest", "db"]).finish().stdout, "made ***\n");

    let status = rig.testrig(["status", "latest", "--json"]).finish();
    let mut shown = format!("{run}{status}{}", report.json);
    if backend != Backend::Local {
        let kinds = if backend == Backend::Controller { ",tests,resources" } else { "" };
        shown += &rig.namespace().get(&format!("jobs,pods,configmaps,events{kinds}")).to_string();
        shown +=
            &rig.namespace().kubectl(&["logs", "--selector=testrig.dev/step", "--all-containers"]);
    }
    if backend != Backend::Controller {
        assert_eq!(
            status.json()["objects"][0]["outputs"],
            json!({"port": "5", "token": "***", "url": "***"})
        );
        let run_folder = rig.state_dir().join("runs").join(report.run_id());
        assert_eq!(
            run_folder.join("private/db.json").metadata().unwrap().permissions().mode() & 0o077,
            0
        );
    }
    let deletion = rig.testrig(["delete", "latest", "--verbose"]).finish();
    rig.write("out/terminal", format!("{shown}{}", deletion.assert_code(0)));
    assert_eq!(leaks_under(&rig.path("out")), [""; 0]);
    // Artifacts are stored as they are.
    let mut stored = leaks_under(&rig.state_dir());
    stored.retain(|file| !file.ends_with("results/r.xml"));
    assert_eq!(stored, [""; 0]);
    rig.assert_nothing_left();
}

#[test]
fn a_create_whose_outputs_are_cut_short_still_keeps_its_secret() {
    let rig = Rig::local();
    let create = r#"token=canary-made-$(echo 91c4); echo "made $token"
        printf '{"token": "%s", "po' "$token" > "$TESTRIG_OUTPUTS"; exit 1"#;
    let spec = json!({
        "destructionPolicy": "onDeletion",
        "sensitiveOutputs": ["token"],
        "agent": {"create": create, "destroy": "true"},
    });
    let run = rig.run(&resource("db", spec)).finish();
    assert_eq!(run.assert_code(3).ctrf().stdout("create db"), ["made ***"]);
    assert_eq!(leaks_under(&rig.state_dir()), [""; 0]);
}

#[test]
fn a_sensitive_output_that_is_replaced_stays_secret() {
    let rig = Rig::local();
    let create = r#"token=canary-made-$(echo 91c4); echo "made $token"
        printf 'token=%s\ntoken=renewed\n' "$token" >> "$TESTRIG_OUTPUTS""#;
    let agent = json!({"create": create, "destroy": "true"});
    let suite = resource("db", json!({"sensitiveOutputs": ["token"], "agent": agent}));
    rig.run(&(suite + &needing("t", "db"))).finish().assert_code(0);
    assert_eq!(rig.testrig(["logs", "latest", "db"]).finish().stdout, "made ***\n");
    assert_eq!(leaks_under(&rig.state_dir()), [""; 0]);
}

#[test]
fn an_output_is_secret_as_soon_as_its_step_says_so() {
    let rig = Rig::local();
    let marks = r#"token=canary-made-$(echo 91c4); echo "before $token"
        testrig output --sensitive token "$token"; echo "after $token" >&2"#;
    let run = rig.run(&script("t", marks)).finish();
    run.assert_code(0).assert_stderr_has("after ***");
    assert_eq!(run.ctrf().stdout("t"), ["before ***"]);
}

on_each_driver!(a_create_that_fails_before_it_has_its_secret_still_says_why);
fn a_create_that_fails_before_it_has_its_secret_still_says_why(backend: Backend) {
    let rig = Rig::on(backend);
    let agent = json!({"create": "echo login refused >&2; exit 1", "destroy": "true"});
    let suite = resource("db", json!({"sensitiveOutputs": ["token"], "agent": agent}));
    let run = rig.run(&(suite + &needing("t", "db"))).finish();
    run.assert_code(3).ctrf().assert_entry("create db", "other", "login refused");
    let logs = rig.testrig(["logs", "latest", "db", "--action", "create"]).finish();
    assert!(logs.to_string().contains("login refused"), "{logs}");
}

#[test]
fn a_nested_secret_and_one_too_long_for_a_message_are_masked() {
    let rig = Rig::local();
    let create = r#"token=$(yes canary-made-$(echo 91c4) | head -n 400 | tr -d '\n')
        printf '{"login": {"token": "%s"}}' "$token" > "$TESTRIG_OUTPUTS""#;
    let blabs = r#"echo "$1"; echo "wrong: $1" > "$TESTRIG_MESSAGE"; exit 1"#;
    let agent = json!({"create": create, "destroy": "true"});
    let suite = [
        resource("db", json!({"sensitiveOutputs": ["login.token", "typo"], "agent": agent})),
        test("t", json!({"agent": {"script": blabs, "args": ["${db.login.token}"]}})),
    ];
    let report = rig.run(&suite.concat()).finish().assert_code(1).ctrf();
    assert_eq!(report.assert_entry("t", "failed", "***").stdout("t"), ["***"]);
    assert_eq!(leaks_under(&rig.state_dir()), [""; 0]);
    rig.testrig(["logs", "latest", "db"]).finish().assert_stderr_has("${self.typo} does not exist");
}

#[test]
fn a_kept_service_does_not_reveal_the_secrets_of_what_is_over() {
    let rig = Rig::local();
    rig.write("secrets/login/password", GIVEN);
    rig.write("secrets/admin/password", MADE);
    rig.write("requests", "");
    let server =
        r#"trap 'cat requests; exit' TERM; tail -f requests | tee "$TESTRIG_RESULTS/log" & wait"#;
    let asks = r#"cat "$TESTRIG_SECRETS/db/password" >> requests; echo >> requests"#;
    let suite = [
        resource(
            "web",
            json!({"destructionPolicy": "onDeletion", "service": {"ready": "true"}, "agent": {"script": server}}),
        ),
        resource(
            "user",
            json!({"dependsOn": ["web"], "agent": {"create": asks, "destroy": "true", "secrets": {"db": "admin"}}}),
        ),
        test(
            "t",
            json!({"resources": ["user"], "agent": {"script": asks, "secrets": {"db": "login"}}}),
        ),
    ];
    rig.run(&suite.concat()).args(["--secrets-dir", "secrets"]).finish().assert_code(0);
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    let log = rig.testrig(["logs", "latest", "web"]).finish().stdout;
    assert!(log.starts_with("***\n***\n"), "{log}");
    rig.testrig(["report", "latest", "--output", "out"]).finish().assert_code(0);
    assert_eq!(leaks_under(&rig.path("out")), [""; 0]);
    rig.assert_nothing_left();
}

#[test]
fn a_value_that_is_passed_for_the_name_of_its_variable_is_not_repeated() {
    let rig = Rig::local();
    let run = rig.testrig(["secret", "agent", "login", "--from-env", GIVEN]).finish();
    assert!(!run.assert_code(2).stderr.contains(GIVEN), "{run}");
}

#[test]
fn a_read_only_artifact_does_not_keep_private_files_alive() {
    const NOBODY: u32 = 65534;
    let rig = Rig::local();
    let locks = r#"cd "$TESTRIG_RESULTS"; mkdir cache; touch cache/file; chmod 555 cache"#;
    rig.write("suite.yaml", script("t", locks));
    // Root may remove anything, and another user may be unable to reach the build folder.
    assert!(rig.command("cp").arg(rig.binary()).arg("bin").status().unwrap().success());
    fs::set_permissions(rig.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let mut command = rig.command(rig.path("bin/testrig"));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.args(["run", "suite.yaml", "--state-dir", "state"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let run = fs::read_dir(rig.path("state/runs")).unwrap().next().unwrap().unwrap();
    assert!(!run.path().join("private").exists());
}

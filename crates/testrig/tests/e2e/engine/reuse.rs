//! `--keep`, `--reuse`, `up`, `exec` and `env`.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Cli, Rig, on_every_backend};

use super::{World, needing, resource, script, test};

/// As from a machine that has only the kubeconfig.
pub(super) fn from_elsewhere<'a>(rig: &Rig, cli: Cli<'a>) -> Cli<'a> {
    match rig.backend() {
        Backend::Local => cli,
        _ => cli.env("TESTRIG_STATE_DIR", rig.path("elsewhere")),
    }
}

fn server() -> String {
    let serves = r#"echo "token=hush-$TESTRIG_ID" >> "$TESTRIG_OUTPUTS"; touch "$TESTRIG_RESULTS/up"; exec sleep 600"#;
    let service = json!({"ready": r#"test -e "$TESTRIG_RESULTS/up""#});
    resource(
        "server",
        json!({"service": service, "sensitiveOutputs": ["token"], "agent": {"script": serves, "gracePeriod": 1}}),
    )
}

on_every_backend!(what_one_run_keeps_another_borrows_and_never_destroys, cluster: "needs node");
fn what_one_run_keeps_another_borrows_and_never_destroys(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let uses = |script: &str| {
        let env = json!({"THING": "${cluster.thing}", "TOKEN": "${server.token}"});
        world.resource("cluster", json!({}))
            + &server()
            + &world.test("t", json!({"agent": {"script": script, "env": env}}))
    };
    rig.write(
        "suite.yaml",
        uses(r#"test -e "$WORLD/things/$THING"; test "${TOKEN%%-*}" = hush; exit 7"#),
    );
    let up = rig.testrig(["up", "suite.yaml", "--on", backend.name()]).with_ctrf().finish();
    let lender = up
        .assert_code(0)
        .assert_stdout_has("cluster.thing=cluster-")
        .assert_stdout_has("server.token=***")
        .ctrf();
    rig.testrig(["exec", lender.run_id(), "t"]).finish().assert_code(7);

    let waits = r#"echo "$TOKEN"; touch "$WORLD/began"; until [ -e "$WORLD/go" ]; do sleep 0.1; done; test -e "$WORLD/things/$THING""#;
    let mut borrower =
        from_elsewhere(&rig, rig.run(&uses(waits))).args(["--reuse", lender.run_id()]).spawn();
    borrower.wait_until("the test", |_| world.has("began"));
    let assert_is_lent = || {
        let refused = rig.testrig(["delete", lender.run_id()]).finish();
        refused.assert_code(2).assert_stderr_has("borrows from");
    };
    assert_is_lent();
    if backend == Backend::Kubernetes {
        // A borrower that a later release drives cannot be read, and counts all the same.
        let borrowers =
            format!("testrig.dev/ledger=run,testrig.dev/borrows-from-{}", lender.run_id());
        let newer = "testrig.dev/format=99";
        rig.namespace().kubectl(&["annotate", "--overwrite", "secrets", "-l", &borrowers, newer]);
        assert_is_lent();
    }
    world.put("go");
    let borrower = borrower.finish();
    assert_eq!(borrower.assert_code(0).ctrf().stdout("t"), ["***"]);
    borrower.assert_stderr_has(&format!("Borrowing cluster from the run {}", lender.run_id()));
    assert_eq!(world.log(), ["create cluster"]);

    rig.testrig(["delete", lender.run_id()]).finish().assert_code(0);
    assert_eq!(world.log(), ["create cluster", "destroy cluster"]);
    rig.assert_nothing_left();
}

#[test]
fn nothing_is_borrowed_that_was_made_of_something_else() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let builds =
        r#"cp source "$TESTRIG_RESULTS/product"; echo "tag=$(cat tag)" >> "$TESTRIG_OUTPUTS""#;
    let app = json!({"dependsOn": ["base", "push"], "artifactsFrom": ["build"], "agent": {"env": {"TAG": "${build.tag}"}}});
    let suite = [
        script("build", builds),
        test("push", json!({"agent": {"script": "true", "files": ["image"]}})),
        world.resource(
            "base",
            json!({"agent": {"files": ["infra"], "env": {"SIZE": "${params.size}"}}}),
        ),
        world.resource("app", app),
        needing("t", "app"),
    ];
    rig.write("suite.yaml", suite.concat());
    let files = ["source", "tag", "image", "infra"];
    files.iter().for_each(|file| drop(rig.write(file, "1")));
    let run = |flags: &[&str]| {
        rig.run_path("suite.yaml").args(["--param", "size=1"]).args(flags).finish()
    };
    let lender = run(&["--keep"]).assert_code(0).ctrf();
    let reuse = ["--reuse", lender.run_id()];
    for (file, code, difference) in [
        ("source", 3, "the artifacts of build"),
        ("tag", 3, "the value of ${build.tag}"),
        ("image", 2, "the Test push"),
        ("infra", 2, "the content of its `files`; pass `--fresh base`"),
    ] {
        rig.write(file, "2");
        run(&reuse).assert_code(code).assert_stderr_has(difference);
        rig.write(file, "1");
    }
    run(&[&reuse[..], &["--param", "size=2"]].concat())
        .assert_code(2)
        .assert_stderr_has("`spec.agent.env.SIZE`");
    run(&reuse).assert_code(0);
    // The run before has nothing of its own.
    run(&["--reuse", "latest"]).assert_code(0);
    assert_eq!(world.log(), ["create base", "create app"]);

    rig.write("source", "2");
    run(&[&reuse[..], &["--fresh", "app", "--keep"]].concat()).assert_code(0);
    run(&["--reuse", "latest"]).assert_code(0);
    rig.testrig(["delete", lender.run_id()])
        .finish()
        .assert_code(2)
        .assert_stderr_has("delete it first");
    rig.testrig(["delete", "--all", "--yes"]).finish().assert_code(0);
    assert_eq!(world.log()[2..], ["create app", "destroy app", "destroy app", "destroy base"]);
    run(&reuse).assert_code(2).assert_stderr_has("has none of the resources");
}

#[test]
fn a_rerun_borrows_what_a_failure_kept_but_not_a_service_that_has_ended() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = world.resource("db", json!({"destructionPolicy": "onTestSuccess"}))
        + &server().replace(r#""sensitiveOutputs""#, r#""destructionPolicy":"onTestSuccess","sensitiveOutputs""#)
        + &world.test("t", json!({"resources": ["db", "server"], "agent": {"script": r#"test -e "$WORLD/mended""#}}));
    let first = rig.run(&suite).finish().assert_code(1).ctrf();
    world.put("mended");
    let rerun = || rig.testrig(["rerun", first.run_id(), "--reuse"]).finish();
    rerun().assert_code(0);
    rig.processes().iter().for_each(|process| process.kill());
    rig.assert_nothing_left();
    rerun().assert_code(3).assert_stderr_has("is not ready: it has ended; pass `--fresh server`");
    assert_eq!(world.log(), ["create db"]);
}

#[test]
fn exec_and_env_give_a_test_its_variables_and_record_nothing() {
    let rig = Rig::local();
    let env = json!({"PORT": "${server.port}", "TOKEN": "${server.token}", "ODD": "it's $HOME"});
    let agent = json!({"script": "false", "env": env, "configuration": {"token": "${server.token}", "n": 1}});
    rig.write(
        "suite.yaml",
        server()
            + &test("t", json!({"agent": agent}))
            + &needing("lacks", "db")
            + &World::of(&rig).resource("db", json!({})),
    );
    rig.testrig(["up", "suite.yaml", "server"]).finish().assert_code(0);
    let exec = |words: &[&str]| rig.testrig(["exec", "latest"]).args(words).stdin("typed").finish();
    exec(&["t", "--", "sh", "-c", r#"cat; echo " $TOKEN"; testrig config n; exit 9"#])
        .assert_code(9)
        .assert_stdout_has("typed hush-server-");
    exec(&["lacks"]).assert_code(2).assert_stderr_has("does not have the Resource db");

    let waits = r#"echo "$TESTRIG_CONFIG" >&2; exec sleep 600"#;
    let mut waiting = rig.testrig(["exec", "latest", "t", "--", "sh", "-c", waits]).spawn();
    waiting.wait_for_stderr("testrig-exec-");
    let config = std::path::PathBuf::from(waiting.stderr().lines().last().unwrap());
    assert!(config.exists());
    waiting.signal(testrig_testkit::Signal::TERM);
    waiting.finish().assert_code(143);
    assert!(!config.exists());

    let printed = rig.testrig(["env", "latest", "t"]).finish();
    let shell = rig
        .command("sh")
        .args([
            "-c",
            r#"eval "$0"; echo "$ODD ${TOKEN-none}"; cat "$TESTRIG_CONFIG""#,
            &printed.stdout,
        ])
        .output();
    assert_eq!(
        String::from_utf8(shell.unwrap().stdout).unwrap(),
        "it's $HOME none\n{\"n\":1,\"token\":\"***\"}"
    );
    let all: Value =
        rig.testrig(["env", "latest", "t", "--show-secrets", "--json"]).finish().json();
    assert!(all["TOKEN"].as_str().unwrap().starts_with("hush-"), "{all}");
    assert_eq!(
        rig.testrig(["status", "--json"]).finish().json()["runs"].as_array().unwrap().len(),
        1
    );
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    assert!(!std::path::Path::new(all["TESTRIG_CONFIG"].as_str().unwrap()).exists());
    rig.assert_nothing_left();
}

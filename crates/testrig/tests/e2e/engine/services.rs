//! Resources that are servers.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};
use testrig_testkit::{Backend, Image, Rig, on_each_executor, on_every_backend};

use super::{needing, resource, test};

/// It serves its results folder, in which `cgi-bin/quit` makes it end.
const SERVER: &str = r#"cd "$TESTRIG_RESULTS"; mkdir cgi-bin
    printf '#!/bin/sh\nkill -USR1 %s\n' $$ > cgi-bin/quit; chmod +x cgi-bin/quit
    trap 'echo out of luck >&2; exit 7' USR1; trap 'echo goodbye; exit' TERM
    echo "mode=test" >> "$TESTRIG_OUTPUTS"; echo listening
    busybox httpd -f -p "$TESTRIG_PORT" & wait"#;
const SETUP: &str = r#"echo seeding; echo seeded > "$TESTRIG_RESULTS/page""#;
const FETCHES: &str = r#"test "$(busybox wget -qO- "http://$SERVER/page") $MODE" = "seeded test""#;

fn service(name: &str, mut spec: Value) -> String {
    if spec["agent"].is_null() {
        spec["agent"] = json!({"script": SERVER});
    }
    spec["service"]["setup"] = json!(spec["service"]["setup"].as_str().unwrap_or(SETUP));
    resource(name, spec)
}

fn client(name: &str, server: &str, script: &str) -> String {
    let address = format!("${{{server}.host}}:${{{server}.port}}");
    let env = json!({"SERVER": address, "MODE": format!("${{{server}.mode}}")});
    test(name, json!({"agent": {"script": script, "env": env}}))
}

/// A service by script and one by entrypoint, which both stand, and one that ends early.
fn serve(rig: &Rig, in_container: bool) {
    let mut suite = vec![
        service(
            "frail",
            json!({"service": {"ready": r#"test -d "$TESTRIG_RESULTS/cgi-bin" && busybox nc 127.0.0.1 $TESTRIG_PORT < /dev/null"#}}),
        ),
        client(
            "breaks-it",
            "frail",
            r#"busybox wget -qO- "http://$SERVER/cgi-bin/quit" || true; false"#,
        ),
    ];
    let mut servers = vec![("web", json!({"script": SERVER}))];
    if in_container {
        let image = rig.load(Image::busybox().entrypoint(&["sh", "-ec", SERVER]));
        servers = vec![
            ("web", json!({"script": SERVER, "image": image})),
            ("plain", json!({"image": image})),
        ];
    }
    for (name, agent) in &servers {
        suite.push(service(name, json!({"service": {}, "agent": agent})));
        suite.push(client(&format!("uses-{name}"), name, FETCHES));
    }
    let run = rig.run(&suite.concat()).finish();
    let report = run.assert_code(3).ctrf();
    report.assert_entry(
        "breaks-it",
        "other",
        "The service frail ended early: Exit code 7: out of luck",
    );
    for (name, _) in servers {
        report.assert_entry(&format!("uses-{name}"), "passed", "");
        let logs = rig.testrig(["logs", "latest", name, "--stream", "stdout"]).finish();
        assert!(
            logs.stdout.starts_with("listening\n") && logs.stdout.ends_with("goodbye\n"),
            "{}",
            logs.stdout
        );
        rig.testrig(["results", "latest", name, "--output", name]).finish().assert_code(0);
        assert_eq!(rig.read(format!("{name}/setup/stdout")), "seeding\n");
    }
    if rig.backend() == Backend::Controller {
        rig.testrig(["delete", "latest"]).finish().assert_code(0);
    }
    rig.assert_nothing_left();
}

on_every_backend!(a_service_stands_while_it_is_needed, local: "needs busybox");
fn a_service_stands_while_it_is_needed(backend: Backend) {
    serve(&Rig::on(backend), backend != Backend::Local);
}

#[test]
#[ignore = "needs podman"]
fn so_does_one_in_a_local_container() {
    serve(&Rig::local(), true);
}

on_each_executor!(a_service_outlives_a_killed_driver_until_delete, local: "needs busybox");
fn a_service_outlives_a_killed_driver_until_delete(backend: Backend) {
    let rig = Rig::on(backend);
    let agent = json!({"create": FETCHES, "destroy": FETCHES, "env": {"SERVER": "${web.host}:${web.port}", "MODE": "test"}});
    let suite = [
        service("web", json!({"service": {}})),
        resource("tables", json!({"agent": agent})),
        test(
            "t",
            json!({"resources": ["tables"], "agent": {"script": "echo under way >&2; sleep 300"}}),
        ),
    ];
    let mut running = rig.run(&suite.concat()).spawn();
    running.wait_for_stderr("under way");
    running.signal(Signal::KILL);
    running.finish();
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.testrig(["logs", "latest", "web"]).finish().assert_stdout_has("listening\ngoodbye\n");
    rig.assert_nothing_left();
}

#[test]
fn a_service_that_does_not_come_to_stand_fails_its_create() {
    let rig = Rig::local();
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port();
    let sleeps = json!({"script": "sleep 300"});
    let cases = [
        (
            "slow",
            json!({"ready": "echo warming up; false", "readyTimeout": "1s"}),
            &sleeps,
            "readyTimeout of 1s: exit code 1: warming up",
        ),
        ("deaf", json!({"readyTimeout": "1s"}), &sleeps, "Connection refused"),
        (
            "unseeded",
            json!({"ready": "true", "setup": "echo no table >&2; exit 4"}),
            &sleeps,
            "Its setup failed: exit code 4: no table",
        ),
        ("daemon", json!({}), &json!({"script": "true"}), "must stay in the foreground"),
        ("displaced", json!({"port": port, "ready": "true"}), &sleeps, "is held by something else"),
    ];
    let suite = cases.iter().map(|(name, how, agent, _)| {
        service(name, json!({"service": how, "agent": agent}))
            + &needing(&format!("uses-{name}"), name)
    });
    let run = rig.run(&suite.collect::<String>()).finish();
    for (name, .., complaint) in cases {
        run.assert_code(3).assert_stderr_has(complaint);
        run.ctrf().assert_entry(&format!("uses-{name}"), "other", "could not be created");
    }
    rig.assert_nothing_left();
}

#[test]
fn later_tests_of_a_service_that_has_ended_do_not_start() {
    let rig = Rig::local();
    let server = json!({"service": {"ready": "true"}, "agent": {"script": "until test -f quit; do sleep 0.05; done"}});
    let suite = [
        resource("db", server),
        resource(
            "tables",
            json!({"dependsOn": ["db"], "agent": {"create": "true", "destroy": "true"}}),
        ),
        test("first", json!({"resources": ["tables"], "agent": {"script": "touch quit; false"}})),
        test("later", json!({"resources": ["tables"], "agent": {"script": "touch started"}})),
    ];
    let report = rig.run(&suite.concat()).args(["--jobs", "1"]).finish().assert_code(3).ctrf();
    for name in ["first", "later"] {
        report.assert_entry(name, "other", "The service db ended early: Exit code 0");
    }
    assert!(!rig.path("started").exists());
}

#[test]
#[ignore = "needs busybox"]
fn local_services_with_one_port_take_turns_and_a_kept_one_outlives_the_run() {
    let rig = Rig::local();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let suite = [
        service("old", json!({"service": {"port": port}})),
        service("new", json!({"service": {"port": port}, "destructionPolicy": "onDeletion"})),
        client("uses-new", "new", FETCHES),
        client("uses-old", "old", FETCHES),
    ];
    rig.run(&suite.concat()).finish().assert_code(0);
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();

    let both = test("both", json!({"resources": ["old", "new"], "agent": {"script": "true"}}));
    rig.run(&(suite.concat() + &both)).finish().assert_code(2).assert_stderr_has("take turns");
}

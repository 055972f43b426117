//! Tests of several copies at once. `faults::lost_node` has those that take two nodes.

use rustix::process::Signal;
use serde_json::json;
use testrig_testkit::{Backend, Rig, on_every_backend};

use super::{World, test};
use crate::faults::set_quota;

fn gang(name: &str, size: u32, script: &str) -> String {
    test(name, json!({"gang": {"size": size}, "agent": {"script": script}}))
}

on_every_backend!(a_gang_is_one_test_with_evidence_by_rank);
fn a_gang_is_one_test_with_evidence_by_rank(backend: Backend) {
    let rig = Rig::on(backend);
    let own = if backend == Backend::Local { "127.0.0.1" } else { "$(hostname -i)" };
    let meets = format!(
        r#"[ "$(sed -n "$((TESTRIG_RANK + 1))p" "$TESTRIG_PEERS")" = "{own}" ]
        printf 'I am %s of %s\nwith %s' $TESTRIG_RANK $TESTRIG_SIZE $(wc -l < "$TESTRIG_PEERS")
        echo "who=$TESTRIG_RANK" >> "$TESTRIG_OUTPUTS"
        echo '<testsuite name="s"><testcase name="sums"/></testsuite>' > "$TESTRIG_RESULTS/r.xml""#
    );
    let breaks = r#"echo "attempt $TESTRIG_ATTEMPT"
        [ $TESTRIG_RANK = 1 ] || { echo innocent >&2; sleep 1000 & wait; }
        echo "out of cheese" >&2; sleep 1; exit 7"#;
    let agent = json!({"script": "echo $WHO", "env": {"WHO": "${meets.who}"}});
    let suite = test(
        "meets",
        json!({"gang": {"size": 2}, "reports": ["r.xml"], "agent": {"script": meets}}),
    ) + &test("later", json!({"agent": agent}))
        + &test("breaks", json!({"gang": {"size": 2}, "retries": 1, "agent": {"script": breaks}}));

    let report = rig.run(&suite).finish().assert_code(1).ctrf();
    report.assert_entry("meets", "passed", "");
    report.assert_entry("breaks", "failed", ": Exit code 7: out of cheese");
    assert!(report.message("breaks").starts_with("Rank 1"));
    assert_eq!(report.stdout("later"), ["0"]);
    let mut lines = report.stdout("meets");
    lines.sort();
    assert_eq!(lines, ["[0] I am 0 of 2", "[0] with 2", "[1] I am 1 of 2", "[1] with 2"]);
    let cases = report.entries().iter().filter(|entry| entry["name"] == "sums");
    let suites = Vec::from_iter(cases.map(|case| case["suite"].to_string()));
    assert!(matches!(&suites[..], [a, b] if a.contains("rank-0") && b.contains("rank-1")));

    let logs = |rank: &str| rig.testrig(["logs", "latest", "breaks", "--rank", rank]).finish();
    assert_eq!(logs("0").stdout, "attempt 2\ninnocent\n");
    logs("2").assert_code(2).assert_stderr_has("its last is 1");
    rig.testrig(["results", "latest", "meets", "--output", "out"]).finish().assert_code(0);
    assert!(rig.path("out/rank-0/r.xml").exists() && rig.path("out/rank-1/r.xml").exists());
    rig.assert_nothing_left();
}

#[test]
fn a_secret_that_one_rank_makes_is_masked_in_what_the_others_have_printed() {
    let (rig, script) = (
        Rig::local(),
        r#"echo sesame; [ $TESTRIG_RANK = 0 ] || testrig output key sesame
        [ $TESTRIG_RANK = 0 ] || testrig output testrigSensitive key"#,
    );
    let report = rig.run(&gang("talks", 2, script)).finish().assert_code(0).ctrf();
    let mut lines = report.stdout("talks");
    lines.sort();
    assert_eq!(lines, ["[0] ***", "[1] ***"]);
}

#[test]
fn deleting_the_run_of_a_killed_driver_ends_every_rank_and_repeats_no_line() {
    let rig = Rig::local();
    let mut run = rig.run(&gang("idle", 3, "echo begun >&2; sleep 1000")).spawn();
    run.wait_until("three ranks", |run| run.stderr().matches("begun").count() == 3);
    run.signal(Signal::KILL);
    run.finish();
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
    let logs = rig.testrig(["logs", "latest", "idle"]).finish();
    assert_eq!(logs.stdout.matches("begun").count(), 3, "{logs}");
}

#[test]
fn a_gang_that_cannot_be_is_refused() {
    let rig = Rig::local();
    let entrypoint = test("a", json!({"gang": {"size": 2}, "agent": {"image": "any"}}));
    for (suite, cause) in [
        (gang("a", 0, "true"), "nonzero"),
        (gang("a", 513, "true"), "at most 512 ranks"),
        (entrypoint, "cannot wait for the rest of its gang"),
    ] {
        rig.run(&suite).finish().assert_code(2).assert_stderr_has(cause);
    }
}

#[test]
#[ignore = "needs cluster"]
fn gangs_of_two_runs_take_turns_and_one_that_is_not_whole_starts_no_process() {
    let rig = Rig::on(Backend::Kubernetes);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    let script = r#"touch "$WORLD/$TESTRIG_NAME-$TESTRIG_RANK""#;
    let pair = |name| world.test(name, json!({"gang": {"size": 2}, "agent": {"script": script}}));
    set_quota(&rig, &json!({"pods": "1"}));
    let mut first = rig.run(&pair("first")).spawn();
    first.wait_for_stderr("exceeded quota");
    let mut second = rig.run(&pair("second")).spawn();
    second.wait_for_stderr("the gang first is being placed");
    first.wait_until("one rank to be placed", |_| {
        namespace.list("pods").iter().any(|pod| pod["status"]["phase"] == "Running")
    });
    assert_eq!(namespace.list("jobs").len(), 2);

    first.signal(Signal::INT);
    first.finish().assert_code(130);
    set_quota(&rig, &json!({"pods": "2"}));
    second.finish().assert_code(0);
    assert!(world.has("second-0") && world.has("second-1"));
    assert!(!world.has("first-0") && !world.has("first-1"));
    rig.assert_nothing_left();
}

//! After `kill -9` or a power cut, `testrig delete` pays the debts.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, wait_until};

use super::{World, script};

fn journal_of_only_run(rig: &Rig) -> Option<std::path::PathBuf> {
    let run = fs::read_dir(rig.state_dir().join("runs")).ok()?.next()?.ok()?;
    Some(run.path().join("journal.jsonl")).filter(|journal| journal.exists())
}

/// Two resources, the second of which cannot be destroyed without its outputs once it is whole.
fn stack(world: &World, script: &str) -> String {
    let top = json!({"dependsOn": ["base"], "agent": {"env": {"OWN": "${self.thing}", "BASE": "${base.thing}"}}});
    [
        world.resource("base", json!({})),
        world.resource("top", top),
        world.test("t", json!({"resources": ["top"], "agent": {"script": script}})),
    ]
    .concat()
}

#[test]
fn a_debt_survives_the_damage_of_any_line_and_its_removal() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite =
        [world.resource("vm", json!({"destructionPolicy": "onDeletion"})), script("t", "true")];
    rig.run(&suite.concat()).finish().assert_code(0);
    let path = journal_of_only_run(&rig).unwrap();
    let journal = fs::read_to_string(&path).unwrap();
    let lines = Vec::from_iter(journal.split_inclusive('\n'));
    let shell = |text| {
        let mut command = rig.command("sh");
        assert!(
            command
                .args(["-ec", text, "sh"])
                .arg(path.parent().unwrap())
                .status()
                .unwrap()
                .success()
        );
    };
    shell(r#"cp -r "$1/private" world/things ."#);

    fs::write(&path, journal.replacen(r#""event":"started""#, r#""event":"sta"#, 1)).unwrap();
    let status = rig.testrig(["status"]).finish();
    status.assert_stdout_has("damaged").assert_stderr_has("is damaged; repair or remove that line");
    assert_eq!(
        rig.testrig(["status", "--json"]).finish().json()["unreadable"][0]["state"],
        "damaged"
    );

    let without = |gone: usize| [&lines[..gone], &lines[gone + 1..]].concat().concat();
    let without_any =
        lines.iter().filter(|line| !line.starts_with(r#"{"name":"vm""#)).copied().collect();
    for text in (2..lines.len()).map(without).chain([without_any]) {
        shell(r#"cp -r private "$1"; cp things/* world/things"#);
        fs::write(&path, &text).unwrap();
        rig.testrig(["delete", "latest"]).finish().assert_code(0);
        assert_eq!(world.things(), [""; 0], "{text}");
        assert_eq!(
            rig.testrig(["status", "latest", "--json"]).finish().json()["existing"],
            json!([])
        );
    }
}

#[test]
fn every_prefix_of_a_journal_can_be_recovered() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let saves =
        r#"cp -r "$WORLD/things" "$TESTRIG_STATE_DIR"/runs/*/private .; rm -r private/work"#;
    rig.run(&stack(&world, saves)).finish().assert_code(0);
    let path = journal_of_only_run(&rig).unwrap();
    let journal = fs::read_to_string(&path).unwrap();
    let lines = Vec::from_iter(journal.split_inclusive('\n'));
    let events =
        Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));

    for length in 2..lines.len() {
        for torn in ["", &lines[length][..lines[length].len() / 2], "\0\0\0\0"] {
            // The worst that this prefix allows: every started create has made its thing.
            let count = |name: &str, event: &str| {
                events[2..length]
                    .iter()
                    .filter(|it| it["name"] == name && it["event"] == event)
                    .count()
            };
            let owed = ["base", "top"]
                .map(|name| (name, count(name, "started") > 0 && count(name, "finished") < 2));
            let owed = Vec::from_iter(owed.iter().filter(|(_, owed)| *owed).map(|(name, _)| *name));
            let restore = r#"run=$1; shift; rm -rf "$run/private" world/log; mkdir "$run/private"
                for name; do cp things/"$name"-* world/things; cp "private/$name.json" "$run/private"; done"#;
            let mut restoring = rig.command("sh");
            restoring.args(["-ec", restore, "sh"]).arg(path.parent().unwrap()).args(&owed);
            assert!(restoring.status().unwrap().success());
            fs::write(&path, lines[..length].concat() + torn).unwrap();

            let status = rig.testrig(["status", "latest", "--json"]).finish().json();
            let listed = status["existing"].as_array().unwrap().iter().map(|it| &it["name"]);
            assert_eq!(status["state"], "abandoned");
            assert_eq!(json!(Vec::from_iter(listed)), json!(owed));
            rig.testrig(["delete", "latest"]).finish().assert_code(0);
            let destroys = Vec::from_iter(owed.iter().rev().map(|name| format!("destroy {name}")));
            assert_eq!((world.log(), world.things()), (destroys, vec![]), "after {length} lines");
            assert_eq!(
                rig.testrig(["status", "latest", "--json"]).finish().json()["state"],
                "finished"
            );
        }
    }
}

/// Kills a run `pause` after its journal has reached `lines`, deletes it, and finds nothing left.
fn kill_and_delete(rig: &Rig, lines: usize, pause: Duration) {
    let world = World::of(rig);
    let _ = fs::remove_dir_all(rig.state_dir());
    let running = rig.run(&stack(&world, "sleep 0.1")).spawn();
    let length = || Some(fs::read_to_string(journal_of_only_run(rig)?).ok()?.lines().count());
    let began = Instant::now();
    while length().is_none_or(|length| length < lines) {
        assert!(began.elapsed() < Duration::from_secs(240), "{}", running.stderr());
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::sleep(pause);
    running.signal(Signal::KILL);
    running.finish();
    let deletion = rig.testrig(["delete", "latest", "--yes"]).finish();
    deletion.assert_code(0);
    assert_eq!(world.things(), [""; 0], "killed {pause:?} after line {lines}: {deletion}");
    rig.assert_nothing_left();
}

fn kill_at_random_moments(backend: Backend, kills: u64, longest_pause_ms: u64) {
    /// The header, the objects, and three events for each of five steps.
    const LINES: usize = 17;
    const WORKERS: u64 = 5;
    std::thread::scope(|scope| {
        for seed in 0..WORKERS {
            scope.spawn(move || {
                let (rig, mut random) = (Rig::on(backend), fastrand::Rng::with_seed(seed));
                for _ in 0..kills / WORKERS {
                    let pause = Duration::from_millis(random.u64(..longest_pause_ms));
                    kill_and_delete(&rig, random.usize(2..=LINES), pause);
                }
            });
        }
    });
}

#[test]
fn fifty_kills_leave_nothing_on_this_machine() {
    kill_at_random_moments(Backend::Local, 50, 15);
}

/// These are for the real executor; the simulation has every other moment.
#[test]
#[ignore = "needs node"]
fn five_kills_leave_nothing_in_the_cluster() {
    kill_at_random_moments(Backend::Kubernetes, 5, 1200);
}

const HALF_MADE: &str = r#"trap 'echo "last words"; exit 1' TERM
    echo "so far"; touch "$WORLD/hanging"; sleep 600 & wait"#;

fn abandon_a_create(rig: &Rig, world: &World) {
    let destroy = r#"test "$OWN" = "$TESTRIG_ID"; test -e "$WORLD/things/$BASE""#;
    let env = json!({"OWN": "${self.thing}", "BASE": "${base.thing}"});
    let top = json!({"destructionPolicy": "onDeletion", "agent": {"create": HALF_MADE, "destroy": destroy, "env": env}});
    rig.write(
        "checkout/suite.yaml",
        world.resource("base", json!({})) + &world.resource("top", top),
    );
    let running = rig.run_path("checkout/suite.yaml").spawn();
    wait_until("the create", || world.has("hanging"));
    running.signal(Signal::KILL);
    running.finish();
    fs::remove_dir_all(rig.path("checkout")).unwrap();
}

#[test]
fn an_abandoned_run_is_mentioned_and_keeps_its_evidence_though_its_manifest_is_gone() {
    let rig = Rig::local();
    let world = World::of(&rig);
    abandon_a_create(&rig, &world);
    let status = rig.testrig(["status", "latest", "--json"]).finish().json();
    let id = status["id"].as_str().unwrap();
    let next = rig.run(&script("next", "true")).finish();
    next.assert_code(0).assert_stderr_has(&format!("{id} was abandoned, owing base, top"));
    rig.testrig(["status"]).finish().assert_stdout_has("abandoned").assert_stdout_has("base");
    rig.testrig(["prune", "--older-than", "0"]).finish().assert_stderr_has("Removed 1 run.");

    rig.testrig(["delete", &id[..5]]).finish().assert_code(0);
    assert_eq!(world.things(), [""; 0]);
    assert_eq!(rig.testrig(["logs", id, "top"]).finish().stdout, "so far\nlast words\n");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn another_machine_pays_the_debts_of_a_vanished_runner() {
    let rig = Rig::on(Backend::Kubernetes);
    let world = World::of(&rig);
    abandon_a_create(&rig, &world);
    fs::remove_dir_all(rig.state_dir()).unwrap();

    let status = rig.testrig(["status", "--on", "kubernetes", "--json"]).finish().json();
    assert_eq!(status["runs"][0]["state"], "abandoned");
    assert_eq!(status["runs"][0]["existing"].as_array().unwrap().len(), 2, "{status:#}");
    let next = rig.run(&script("next", "true")).args(["--state-dir", "elsewhere"]).finish();
    next.assert_code(0).assert_stderr_has("was abandoned").assert_stderr_has("--on kubernetes");
    rig.testrig(["delete", "latest", "--on", "kubernetes"]).finish().assert_code(0);
    assert_eq!(world.log()[2..], ["destroy top", "destroy base"]);
    rig.testrig(["logs", "latest", "top"]).finish().assert_stdout_has("so far\nlast words\n");
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn another_machine_sees_a_live_run_as_live_and_can_stop_it() {
    let rig = Rig::on(Backend::Kubernetes);
    let world = World::of(&rig);
    let running = rig.run(&stack(&world, HALF_MADE)).spawn();
    wait_until("the test", || world.has("hanging"));
    let elsewhere = |args: &[&str]| {
        rig.testrig(args).args(["--on", "kubernetes", "--state-dir", "elsewhere"]).finish()
    };
    assert_eq!(elsewhere(&["status", "latest", "--json"]).json()["state"], "running");
    elsewhere(&["delete", "--all", "--yes"]).assert_code(0);
    running.finish().assert_code(130);
    assert_eq!(world.log()[2..], ["destroy top", "destroy base"]);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs cluster"]
fn a_run_is_never_deleted_in_another_cluster() {
    let rig = Rig::on(Backend::Kubernetes);
    let run = rig.run(&script("t", "true")).arg("--no-cleanup").finish();
    run.assert_code(0);
    let theirs = fs::read_to_string(&rig.namespace().cluster().kubeconfig).unwrap();
    let server = theirs.split_whitespace().find(|it| it.starts_with("https://")).unwrap();
    rig.write("other", theirs.replace(server, "https://127.0.0.1:1"));
    let refused = rig.testrig(["delete", "latest", "--kubeconfig", "other"]).finish();
    refused.assert_code(3).assert_stderr_has("another one");
    rig.testrig(["delete", "latest", "-n", "default"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
fn deleting_all_is_not_green_while_a_journal_is_damaged() {
    let rig = Rig::local();
    rig.run(&script("t", "true")).finish().assert_code(0);
    let path = journal_of_only_run(&rig).unwrap();
    fs::write(&path, fs::read_to_string(&path).unwrap() + "junk\n").unwrap();
    let deletion = rig.testrig(["delete", "--all", "--yes"]).finish();
    deletion.assert_code(3).assert_stderr_has("is damaged");
}

//! The controller dies at random moments of a suite of 12 objects.

use std::time::Duration;

use serde_json::json;
use testrig_testkit::{Backend, Rig};

use super::leader;
use crate::engine::World;

const LAYERS: usize = 3;
const SECRET: &str = "correct-horse-battery";

/// Each layer has a Resource on the one before it, a Test that reads the outputs of that Resource
/// and of the last such Test, a Test that fails both its attempts, and one that depends on that.
fn suite(world: &World) -> String {
    let log = r#"echo "test $TESTRIG_NAME $TESTRIG_ATTEMPT" >> "$WORLD/log""#;
    let layer = |layer: usize| {
        let below = layer.checked_sub(1);
        let create = format!(r#"echo key={SECRET} >> "$TESTRIG_OUTPUTS"; sleep 0.5"#);
        let agent = json!({"create": create, "destroy": r#"test "$THING" = "$TESTRIG_ID""#, "env": {"THING": "${self.thing}"}});
        let depends_on = Vec::from_iter(below.map(|below| format!("thing-{below}")));
        let thing = json!({"agent": agent, "dependsOn": depends_on, "sensitiveOutputs": ["key"]});
        let count = format!(
            r#"{log}; test -e "$WORLD/things/$THING"; echo "$KEY $SUM"; sleep 0.5
            echo "sum=$((SUM + 1))" >> "$TESTRIG_OUTPUTS""#
        );
        let env = json!({
            "THING": format!("${{thing-{layer}.thing}}"),
            "KEY": format!("${{thing-{layer}.key}}"),
            "SUM": below.map_or("0".into(), |below| format!("${{counts-{below}.sum}}")),
        });
        let fails = json!({"agent": {"script": format!("{log}; exit 1")}, "retries": 1, "resources": [format!("thing-{layer}")]});
        let skipped = json!({"agent": {"script": log}, "dependsOn": [format!("fails-{layer}")]});
        [
            world.resource(&format!("thing-{layer}"), thing),
            world.test(&format!("counts-{layer}"), json!({"agent": {"script": count, "env": env}})),
            world.test(&format!("fails-{layer}"), fails),
            world.test(&format!("skipped-{layer}"), skipped),
        ]
    };
    (0..LAYERS).flat_map(layer).collect()
}

/// Every other order of events is left to the simulation.
#[test]
#[ignore = "needs node"]
fn two_replicas_survive_kills() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    rig.testrig(["install", "--replicas", "2"]).finish().assert_code(0);
    rig.write("suite.yaml", suite(&world));
    let run = rig.testrig(["run", "suite.yaml", "--on", "controller"]).with_ctrf();
    let mut run = run.guard(Duration::from_secs(600)).spawn();
    let mut random = fastrand::Rng::with_seed(2);
    for kill in 0..LAYERS {
        let steps = 1 + 4 * kill + random.usize(..4);
        run.wait_until("more steps", |_| world.log().len() >= steps);
        let (pod, process) = leader(&rig);
        std::thread::sleep(Duration::from_millis(random.u64(..500)));
        // A container that is killed twice is restarted late, so its pod is replaced in between.
        if kill % 2 == 0 {
            namespace.node().exec(&["kill", "-KILL", &process]);
        }
        // Killed and replaced at once, it leaves a lease that has to run out.
        if kill % 2 == 1 || kill == LAYERS - 1 {
            namespace.kubectl(&["delete", "pod", &pod]);
        }
    }

    let report = run.finish().assert_code(1).ctrf();
    let mut expected = Vec::new();
    for layer in 0..LAYERS {
        let [counts, fails, skipped] =
            ["counts", "fails", "skipped"].map(|it| format!("{it}-{layer}"));
        report.assert_entry(&counts, "passed", "").assert_entry(&fails, "failed", "");
        report.assert_entry(&skipped, "skipped", &fails);
        assert_eq!(report.stdout(&counts), [format!("*** {layer}")]);
        expected.extend(["create", "destroy"].map(|action| format!("{action} thing-{layer}")));
        expected.extend([
            format!("test {counts} 1"),
            format!("test {fails} 1"),
            format!("test {fails} 2"),
        ]);
    }
    let mut log = world.log();
    let destroys = Vec::from_iter(log.iter().filter(|line| line.starts_with("destroy")));
    assert!(destroys.is_sorted_by(|first, second| first > second), "{destroys:?}");
    log.sort();
    expected.sort();
    assert_eq!((log, report.entries().len(), world.things().len()), (expected, 3 * LAYERS, 0));
    rig.assert_nothing_left();
}

//! A Resource's `diagnose` runs after a failure and before its destroy, and changes nothing.

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_driver};

use super::{World, test};

on_each_driver!(a_failure_is_diagnosed_while_the_resource_stands);
fn a_failure_is_diagnosed_while_the_resource_stands(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    let diagnose = r#"test -f "$WORLD/things/$OWN"; echo "$TESTRIG_ACTION found it"
        echo dump > "$TESTRIG_RESULTS/state"; echo thing=other > "$TESTRIG_OUTPUTS"; exit 1"#;
    let agent = json!({"diagnose": diagnose, "destroy": r#"test "$OWN" = "$TESTRIG_ID""#, "env": {"OWN": "${self.thing}"}});
    let suite = [
        world.resource("vm", json!({"agent": agent})),
        test("t", json!({"resources": ["vm"], "agent": {"script": "false"}})),
    ];
    let run = rig.run(&suite.concat()).finish();
    run.assert_code(1).ctrf().assert_statuses(&[("t", "failed")]);
    run.assert_stderr_has("Diagnosis of vm: Exit code 1").assert_stderr_has("1 artifact: state");
    let shown = run.ctrf().entry("t")["extra"]["testrigDiagnoses"][0]["stdout"].clone();
    assert_eq!(shown, json!(["diagnose found it"]));
    let logs = rig.testrig(["logs", "latest", "vm", "--action", "diagnose"]).finish();
    logs.assert_stdout_has("diagnose found it");
    rig.testrig(["results", "latest", "vm", "--output", "out"]).finish().assert_code(0);
    assert_eq!(rig.read("out/diagnose-1/state"), "dump\n");
    assert_eq!(world.things(), [""; 0]);
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

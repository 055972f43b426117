//! A Suite, a matrix and shards, as steps get them. The rules are tested in the core.

use std::fs;

use serde_json::json;
use testrig_testkit::{Backend, Rig, on_each_driver};

use super::{World, manifest, script, test};

const TOKEN: &str = "hush-5b1e0c7a";

on_each_driver!(instances_get_their_values_their_files_and_a_secret_parameter, cluster: "needs node");
fn instances_get_their_values_their_files_and_a_secret_parameter(backend: Backend) {
    let rig = Rig::on(backend);
    let world = World::of(&rig);
    for file in ["t/a b.py", "t/b.py", "t/c.py", "t/helper.txt"] {
        rig.write(file, "");
    }
    let params = json!({"tag": {"default": "v1"}, "token": {"secret": true}});
    let env = json!({"TOKEN": "${params.token}", "TAG": "${params.tag}"});
    let defaults = json!({"test": {"agent": {"env": env}}, "resource": {"agent": {"env": env}}});
    let has_token = format!("test \"${{#TOKEN}}\" = {}", TOKEN.len());
    let db = json!({"create": r#"echo "pg=$1" | tee "$TESTRIG_RESULTS/made" >> "$TESTRIG_OUTPUTS""#, "destroy": has_token, "args": ["${matrix.pg}"]});
    let prints = r#"echo "$TAG $TOKEN $PG $TESTRIG_SHARD_INDEX/$TESTRIG_SHARD_COUNT $#"; cat "$TESTRIG_SHARD_FILES"; ls "$@"
        grep -q "$PG" "$TESTRIG_INPUTS/db/made" "$TESTRIG_INPUTS/db-$PG/made" && test -f "$TESTRIG_INPUTS/db/made""#;
    let api = json!({
        "matrix": {"pg": ["15", "16"]},
        "artifactsFrom": ["db"],
        "shards": {"count": 2, "split": ["t/*.py"]},
        "agent": {"script": prints, "files": ["t"], "env": {"PG": "${db.pg}"}},
    });
    let suite = manifest("Suite", "release", json!({"params": params, "defaults": defaults}))
        + &world.resource("db", json!({"matrix": {"pg": ["15", "16"]}, "agent": db}))
        + &test("api", api);
    rig.write("params.yaml", format!("tag: overridden\ntoken: {TOKEN}\n"));
    let flags = ["--param-file", "params.yaml", "--param", "tag=v2", "--matrix", "pg=16"];
    let run = rig.run(&suite).args(flags).finish();
    let report = run.assert_code(0).ctrf();
    assert_eq!(
        report.stdout("api-16-shard-1"),
        ["v2 *** 16 0/2 2", "t/a b.py", "t/c.py", "t/a b.py", "t/c.py"]
    );
    assert_eq!(report.stdout("api-16-shard-2"), ["v2 *** 16 1/2 1", "t/b.py", "t/b.py"]);
    report.assert_entry("api-15-shard-1", "skipped", "Left out by --matrix");
    assert_eq!(world.log(), ["create db-16", "destroy db-16"]);

    let stored = walkdir::WalkDir::new(rig.state_dir()).into_iter().flatten();
    let holds_token =
        |it: &walkdir::DirEntry| fs::read_to_string(it.path()).is_ok_and(|it| it.contains(TOKEN));
    assert_eq!(stored.filter(holds_token).map(|it| it.into_path()).next(), None);
    if backend == Backend::Controller {
        assert!(!rig.namespace().kubectl(&["get", "testrig", "--output", "json"]).contains(TOKEN));
    }
    rig.assert_nothing_left();
}

#[test]
fn a_resource_that_only_names_is_created() {
    let rig = Rig::local();
    let world = World::of(&rig);
    let suite = world.resource("db", json!({})) + &script("other", "false");
    rig.run(&suite).args(["--only", "db"]).finish().assert_code(0);
    assert_eq!(world.log(), ["create db", "destroy db"]);
}

#[test]
#[ignore = "needs cluster"]
fn kubectl_takes_the_expanded_objects_and_refuses_a_matrix() {
    let rig = Rig::on(Backend::Controller);
    let spec = json!({"matrix": {"v": ["1.30"]}, "agent": {"script": r#"test "$1" = 1.30"#, "args": ["${matrix.v}"]}});
    let written = rig.write("suite.yaml", test("t", spec));
    let refused =
        rig.namespace().command().args(["apply", "--filename"]).arg(written).output().unwrap();
    let complaint = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && complaint.contains("plan --format yaml"), "{complaint}");

    let expanded = rig.testrig(["plan", "suite.yaml", "--format", "yaml"]).finish().stdout;
    let file = rig.write("expanded.yaml", &expanded);
    rig.testrig(["plan", "expanded.yaml", "--format", "yaml"])
        .finish()
        .assert_stdout_has(&expanded);
    rig.namespace().kubectl(&["apply", "--filename", &file.to_string_lossy()]);
    let passed = "--for=jsonpath={.status.verdict}=passed";
    rig.namespace().kubectl(&["wait", "tests.testrig.dev/t-1-30", passed, "--timeout=4m"]);
}

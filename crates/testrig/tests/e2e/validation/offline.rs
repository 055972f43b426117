//! Readiness and refusals, with `--no-cluster` and no kubeconfig.

use serde_json::json;
use testrig_testkit::{Cli, Ctrf, Rig, outside_data};

use super::SNAPSHOT;

fn validate<'a>(rig: &'a Rig, recipe: &str) -> Cli<'a> {
    rig.write("snapshot.yaml", SNAPSHOT);
    rig.write("recipe.yaml", recipe);
    rig.testrig(["validate", "--no-cluster", "-r", "recipe.yaml", "-s", "snapshot.yaml"])
}

#[test]
#[ignore = "needs outside-data"]
fn aicrs_own_files_work_unchanged() {
    let rig = Rig::local();
    let run = |flags: &[(&str, &str)]| {
        let start = rig.testrig(["validate", "--no-cluster"]).with_ctrf();
        let files = [("--catalog", "catalog")].iter().chain(flags);
        files.fold(start, |cli, (flag, name)| {
            cli.arg(flag).arg(outside_data(&format!("aicr/{name}.yaml")))
        })
    };
    let alone = run(&[]).arg("--no-builtin-catalog").finish();
    assert_eq!(alone.assert_code(0).ctrf().entries().len(), 16);

    let fit = run(&[("-r", "recipe-h100-eks"), ("-s", "snapshot-gb200")]).finish();
    let report = fit.assert_code(0).ctrf();
    report.assert_entry("OS.sysctl./proc/sys/kernel/osrelease", "passed", "6.14.0-1018-aws-64k");
    report.assert_entry("nccl-all-reduce-bw", "skipped", "--no-cluster");
    assert_eq!(report.json["results"]["summary"]["passed"], 4);
    assert_eq!(report.json["results"]["summary"]["skipped"], 15);

    let old = run(&[("-r", "recipe-h100-eks"), ("-s", "snapshot-h100")]).finish();
    old.assert_code(1).ctrf().assert_entry("K8s.server.version", "failed", "v1.30.14-eks-3025e55");

    run(&[("-r", "recipe-kind"), ("-s", "snapshot-h100")]).finish().assert_code(0);
    run(&[("-r", "recipe-gb200-unknown-checks"), ("-s", "snapshot-gb200")])
        .finish()
        .assert_code(2)
        .assert_stderr_has("`nccl-bandwidth-test`")
        .assert_stderr_has("`fabric-health-check`");
}

#[test]
#[ignore = "needs outside-data"]
fn each_constraint_case_gives_its_exit_code() {
    let rig = Rig::local();
    let table = std::fs::read_to_string(outside_data("constraint-cases.tsv")).unwrap();
    for row in table.lines().skip(1) {
        let [expression, actual, result] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let recipe = json!({"constraints": [{"name": "A.b.c", "value": expression}]});
        let snapshot = format!(
            "measurements: [{{type: A, subtypes: [{{subtype: b, data: {{c: {actual}}}}}]}}]"
        );
        let cli = validate(&rig, &recipe.to_string());
        rig.write("snapshot.yaml", snapshot);
        let expected =
            ["pass", "fail", "refused", "inconclusive"].iter().position(|it| *it == result);
        let run = cli.finish();
        assert_eq!(run.status.code(), expected.map(|code| code as i32), "{row}\n{run}");
    }
}

#[test]
fn readiness_says_what_is_wrong_and_what_to_do() {
    let rig = Rig::local();
    let recipe = "constraints:
- {name: OS.release.ID, value: rhel, remediation: Install RHEL}
- {name: OS.release.VERSION_ID, value: 22.10}
- {name: OS.release.NAME, value: x, severity: warning}
validation: {deployment: {checks: [nodes-ready]}}";
    let run = validate(&rig, recipe).args(["-o", "-", "--junit", "junit.xml"]).finish();
    run.assert_code(1).assert_stderr_has("Install RHEL").assert_stderr_has("WARNING");
    run.assert_stderr_has("Nothing to run in: conformance, performance");
    let report = Ctrf::parse(&run.stdout);
    report.assert_statuses(&[
        ("OS.release.ID", "failed"),
        ("OS.release.VERSION_ID", "passed"),
        ("OS.release.NAME", "skipped"),
        ("nodes-ready", "skipped"),
    ]);
    let entry = report.entry("OS.release.ID");
    assert_eq!(entry["suite"], json!(["readiness"]));
    assert_eq!(entry["extra"]["testrigExpected"], "rhel");
    assert_eq!(entry["extra"]["testrigActual"], "ubuntu");
    assert_eq!(entry["extra"]["testrigRemediation"], "Install RHEL");
    assert!(rig.read("junit.xml").contains("OS.release.VERSION_ID"));

    rig.testrig(["status", "latest"]).finish().assert_stdout_has("OS.release.ID");
    let again = rig.testrig(["report", "latest"]).with_ctrf().finish();
    assert_eq!(again.ctrf().statuses(), report.statuses());
    rig.testrig(["delete", "latest"]).finish().assert_code(0);

    validate(&rig, recipe).arg("--fail-on-error=false").finish().assert_code(0);
    validate(&rig, recipe).args(["--phase", "deployment"]).finish().assert_code(0);
    let warned = "constraints: [{name: OS.release.ID, value: rhel, severity: warning}]";
    validate(&rig, warned).finish().assert_code(0).assert_stderr_has("WARNING");
    let missing = "constraints: [{name: OS.release.Id, value: ubuntu}]";
    validate(&rig, missing).finish().assert_code(3).assert_stderr_has("`OS.release.ID`");
}

#[test]
fn a_recipe_reads_the_same_however_it_was_saved_or_handed_over() {
    let rig = Rig::local();
    for recipe in [
        "\u{feff}---\r\n# note\r\nconstraints:\r\n- name: OS.release.VERSION_ID\r\n  value: 22.10\r\n---\r\n",
        r#"{"constraints": [{"name": "OS.release.VERSION_ID", "value": 22.10}]}"#,
        "x: &it {name: OS.release.VERSION_ID, value: 22.10}\nconstraints: [*it]",
    ] {
        let run = validate(&rig, recipe).with_ctrf().finish();
        run.assert_code(0).ctrf().assert_entry("OS.release.VERSION_ID", "passed", "22.10");
    }
    let piped = rig.testrig(["validate", "--no-cluster", "-r", "recipe.yaml", "-s", "-"]);
    piped.stdin(SNAPSHOT).finish().assert_code(0);
}

#[test]
fn bad_input_starts_nothing() {
    let rig = Rig::local();
    rig.write("snapshot.yaml", SNAPSHOT);
    rig.write("recipe.yaml", "constraints: [{name: OS.release.ID, value: ubuntu}]");
    for (flags, complaint) in [
        ("-r recipe.yaml", "give one with -s"),
        ("-r absent.yaml -s snapshot.yaml", "absent.yaml"),
        ("-r snapshot.yaml -s snapshot.yaml", "neither a constraint nor a check"),
        ("-r recipe.yaml -s recipe.yaml", "measurements"),
        ("-r - -s -", "standard input"),
        ("-r http://127.0.0.1:1/recipe.yaml", "https://"),
        ("-r cm://only-a-name", "cm://NAMESPACE/NAME"),
        ("--phase readiness", "nothing to run in readiness"),
        ("--skip-check node-ready", "did you mean `nodes-ready`"),
        ("--toleration gpu", "KEY=VALUE:Effect"),
        ("--no-builtin-catalog", "nothing to run"),
    ] {
        let run = rig.testrig(["validate", "--no-cluster", "--fail-on-error=false"]);
        run.args(flags.split(' ')).finish().assert_code(2).assert_stderr_has(complaint);
    }
    rig.testrig(["report", "latest"]).finish().assert_code(2);
}

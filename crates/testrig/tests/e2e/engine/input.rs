//! Input that is wrong, foreign or too large is refused, with nothing started.

use std::fs;

use serde_json::json;
use testrig_testkit::Rig;
use testrig_testkit::settings::{checkout, outside_data};

use super::{script, test};

#[test]
fn a_bad_file_is_named_and_starts_nothing() {
    let rig = Rig::local();
    rig.write("good.yaml", script("good", "touch started"));
    let bad: [(&[u8], &str); 7] = [
        (b"", "bad: it is empty"),
        (b"# later\n---\n", "bad: it is empty"),
        (b"kind: Test\n  spec: [\n", "bad:2:"),
        (
            b"apiVersion: apps/v1\nkind: Deployment\n",
            "bad:2:7: a suite cannot hold the kind `Deployment`",
        ),
        (b"name,status\na,passed\n", "not a testrig manifest"),
        (b"\xff\xfek\0i\0", "save the file as UTF-8"),
        (b"\x7fELF\0\0\0", "bad:1:"),
    ];
    for (content, expected) in bad {
        rig.write("bad", content);
        rig.testrig(["run", "good.yaml", "bad"])
            .finish()
            .assert_code(2)
            .assert_stderr_has(expected);
    }
    fs::create_dir(rig.path("folder")).unwrap();
    for (more, expected) in [
        (&["absent.yaml"][..], "absent.yaml: cannot read it"),
        (&["folder"], "folder: this folder has no"),
        (&["--ctrf", "/dev/null/report.json"], "cannot write /dev/null/report.json"),
        (&["--html", "folder"], "cannot write folder"),
        (&["--ctrf", "-", "--junit", "-"], "two reports"),
        (&["--ctrf", "r", "--junit", "./folder/../r"], "two reports"),
        (&["--detach"], "--on controller"),
        (&["--jobs", "0"], "--jobs"),
    ] {
        rig.testrig(["run", "good.yaml"])
            .args(more)
            .finish()
            .assert_code(2)
            .assert_stderr_has(expected);
    }
    assert!(!rig.path("started").exists() && !rig.state_dir().exists());
}

#[test]
fn a_state_folder_inside_a_suite_is_no_part_of_it() {
    let rig = Rig::local();
    rig.write("suite/runs/a/t.yaml", script("t", "true"));
    for _ in 0..2 {
        rig.testrig(["run", "suite", "--state-dir", "suite/state"]).finish().assert_code(0);
    }
}

#[test]
fn a_suite_can_come_on_stdin_as_a_json_list() {
    let rig = Rig::local();
    let items = ["a", "b"].map(|name| script(name, "true").replace("---\n", "")).join(",");
    let run = rig.run_path("-").stdin(format!("\u{feff}[{items}]")).finish();
    run.assert_code(0).ctrf().assert_statuses(&[("a", "passed"), ("b", "passed")]);
}

#[test]
fn plan_shows_the_order_in_each_format() {
    let rig = Rig::local();
    let plan = |format| {
        rig.testrig(["plan", "--format", format]).arg(checkout("examples/quickstart.yaml")).finish()
    };
    let json = plan("json").json();
    let objects = json["objects"].as_array().unwrap();
    assert_eq!((&objects[0]["name"], &objects[0]["level"]), (&json!("network"), &json!(1)));
    assert_eq!(objects[5]["needs"], json!(["server", "has-an-address"]));
    plan("text").assert_stdout_has("after network").assert_stdout_has("4 tests and 2 resources");
    plan("mermaid").assert_stdout_has("n0[(\"network\")]").assert_stdout_has("n0 --> n1");
    assert!(!rig.state_dir().exists());
}

#[test]
#[ignore = "needs outside-data"]
fn testsys_manifests_load() {
    let rig = Rig::local();
    let plan = |files: &[&str]| {
        rig.testrig(["plan"])
            .args(files.iter().map(|it| outside_data(&format!("testsys/{it}.yaml"))))
            .finish()
    };
    for files in [
        &["eks-ecs-test"][..],
        &["eks-sonobuoy-test"],
        &["eks-sonobuoy-migration-test"],
        &["kind-vmware-sonobuoy-test"],
        &["integ-test-dependent", "integ-test-depended-on"],
    ] {
        plan(files).assert_code(0).assert_stderr_has("`uses");
    }
    // With each line changed as its warning says, the agent accepts the configuration.
    for file in ["eks-ecs-test", "eks-sonobuoy-migration-test", "kind-vmware-sonobuoy-test"] {
        let text = std::fs::read_to_string(outside_data(&format!("testsys/{file}.yaml"))).unwrap();
        let warnings = plan(&[file]).stderr.clone();
        let mut advice = warnings
            .split("replace this line with `")
            .skip(1)
            .map(|it| it.split('`').next().unwrap());
        let line = |line: &str| match line.split_once("image: ") {
            Some((indent, _)) => format!("{indent}{}\n", advice.next().unwrap()),
            // The samples' placeholders are no valid values.
            None if line.contains("mgmtClusterKubeconfigBase64") => {
                "      mgmtClusterKubeconfigBase64: e30=\n".into()
            }
            None => line.replace("k8s-version", "v1.30").replace("sonobuoy-mode", "quick") + "\n",
        };
        rig.write("changed.yaml", String::from_iter(text.lines().map(line)));
        assert_eq!(rig.testrig(["plan", "changed.yaml"]).finish().assert_code(0).stderr, "");
    }
    plan(&["integ-test-dependent"]).assert_code(2).assert_stderr_has("hello-bones-2");
}

#[test]
fn input_past_a_limit_is_refused_within_a_gibibyte() {
    let rig = Rig::local();
    let aliases = (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1));
    let oversized = [
        (String::from_iter((0..20_001).map(|n| script(&format!("t{n}"), "x"))), "20,000 objects"),
        (format!("#{}", "x".repeat(32 << 20)), "32 MiB"),
        (format!("a0: &a0 x\n{}", String::from_iter(aliases)), "aliases expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(5000)), "aliases expanded"),
        ("- ".repeat(1 << 20), "64 levels"),
    ];
    for (content, expected) in oversized {
        rig.write("big.yaml", content);
        let mut capped = rig.command("sh");
        let output =
            capped.args(["-c", "ulimit -v 1048576; exec testrig plan big.yaml"]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && stderr.contains(expected),
            "{expected}: {stderr}"
        );
    }
    rig.testrig(["plan", "/dev/zero"]).finish().assert_code(2).assert_stderr_has("32 MiB");
}

#[test]
fn a_step_that_prints_a_gibibyte_does_not_fill_the_memory() {
    let rig = Rig::local();
    let floods = script("floods", "yes $(printf %01023d 0) | head -c 1073741824");
    let mut running = rig.run(&floods).spawn();
    let status = format!("/proc/{}/status", running.pid().as_raw_pid());
    let mut peak_kib = 0;
    // The mark only rises, and is gone once the process has ended.
    running.wait_until("the end", |_| {
        let status = fs::read_to_string(&status).unwrap_or_default();
        let mark = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        mark.map(|mark| peak_kib = mark.trim_end_matches("kB").trim().parse().unwrap()).is_none()
    });
    let report = running.finish().assert_code(0).ctrf();
    assert!((1..100 << 10).contains(&peak_kib), "{peak_kib} KiB");
    let log = rig.state_dir().join("runs").join(report.run_id()).join("steps/floods/test-1/stdout");
    assert_eq!(log.metadata().unwrap().len(), 1 << 30);
}

#[test]
fn the_schema_accepts_the_examples_and_refuses_typos() {
    let rig = Rig::local();
    let printed = rig.testrig(["schema"]).finish();
    let committed = fs::read_to_string(checkout("schema/testrig.schema.json")).unwrap();
    assert!(printed.stdout == committed, "run: cargo run -- schema > schema/testrig.schema.json");
    let schema = jsonschema::validator_for(&printed.json()).unwrap();
    for file in fs::read_dir(checkout("examples")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|it| it == "yaml") {
            for document in testrig_core::yaml::parse("", &fs::read(&file).unwrap()).unwrap() {
                schema.validate(&document.read("").unwrap()).unwrap();
            }
        }
    }
    let typo = test("t", json!({"agent": {"script": "x", "timout": 5}})).replace("---\n", "");
    assert!(!schema.is_valid(&serde_json::from_str(&typo).unwrap()));
}

#[test]
fn every_command_has_an_example_and_completions() {
    let rig = Rig::local();
    let help = rig.testrig(["--help"]).finish().stdout;
    let listed =
        help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = Vec::from_iter(commands.filter(|name| !["", "help"].contains(name)));
    assert!(commands.contains(&"run"), "{help}");
    let completions = rig.testrig(["completions", "bash"]).finish();
    for command in commands {
        rig.testrig([command, "--help"]).finish().assert_stdout_has("Example");
        completions.assert_stdout_has(command);
    }
}

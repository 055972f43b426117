//! What a validator's container is given, and what is made of how it ends.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, settings};

use super::{
    SNAPSHOT, assert_only_reports_remain, delete_run, shell_validator, stored_report, validate_with,
};

fn with(mut validator: Value, field: &str, value: Value) -> Value {
    validator[field] = value;
    validator
}

#[test]
#[ignore = "needs cluster"]
fn each_ending_of_a_plain_image_gives_its_entry_and_evidence() {
    let rig = Rig::on(Backend::Kubernetes);
    let surroundings = "env | grep -E '^(AICR|OWN)'; cat $AICR_SNAPSHOT_PATH $AICR_RECIPE_PATH \
                        $AICR_VALIDATION_PATH; ! touch /data/snapshot/x";
    let go_panic = r"printf 'panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\t/m.go:9 +0x1d\n' >&2; exit 2";
    let validators = [
        with(
            with(shell_validator("passes", "deployment", surroundings), "timeout", json!("2m")),
            "env",
            json!([{"name": "OWN", "value": "$(AICR_RUN_ID) ${a.b}"}]),
        ),
        shell_validator(
            "fails",
            "deployment",
            "echo proof; echo no disk >/dev/termination-log; exit 1",
        ),
        shell_validator("skips", "deployment", "echo no GPU >/dev/termination-log; exit 2"),
        shell_validator("skips-bare", "conformance", "exit 2"),
        shell_validator("panics", "conformance", go_panic),
        with(
            shell_validator(
                "hangs",
                "conformance",
                "trap 'echo bye; exit 0' TERM; echo hi; sleep 600 & wait",
            ),
            "timeout",
            json!("3s"),
        ),
        shell_validator("gorges", "performance", "echo hungry; exec tail /dev/zero"),
        with(shell_validator("bad-image", "performance", "true"), "image", json!("Not/An::Image")),
        shell_validator("left-out", "performance", "exit 1"),
    ];
    let run = validate_with(&rig, &validators)
        .args(["--keep-going", "--jobs", "3", "--skip-check", "left-out"])
        .args(["--node-selector", "pool=gpu", "--toleration", "team=ml:NoSchedule"])
        .finish();
    let report = run.assert_code(1).ctrf();
    report
        .assert_entry("passes", "passed", "")
        .assert_entry("fails", "failed", "no disk")
        .assert_entry("skips", "skipped", "no GPU")
        .assert_entry("skips-bare", "skipped", "Validator not applicable")
        .assert_entry("panics", "failed", "panic")
        .assert_entry("hangs", "other", "Exceeded timeout of 3s")
        .assert_entry("gorges", "other", "OOMKilled")
        .assert_entry("bad-image", "other", "Not/An::Image")
        .assert_entry("left-out", "skipped", "--skip-check");
    assert_eq!(report.stdout("fails"), ["proof"]);
    assert_eq!(report.stdout("hangs"), ["hi", "bye"]);
    assert_eq!(report.stdout("gorges"), ["hungry"]);

    let id = report.run_id();
    let seen = report.stdout("passes");
    let given = [
        "AICR_SNAPSHOT_PATH=/data/snapshot/snapshot.yaml",
        "AICR_RECIPE_PATH=/data/recipe/recipe.yaml",
        "AICR_VALIDATION_PATH=/data/validation/validation.yaml",
        "AICR_VALIDATOR_NAME=passes",
        "AICR_VALIDATOR_PHASE=deployment",
        &format!("AICR_RUN_ID={id}"),
        &format!("AICR_NAMESPACE={}", rig.namespace().name()),
        "AICR_CHECK_TIMEOUT=2m0s",
        "AICR_NODE_SELECTOR=pool=gpu",
        "AICR_TOLERATIONS=team=ml:NoSchedule",
        "OWN=$(AICR_RUN_ID) ${a.b}",
        "kind: RecipeResult",
        "kind: ValidationInput",
    ];
    for line in given.into_iter().chain(SNAPSHOT.lines()) {
        assert!(seen.contains(&line), "{line} is not in {seen:#?}");
    }

    for phase in ["deployment", "conformance", "performance"] {
        let stored = stored_report(&rig, id, phase);
        assert_eq!(stored.json["results"]["summary"]["tests"], 3);
        for entry in stored.entries() {
            assert_eq!(entry["suite"], json!([phase]));
            assert_eq!(entry, report.entry(entry["name"].as_str().unwrap()));
        }
    }
    assert_only_reports_remain(&rig, id);
    rig.testrig(["logs", id, "fails"]).finish().assert_stdout_has("proof");
    delete_run(&rig, id);
}

#[test]
#[ignore = "needs cluster"]
fn validators_take_turns_and_a_bad_phase_stops_the_later_ones() {
    let rig = Rig::on(Backend::Kubernetes);
    let validators = [
        shell_validator("later", "conformance", "true"),
        shell_validator("z-first", "deployment", "exit 1"),
        shell_validator("a-second", "deployment", "true"),
    ];
    let run = validate_with(&rig, &validators).finish();
    let report = run.assert_code(1).ctrf();
    report.assert_statuses(&[("z-first", "failed"), ("a-second", "passed"), ("later", "skipped")]);
    let shown_at = |line| run.stderr.find(line).unwrap_or_else(|| panic!("no `{line}` in {run}"));
    assert!(shown_at("failed z-first") < shown_at("started a-second"), "{run}");
    stored_report(&rig, report.run_id(), "conformance").assert_entry("later", "skipped", "z-first");

    rig.write("recipe.yaml", "constraints: [{name: OS.release.ID, value: rhel}]");
    let unready = validate_with(&rig, &validators).args(["-r", "recipe.yaml"]).finish();
    let report = unready.assert_code(1).ctrf();
    report.assert_entry("z-first", "skipped", "readiness");
    stored_report(&rig, report.run_id(), "readiness")
        .assert_statuses(&[("OS.release.ID", "failed")]);
    assert_only_reports_remain(&rig, report.run_id());
}

#[test]
#[ignore = "needs cluster"]
fn a_snapshot_of_3_mib_arrives_intact() {
    let rig = Rig::on(Backend::Kubernetes);
    let cli = validate_with(
        &rig,
        &[shell_validator("sum", "deployment", "sha256sum <$AICR_SNAPSHOT_PATH")],
    );
    // Random, so that it fills several ConfigMaps even when compressed.
    let mut random = fastrand::Rng::with_seed(1);
    let mut snapshot = format!("{SNAPSHOT}  - subtype: big\n    data:\n");
    while snapshot.len() < 3 << 20 {
        let noise: String = (0..1000).map(|_| random.alphanumeric()).collect();
        snapshot += &format!("      key-{}: {noise}\n", snapshot.len());
    }
    rig.write("snapshot.yaml", snapshot);
    let report = cli.finish().assert_code(0).ctrf();

    let sum = rig.command("sha256sum").arg("snapshot.yaml").output().unwrap().stdout;
    assert_eq!(report.stdout("sum")[0].as_bytes()[..64], sum[..64]);
    assert_only_reports_remain(&rig, report.run_id());
}

#[test]
#[ignore = "needs cluster"]
fn twenty_validators_that_print_1_mib_each_still_get_their_config_map() {
    let rig = Rig::on(Backend::Kubernetes);
    let script = "yes $(printf %01023d 0) | head -n 1024; echo the end";
    let validators: Vec<_> =
        (0..20).map(|n| shell_validator(&format!("loud-{n}"), "deployment", script)).collect();
    let run = validate_with(&rig, &validators).args(["--jobs", "5"]).finish();
    let stored = stored_report(&rig, run.assert_code(0).ctrf().run_id(), "deployment");
    assert_eq!(stored.json["results"]["summary"]["passed"], 20);
    for n in 0..20 {
        assert_eq!(stored.stdout(&format!("loud-{n}")).last(), Some(&"the end"));
    }
}

#[test]
#[ignore = "needs cluster"]
fn the_guides_example_passes_and_fails_as_it_says() {
    let rig = Rig::on(Backend::Kubernetes);
    rig.write("site.yaml", &settings::code_blocks("docs/writing-validators.md", "yaml")[0]);
    for (driver, code, status, message) in
        [("nouveau: true", 1, "failed", "blocklist"), ("nvidia: true", 0, "passed", "")]
    {
        let modules = format!("  - subtype: kmod\n    data:\n      {driver}\n");
        rig.write("snapshot.yaml", format!("{SNAPSHOT}{modules}"));
        let flags =
            ["validate", "--no-builtin-catalog", "--catalog", "site.yaml", "-s", "snapshot.yaml"];
        let run = rig.testrig(flags).with_ctrf().finish();
        run.assert_code(code).ctrf().assert_entry("no-nouveau", status, message);
    }
}

#[test]
#[ignore = "needs cluster"]
fn an_entry_with_a_command_has_its_streams_kept_apart() {
    let rig = Rig::on(Backend::Kubernetes);
    let script = "echo proof; echo chatter >&2; echo no disk >/dev/termination-log; exit 1";
    let validator = with(shell_validator("wrapped", "deployment", ""), "command", json!(["sh"]));
    let cli = validate_with(&rig, &[with(validator, "args", json!(["-c", script]))]);
    let run = cli.env("TESTRIG_IMAGE", settings::image()).finish();
    let report = run.assert_code(1).assert_stderr_has("chatter").ctrf();
    report.assert_entry("wrapped", "failed", "no disk");
    assert_eq!(report.stdout("wrapped"), ["proof"]);
}

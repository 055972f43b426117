//! What an agent is given, and what is made of what it hands back.

use serde_json::json;
use testrig_testkit::{
    Backend, Rig, on_each_driver, on_each_executor, on_every_backend, wait_until,
};

use super::{needing, resource, script, test};

on_every_backend!(an_agent_gets_the_whole_contract);
fn an_agent_gets_the_whole_contract(backend: Backend) {
    let rig = Rig::on(backend);
    let awkward = "'\"; $(echo run) `echo run` ${db.port} $$";
    let suite = [
        resource(
            "db",
            json!({"agent": {
                "create": r#"test -z "$PORT"; printf '{"port": 5, "id": "%s"}' "$TESTRIG_ID" > "$TESTRIG_OUTPUTS""#,
                "destroy": r#"test "$ID" = "$TESTRIG_ID"; echo "$TESTRIG_ACTION $PORT"; cat "$TESTRIG_OUTPUTS""#,
                "env": {"PORT": "${self.port}", "ID": "${self.id}"},
            }}),
        ),
        test(
            "given",
            json!({"agent": {
                "script": r#"echo "$TESTRIG_ACTION $TESTRIG_NAME $TESTRIG_ATTEMPT ${TESTRIG_FAILED-unset}"
                    echo "$TESTRIG_RUN_ID"; cat "$TESTRIG_CONFIG"; echo
                    printf '%s\n' "$TEXT" "$1" '${db.port}'
                    test -d "$TESTRIG_SECRETS"; echo debugging > /dev/stderr; echo more > /dev/stderr"#,
                "configuration": {"port": "${db.port}", "url": ["db:${db.port}"]},
                "env": {"TEXT": "${params.text}"},
                "args": ["$${literal.too} ${HOME}"],
            }}),
        ),
        script("skips", r#"echo "no GPU here" > "$TESTRIG_MESSAGE"; exit 2"#),
        test("follows", json!({"dependsOn": ["skips"], "agent": {"script": "exit 1"}})),
    ];
    let run = rig.run(&suite.concat()).args(["--param", &format!("text={awkward}")]);
    let report = run.env("TESTRIG_FAILED", "/ambient").finish().assert_code(0).ctrf();
    let configuration = r#"{"port":5,"url":["db:5"]}"#;
    assert_eq!(
        report.stdout("given"),
        [
            "test given 1 unset",
            report.run_id(),
            configuration,
            awkward,
            "${literal.too} ${HOME}",
            "${db.port}"
        ]
    );
    assert!(!report.json.to_string().contains("debugging"));
    report
        .assert_entry("skips", "skipped", "no GPU here")
        .assert_entry("follows", "skipped", "skips");
    rig.testrig(["logs", "latest", "given"]).finish().assert_stdout_has("debugging\nmore\n");
    let destroy = rig.testrig(["logs", "latest", "db", "--action", "destroy"]).finish();
    destroy.assert_stdout_has("destroy 5\n").assert_stdout_has(r#""port":5"#);
    rig.assert_nothing_left();
}

fn junit(cases: &str) -> String {
    format!(r#"echo '<testsuite name="s">{cases}</testsuite>' > "$TESTRIG_RESULTS/r.xml""#)
}

on_each_driver!(retries_narrow_to_failed_cases_and_never_hide_one);
fn retries_narrow_to_failed_cases_and_never_hide_one(backend: Backend) {
    let rig = Rig::on(backend);
    let first = junit(r#"<testcase name="good"/><testcase name="bad"><failure/></testcase>"#);
    let retried = |name, second: &str| {
        let script = format!(
            "if [ $TESTRIG_ATTEMPT = 1 ]; then {first}; exit 1; fi\ncat \"$TESTRIG_FAILED\"\n{}",
            junit(second)
        );
        test(name, json!({"retries": 1, "reports": ["*.xml"], "agent": {"script": script}}))
    };
    let crashes = format!("echo ${{TESTRIG_FAILED-unset}}; {first}; kill -9 $$");
    let suite = [
        retried("mends", r#"<testcase name="bad"/>"#),
        retried("dodges", r#"<testcase name="good"/>"#),
        test("crashes", json!({"retries": 1, "reports": ["r.xml"], "agent": {"script": crashes}})),
    ];
    let report = rig.run(&suite.concat()).finish().assert_code(1).ctrf();
    report.assert_entry("mends", "passed", "").assert_entry("dodges", "failed", "bad");
    assert_eq!(
        (&report.entry("mends")["flaky"], report.stdout("mends")),
        (&json!(true), vec!["bad"])
    );
    assert_eq!(
        (&report.entry("crashes")["retries"], report.stdout("crashes")),
        (&json!(1), vec!["unset"])
    );
    let cases_of_mends = report.entries().iter().filter(|entry| entry["suite"][0] == "mends");
    assert_eq!(Vec::from_iter(cases_of_mends.map(|case| &case["status"])), ["passed", "passed"]);
}

on_each_executor!(bad_outputs_and_missing_fields_are_inconclusive);
fn bad_outputs_and_missing_fields_are_inconclusive(backend: Backend) {
    let rig = Rig::on(backend);
    let writes = |text: &str| format!(r#"{text} >> "$TESTRIG_OUTPUTS""#);
    let suite = [
        script("source", &writes("printf 'a=1\\nb=2\\n'")),
        test("typo", json!({"agent": {"script": "true", "env": {"C": "${source.c}"}}})),
        script("garbled", &writes("echo not a pair")),
        script("huge", &writes("{ printf a=; head -c 600000 /dev/zero | tr '\\0' x; }")),
        script(
            "hoards",
            r#"echo kept > "$TESTRIG_RESULTS/small"; head -c 2000000 /dev/zero > "$TESTRIG_RESULTS/big""#,
        ),
        script(
            "links",
            r#"ln -s /etc/passwd "$TESTRIG_RESULTS/link"; mkfifo "$TESTRIG_RESULTS/pipe""#,
        ),
    ];
    let run = rig.run(&suite.concat()).args(["--artifact-limit", "1Mi"]).finish();
    let report = run.assert_code(3).ctrf();
    report.assert_entry("typo", "other", "source has: a, b");
    report.assert_entry("garbled", "other", "line 1").assert_entry("huge", "other", "512 KiB");
    report.assert_entry("hoards", "other", "big is not kept").assert_entry("links", "passed", "");
    rig.testrig(["results", "latest", "--output", "out"]).finish().assert_code(0);
    assert_eq!(rig.read("out/hoards/small"), "kept\n");
    assert!(!rig.path("out/links").exists());
}

#[test]
fn local_steps_run_in_their_manifests_folder_with_the_users_environment() {
    let rig = Rig::local();
    rig.write("suite/nested/data.txt", "beside the manifest\n");
    let spec =
        "agent: {script: 'cat data.txt; echo $MINE $VERSION $ON', env: {VERSION: 22.10, ON: True}}";
    let manifest =
        format!("apiVersion: testrig.dev/v1\nkind: Test\nmetadata: {{name: t}}\nspec:\n  {spec}");
    rig.write("suite/nested/t.yml", manifest);
    let run = rig.run_path("suite").env("MINE", "inherited").finish();
    assert_eq!(
        run.assert_code(0).ctrf().stdout("t"),
        ["beside the manifest", "inherited 22.10 True"]
    );
}

#[test]
fn a_tests_leftover_processes_are_ended_and_a_creates_server_lasts_until_destroy() {
    let rig = Rig::local();
    let server = json!({"agent": {
        "create": r#"(while echo chatter; do echo beat >> beats; sleep 0.05; done) &"#,
        "destroy": "true",
    }});
    let beats_on = r#"before=$(wc -l < beats); until [ "$(wc -l < beats)" -gt $((before + 9)) ]; do sleep 0.05; done"#;
    let is_gone =
        r#"for pid in $(cat pids); do ! grep -qs 'State:.*[RS]' /proc/$pid/status || exit 1; done"#;
    let suite = [
        resource("server", server),
        test(
            "uses",
            json!({"resources": ["server"], "agent": {"script": beats_on, "timeout": 60}}),
        ),
        script(
            "litters",
            "env -i sleep 600 & echo $! > pids
            setsid sh -c 'echo $$ >> pids; exec sleep 600' > /dev/null 2>&1 &
            until [ $(wc -l < pids) = 2 ]; do sleep 0.01; done",
        ),
        test("checks", json!({"dependsOn": ["litters"], "agent": {"script": is_gone}})),
    ];
    rig.run(&suite.concat()).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
fn a_creates_server_is_ended_even_if_it_has_lost_its_environment() {
    let rig = Rig::local();
    let create = "env -i sleep 600 > /dev/null 2>&1 & echo $! > pid";
    let suite = [
        resource("server", json!({"agent": {"create": create, "destroy": "kill -0 $(cat pid)"}})),
        needing("t", "server"),
    ];
    rig.run(&suite.concat()).finish().assert_code(0);
    let command_line = format!("/proc/{}/cmdline", rig.read("pid").trim());
    wait_until("the server to end", || std::fs::read(&command_line).unwrap_or_default().is_empty());
}

on_each_driver!(a_retry_cannot_skip_its_way_out_of_a_failure);
fn a_retry_cannot_skip_its_way_out_of_a_failure(backend: Backend) {
    let rig = Rig::on(backend);
    let skips_after = |name, attempts: &[&str]| {
        let earlier = attempts
            .iter()
            .zip(1..)
            .map(|(end, n)| format!("[ $TESTRIG_ATTEMPT != {n} ] || {end}\n"));
        let script = String::from_iter(earlier) + r#"echo gone > "$TESTRIG_MESSAGE"; exit 2"#;
        test(name, json!({"retries": attempts.len(), "agent": {"script": script}}))
    };
    let (fails, dies) = ("exit 1", "kill -9 $$");
    let suite = [
        skips_after("failed", &[fails]),
        skips_after("killed", &[dies]),
        skips_after("failed-killed", &[fails, dies]),
        skips_after("killed-twice", &[dies, dies]),
    ];
    let report = rig.run(&suite.concat()).finish().assert_code(1).ctrf();
    report.assert_entry("failed", "failed", "gone").assert_entry("killed", "skipped", "gone");
    report.assert_entry("failed-killed", "failed", "gone");
    report.assert_entry("killed-twice", "skipped", "gone");
}

#[test]
fn a_step_that_prompts_is_ended_but_a_paused_one_is_not() {
    let rig = Rig::local();
    let resumes =
        "(until grep -q 'State:.T' /proc/$$/status; do sleep 0.02; done; kill -CONT $$) &";
    // The kernel sends TTIN to a background group that reads its terminal.
    let suite =
        script("prompts", "kill -TTIN 0") + &script("pauses", &format!("{resumes} kill -STOP $$"));
    let report = rig.run(&suite).finish().assert_code(3).ctrf();
    report.assert_entry("prompts", "other", "terminal").assert_entry("pauses", "passed", "");
    rig.assert_nothing_left();
}

#[test]
fn a_template_where_none_is_expanded_gets_a_warning() {
    let rig = Rig::local();
    let suite = script("t", "echo '${params.tag}'") + &script("js", "echo '${window.name}'");
    let run = rig.run(&suite).finish();
    run.assert_code(0).assert_stderr_has("${params.tag} stays as it is in `script`");
    assert!(!run.stderr.contains("window.name"), "{run}");
}

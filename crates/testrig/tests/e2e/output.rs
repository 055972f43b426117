//! The folder of `--output`, and `report --exit-code`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::json;
use testrig_testkit::{Backend, Ctrf, Rig, Signal, on_every_backend};

use crate::engine::{script, test};

const SECRET: &str = "<canary&7f3a\">";
const LEAVES_A_FILE: &str = r#"echo printed; echo kept > "$TESTRIG_RESULTS/file""#;

/// The content of each file, by its path under `folder`.
fn files_under(folder: &Path) -> BTreeMap<String, String> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    let read = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).unwrap().display().to_string();
        (name, String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into_owned())
    };
    entries.filter(|entry| entry.file_type().is_file()).map(read).collect()
}

on_every_backend!(the_folder_has_all_evidence_and_no_secret_also_when_written_later);
fn the_folder_has_all_evidence_and_no_secret_also_when_written_later(backend: Backend) {
    let rig = Rig::on(backend);
    if backend == Backend::Local {
        rig.write("secrets/login/password", SECRET);
    } else {
        let literal = format!("--from-literal=password={SECRET}");
        rig.namespace().kubectl(&["create", "secret", "generic", "login", &literal]);
    }
    let blabs = r#"password=$(cat "$TESTRIG_SECRETS/db/password"); cd "$TESTRIG_RESULTS"
        seq 5000
        xml=$(echo "$password" | sed 's/&/\&amp;/; s/</\&lt;/; s/"/\&quot;/'); echo "$xml" >&2
        echo "<testsuite><testcase name='a'><failure>$xml</failure></testcase></testsuite>" > r.xml
        echo "$password" | sed 's/&/\\u0026/; s/"/\\"/; s/.*/["&"]/' > r.json
        printf '\0%s' "$password" > core; echo named > "of-$password.txt"
        mkdir shots; printf '\0pixels' > 'shots/a #1.png'"#;
    let agent = json!({"script": blabs, "secrets": {"db": "login"}});
    // The run knows no secret yet when `first` ends.
    let suite = script("first", LEAVES_A_FILE)
        + &test("blabs", json!({"dependsOn": ["first"], "reports": ["r.xml"], "agent": agent}));
    let run = rig.run(&suite).args(["--secrets-dir", "secrets", "--output", "ci/out"]).finish();
    assert!(!run.assert_code(1).ctrf().json.to_string().contains("canary"));

    let files = files_under(&rig.path("ci/out"));
    let report = Ctrf::parse(&files["ctrf.json"]);
    let (entry, linked) = (report.entry("blabs"), |path: &serde_json::Value| {
        let path = path.as_str().unwrap();
        assert!(files["index.html"].contains(&format!("\"{path}\"")), "{path}");
        assert!(files["junit.xml"].contains(&format!("[[ATTACHMENT|{path}]]")), "{path}");
        files[path].as_str()
    });
    let attachments = entry["attachments"].as_array().unwrap().iter();
    let masked_xml =
        "<testsuite><testcase name='a'><failure>***</failure></testcase></testsuite>\n";
    assert_eq!(
        Vec::from_iter(attachments.map(|it| (it["name"].as_str().unwrap(), linked(&it["path"])))),
        [
            ("of-***.txt", "named\n"),
            ("r.json", "[\"***\"]\n"),
            ("r.xml", masked_xml),
            ("shots/a #1.png", "\0pixels")
        ]
    );
    assert_eq!(linked(&entry["extra"]["testrigLogs"]["stdout"]).lines().count(), 5000);
    assert_eq!(linked(&entry["extra"]["testrigLogs"]["stderr"]), "***\n");
    assert_eq!(files["steps/first/test-1/artifacts/file"], "kept\n");
    assert!(files["index.html"].contains("Left out for holding a secret: core"));
    for (name, content) in &files {
        assert!(!name.contains('*') && !format!("{name}{content}").contains("canary"), "{name}");
    }

    // The controller's run is read as another machine would, with no copy of it.
    let mut later = rig.testrig(["report", "latest", "--output", "later", "--exit-code"]);
    if backend == Backend::Controller {
        later = later.args(["--on", "controller"]).env("TESTRIG_STATE_DIR", rig.path("elsewhere"));
    }
    later.finish().assert_code(1);
    assert_eq!(files_under(&rig.path("later/steps")), files_under(&rig.path("ci/out/steps")));
    rig.testrig(["results", "latest", "blabs", "--output", "raw"]).finish().assert_code(0);
    assert_eq!(rig.read("raw/core"), format!("\0{SECRET}"));
}

#[test]
fn an_earlier_folder_is_replaced_and_no_report_is_taken_for_a_manifest() {
    let rig = Rig::local();
    let leaves_json = r#"echo '[1]' > "$TESTRIG_RESULTS/data.json""#;
    rig.write("suite.yaml", script("passes", leaves_json) + &script("fails", "test -e fixed"));
    let run = || rig.testrig(["run", ".", "--output", "out", "--ctrf", "report.json"]).finish();
    run().assert_code(1);
    rig.write("out/notes.txt", "mine");
    run().assert_code(1);
    assert!(rig.path("out/steps/passes/test-1/artifacts/data.json").exists());

    rig.write("fixed", "");
    rig.testrig(["rerun", "latest", "--output", "out"]).finish().assert_code(0);
    let names = Vec::from_iter(files_under(&rig.path("out")).into_keys());
    assert_eq!(names, [".testrig-output", "ctrf.json", "index.html", "junit.xml", "notes.txt"]);
    Ctrf::read(&rig.path("out/ctrf.json")).assert_statuses(&[("fails", "passed")]);
    rig.testrig(["report", "latest", "--exit-code"]).finish().assert_code(0);
    rig.testrig(["run", "out"]).finish().assert_code(2).assert_stderr_has("written by --output");
}

#[test]
fn a_folder_that_cannot_be_used_starts_nothing_and_is_never_green() {
    let rig = Rig::local();
    rig.write("site/index.html", "mine");
    rig.write("empty/.testrig-output", "");
    let suite = script("t", "touch ran; mkdir taken; echo mine > taken/junit.xml");
    for (flags, complaint) in [
        ("--output site", "not testrig's"),
        ("--output .", "not testrig's"),
        ("--output site/index.html", "Not a directory"),
        ("--output site/index.html/out", "Not a directory"),
        ("--output /proc/out", "--output /proc/out"),
        ("--output -", "stdout"),
        ("--output new --html new", "two reports"),
        ("--output empty --junit empty/index.html", "two reports"),
        ("--output new --detach", "cannot be used with"),
    ] {
        let run = rig.run(&suite).args(flags.split(' ')).finish();
        run.assert_code(2).assert_stderr_has(complaint);
        assert!(!rig.path("ran").exists() && !rig.path("new").exists(), "{flags}");
    }
    let run = rig.run(&suite).args(["--output", "taken"]).finish();
    run.assert_code(3).assert_stderr_has("cannot write taken");
    assert_eq!([rig.read("site/index.html"), rig.read("taken/junit.xml")], ["mine", "mine\n"]);
}

#[test]
fn artifacts_that_were_never_searched_for_secrets_are_left_out() {
    let rig = Rig::local();
    let marks = r#"echo printed; echo canary > "$TESTRIG_RESULTS/canary"
        testrig output --sensitive token canary"#;
    let report = rig.run(&script("t", marks)).finish().assert_code(0).ctrf();
    // As release 0.1.1 leaves a step, or a driver that is killed.
    let step = rig.state_dir().join("runs").join(report.run_id()).join("steps/t/test-1");
    fs::remove_file(step.join("screening-v1.json")).unwrap();

    rig.testrig(["report", "latest", "--output", "out"]).finish().assert_code(0);
    let files = files_under(&rig.path("out"));
    assert!(files["index.html"].contains("did not search the step's files for secrets"));
    assert_eq!(files["steps/t/test-1/stdout.txt"], "printed\n");
    assert!(!format!("{files:?}").contains("canary"));
}

#[test]
fn the_exit_code_of_a_run_is_never_green_before_its_end() {
    let rig = Rig::local();
    let code = || rig.testrig(["report", "latest", "--exit-code"]).finish();
    let mut run = rig.run(&script("t", "exec sleep 600")).spawn();
    run.wait_for_stderr("started t");
    code().assert_code(3);
    run.signal(Signal::INT);
    run.finish().assert_code(130);
    code().assert_code(130);
}

#[test]
fn validate_takes_output_for_the_folder_only_where_it_cannot_be_a_file() {
    let rig = Rig::local();
    rig.write("recipe.yaml", "constraints: [{name: A.b.c, value: x}]");
    rig.write("snapshot.yaml", "measurements: [{type: A, subtypes: [{subtype: b, data: {c: x}}]}]");
    let validate = |flags: &str| {
        let words = format!("validate --no-cluster -r recipe.yaml -s snapshot.yaml {flags}");
        rig.testrig(words.split(' ')).finish()
    };
    fs::create_dir(rig.path("existing")).unwrap();
    for (flags, ctrf, is_noted) in [
        ("--output new/ -o also.json", "new/ctrf.json", false),
        ("--output existing", "existing/ctrf.json", false),
        ("--output report.json", "report.json", false),
        ("--output report", "report", true),
    ] {
        let run = validate(flags);
        assert_eq!(run.assert_code(0).stderr.contains("will be a CTRF file"), is_noted, "{run}");
        Ctrf::read(&rig.path(ctrf)).assert_entry("A.b.c", "passed", "x");
    }
    Ctrf::parse(&validate("--output -").stdout).assert_entry("A.b.c", "passed", "x");
    validate("--output cm://tests/").assert_code(2).assert_stderr_has("cm://NAMESPACE/NAME");
    validate("-o a.json --output b").assert_code(2).assert_stderr_has("--output b/");
}

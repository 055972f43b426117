//! What a run shows on stderr: in a log, on a terminal, and when nobody reads it.

use std::process::{Command, Stdio};

use serde_json::json;
use testrig_testkit::{CommandExt, Rig, wait_for, wait_until};

use crate::engine::{resource, script, test};

/// `slow` runs until the file `go` exists.
fn suite() -> String {
    let slow = r#"echo to-stdout; printf 'to-\033[2J\033[31mstderr\n' >&2
        echo 'step 2 of 3' > "$TESTRIG_PROGRESS"
        until [ -e go ]; do sleep 0.05; done"#;
    let next = json!({"dependsOn": ["slow"], "agent": {"script": "echo evidence; exit 1"}});
    script("slow", slow) + &test("next", next)
}

#[test]
fn a_log_gets_plain_lines_and_then_the_summary() {
    let rig = Rig::local();
    let mut running = rig.run(&suite()).spawn();
    running.wait_for_stderr("slow │ to-stderr\n");
    running.wait_for_stderr("): step 2 of 3\n");
    rig.write("go", "");
    let run = running.finish();
    run.assert_code(1);

    let logs = format!("Logs: testrig logs {}", run.ctrf().run_id());
    let expected = [
        "started slow",
        " passed slow",
        " failed next",
        "FAILED next",
        "│ evidence",
        &logs,
        "(exit 1)",
    ];
    let positions = expected.map(|text| run.stderr.find(text));
    assert!(positions[0].is_some() && positions.is_sorted(), "{run}");
    assert!(!run.stderr.contains('\x1b') && !run.stderr.contains("to-stdout"), "{run}");
    assert_eq!(run.stdout, "");
}

#[test]
fn quiet_shows_only_the_summary_and_verbose_also_stdout() {
    let rig = Rig::local();
    rig.write("go", "");
    let quiet = rig.run(&suite()).arg("--quiet").finish();
    assert!(quiet.stderr.starts_with("\nFAILED next") && !quiet.stderr.contains("slow"), "{quiet}");
    rig.run(&suite()).arg("--verbose").finish().assert_stderr_has("slow │ to-stdout\n");
}

#[test]
fn a_flood_of_stderr_is_cut_short_but_stored() {
    let rig = Rig::local();
    let run = rig.run(&script("noisy", "yes $(seq -s '' 500) | head -n 20000 >&2")).finish();
    run.assert_code(0).assert_stderr_has("noisy │ … output left out");
    assert!(run.stderr.len() < 4 << 20, "{} bytes were shown", run.stderr.len());
    assert_eq!(rig.testrig(["logs", "latest", "noisy"]).finish().stdout.lines().count(), 20_000);
}

#[test]
fn teardown_and_reports_do_not_wait_for_a_blocked_or_closed_stderr() {
    for closed in [false, true] {
        let rig = Rig::local();
        let thing = json!({"agent": {"create": "touch thing", "destroy": "rm thing"}});
        let noisy =
            json!({"resources": ["thing"], "agent": {"script": "seq 100000 >&2; seq 100000"}});
        let suite = resource("thing", thing) + &test("noisy", noisy);
        rig.write("suite.yaml", suite);
        let (reader, writer) = std::io::pipe().unwrap();
        let _unread = (!closed).then_some(reader);
        let mut command =
            rig.testrig(["run", "suite.yaml", "-v", "--junit", "out.xml"]).into_command();
        let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();

        wait_until("testrig to end", || child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().code(), Some(0));
        assert!(rig.path("out.xml").exists() && !rig.path("thing").exists());
    }
}

/// A terminal of 80 by 24. The rig ends its server.
struct Tmux<'a>(&'a Rig);

impl<'a> Tmux<'a> {
    fn run(rig: &'a Rig, script: &str) -> Self {
        let tmux = Self(rig);
        let script = format!("trap : INT; echo above; {script}; echo exit=$?; cat");
        let mut command = tmux.command();
        command.args(["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        command.stdout(Stdio::null()).run().unwrap();
        tmux
    }

    fn command(&self) -> Command {
        let mut command = self.0.command("tmux");
        command.args(["-u", "-f", "/dev/null", "-S", "tmux.socket"]);
        command
    }

    /// The screen and what has scrolled off it, with colours, once it has all of `texts`.
    fn showing(&self, texts: &[&str]) -> String {
        wait_for(&format!("{texts:?} on the screen"), || {
            let screen = self.command().args(["capture-pane", "-pe", "-S", "-"]).read().unwrap();
            texts.iter().all(|text| screen.contains(text)).then_some(screen)
        })
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_gets_a_live_view_that_leaves_no_trace() {
    let rig = Rig::local();
    rig.write("suite.yaml", suite());
    let tmux = Tmux::run(&rig, "testrig run suite.yaml");
    tmux.showing(&["to-stderr", "step 2 of 3", "waits for slow", "0 of 2 tests done"]);
    rig.write("go", "");

    let screen = tmux.showing(&["exit=1"]);
    assert!(screen.starts_with("above\nRun ") && screen.contains("\x1b[31mFAILED"), "{screen}");
    for passing in ["step 2 of 3", "waits for", "tests done"] {
        assert!(!screen.contains(passing), "{screen}");
    }
}

#[test]
#[ignore = "needs tmux"]
fn the_live_view_fits_the_screen_and_heeds_no_color() {
    let rig = Rig::local();
    let wide = r#"seq -s '界' 100 > "$TESTRIG_PROGRESS"; until [ -e go ]; do sleep 0.5; done"#;
    rig.write("suite.yaml", String::from_iter((0..30).map(|n| script(&format!("t{n}"), wide))));
    let tmux = Tmux::run(&rig, "NO_COLOR=1 testrig run suite.yaml --jobs 20");
    let screen = tmux.showing(&["界", "4 more running", "waits for a free slot", "7 more waiting"]);
    assert!(!screen.contains('\x1b'), "{screen}");

    tmux.command().args(["send-keys", "C-c"]).run().unwrap();
    let screen = tmux.showing(&["exit=130"]);
    assert!(!screen.contains(['\x1b', '界']) && screen.starts_with("above\n"), "{screen}");
}

#[test]
fn a_steps_text_is_no_command_to_a_ci_runner() {
    let rig = Rig::local();
    let says = r#"printf 'x\n  ::error::a\n::add-mask::b ##[error]c\n' | tee "$TESTRIG_MESSAGE" >&2; exit 1"#;
    for run in [rig.run(&script("t", says)).finish(), rig.testrig(["report", "latest"]).finish()] {
        run.assert_stderr_has("error::a").assert_stderr_has("[error]c");
        let is_command = |line: &str| line.trim_start().starts_with("::") || line.contains("##[");
        assert!(!run.stderr.lines().any(is_command), "{run}");
    }
}

#[test]
fn nor_is_it_in_data_that_the_runner_reads() {
    let rig = Rig::local();
    let says = r#"printf '::error::a\n##[error]b\n' | tee "$TESTRIG_MESSAGE"; exit 1"#;
    rig.run(&script("t", says)).finish().assert_code(1);
    let piped = |args: &str| {
        let mut command = rig.command(rig.binary());
        let output = command.args(args.split(' ')).env("GITHUB_ACTIONS", "true").output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    for args in [
        "logs latest t",
        "status latest",
        "status latest --json",
        "report latest --ctrf -",
        "report latest --junit /dev/stdout",
        "report latest --html -",
    ] {
        let shown = piped(args);
        let is_command = |line: &str| line.trim_start().starts_with("::") || line.contains("##[");
        assert!(shown.contains("error") && !shown.lines().any(is_command), "{args}: {shown}");
    }
    let report = testrig_testkit::Ctrf::parse(&piped("report latest --ctrf -"));
    assert_eq!(report.stdout("t"), ["::error::a", "##[error]b"]);
}

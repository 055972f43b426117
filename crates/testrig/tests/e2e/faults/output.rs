//! Output that is huge, or is not text.

use testrig_testkit::{Backend, CommandExt, Rig, on_each_driver, on_every_backend};

use super::logs;
use super::suite::{Form, Suite};

const LINES: usize = 52_000;
const GAP: &str = "[testrig: Lines may be missing";

on_every_backend!(fifty_mib_outlast_the_rotation_of_the_log);
fn fifty_mib_outlast_the_rotation_of_the_log(backend: Backend) {
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let forms = Form::on(backend, &Form::BOTH_KINDS);
    let print = |first: usize, last: usize| {
        format!(r#"awk 'BEGIN {{ for (n = {first}; n <= {last}; n++) printf "%1023d\n", n }}'"#)
    };
    let pause =
        if backend == Backend::Local { "" } else { "until [ -e /tmp/go ]; do sleep 0.2; done" };
    let text = format!("{}\n{pause}\n{}", print(1, LINES / 2), print(LINES / 2 + 1, LINES));
    for &form in &forms {
        suite.test("chatty", form, &text);
    }

    let run = rig.run(&suite.to_string()).spawn();
    if backend != Backend::Local {
        forms.iter().for_each(|form| resume_after_rotation(&rig, &form.name("chatty")));
    }
    let report = run.finish().assert_code(0).ctrf();
    for form in forms {
        let name = form.name("chatty");
        let log = logs(&rig, &name);
        let (mut previous, mut after_gap) = (0, false);
        for line in log.lines() {
            if form == Form::Entrypoint && line.starts_with(GAP) {
                after_gap = true;
                continue;
            }
            let number: usize = line.trim().parse().expect(line);
            let is_next = number == previous + 1 || after_gap && number > previous;
            assert!(is_next, "in {name}, {number} follows {previous}");
            (previous, after_gap) = (number, false);
        }
        assert_eq!(previous, LINES, "{name}");
        let tail = report.stdout(&name);
        assert_eq!(tail.last().unwrap().trim(), LINES.to_string());
        let cut = &report.entry(&name)["extra"]["testrigStdoutLinesCut"];
        assert_eq!(*cut, log.lines().count() - tail.len());
    }
    rig.assert_nothing_left();
}

/// Waits until the node has rotated the start of a step's log away.
fn resume_after_rotation(rig: &Rig, name: &str) {
    let namespace = rig.namespace();
    let pod = testrig_testkit::wait_for("the pod to run", || {
        let selector = format!("--selector=testrig.dev/name={name}");
        let running = "--field-selector=status.phase=Running";
        let pod = namespace.kubectl(&["get", "pods", &selector, running, "--output=name"]);
        pod.lines().next().map(String::from)
    });
    let read = |args: &[&str]| namespace.command().args(args).read();
    testrig_testkit::wait_until("the first half of the output, and the log's rotation", || {
        let is_paused = || read(&["exec", &pod, "--", "pidof", "sleep"]).is_ok();
        let start = || read(&["logs", &pod, "--limit-bytes=1024"]);
        is_paused() && start().is_ok_and(|start| start.trim() != "1")
    });
    namespace.kubectl(&["exec", &pod, "--", "touch", "/tmp/go"]);
}

on_each_driver!(odd_bytes_leave_every_report_valid);
fn odd_bytes_leave_every_report_valid(backend: Backend) {
    const ODD: &[u8] = b"\x1b[31mred\x1b[0m \xff\xfe \0 ]]><script>\n";
    const LONG_LINE: usize = 5 << 20;
    let (rig, mut suite) = (Rig::on(backend), Suite::default());
    let forms = Form::on(backend, &Form::BOTH_KINDS);
    let text = format!(
        r#"awk 'BEGIN {{ for (n = 0; n < {LONG_LINE}; n += 1024) printf "%01024d", 0; print "" }}'
        printf '\033[31mred\033[0m \377\376 \000 ]]><script>\n' | tee "$TESTRIG_MESSAGE"
        exit 1"#
    );
    for &form in &forms {
        suite.test("odd", form, &text);
    }

    let run = rig.run(&suite.to_string()).args(["--junit", "junit.xml", "--html", "page.html"]);
    let report = run.finish().assert_code(1).ctrf();
    for form in &forms {
        let name = form.name("odd");
        report.assert_entry(&name, "failed", "red");
        let last_line = report.stdout(&name).pop().unwrap();
        assert!(last_line.starts_with("red "), "{name} ends with {last_line:.200}");
        let log = rig.testrig(["logs", "latest", &name]).into_command().output().unwrap().stdout;
        let is_whole = log == [&vec![b'0'; LONG_LINE][..], b"\n", ODD].concat();
        assert!(is_whole, "{name} left {} other bytes", log.len());
    }
    for file in ["junit.xml", "page.html"] {
        let text = String::from_utf8(std::fs::read(rig.path(file)).unwrap()).expect(file);
        assert!(!text.contains(['\0', '\x1b']) && !text.contains("]]><script>"), "{file}");
    }
    let cases = testrig_report::read::cases(rig.read("junit.xml").as_bytes()).unwrap();
    assert_eq!(cases.len(), forms.len());
}

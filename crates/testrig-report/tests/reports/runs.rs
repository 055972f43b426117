//! Runs to write reports of.

use std::io;

use testrig_core::outcome::{Action, Case, Status, Verdict};
use testrig_report::model::*;

pub const START: u64 = 1_700_000_000_000;

/// Markup of every format, and what no format can hold.
pub const AWKWARD: &str = "</script><script>window.ran=1</script><!--<img src=x onerror=ran=1> \
    ]]> & \" ``` `x` | [link](x) @all \x1b[31mred\x1b[0m \x1b[2J\0\r\u{9b}\u{ffff}\tend";

pub fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

pub fn tail(text: &str) -> Tail {
    Tail { lines: text.lines().map(String::from).collect(), cut: 0 }
}

pub fn case(name: &str, status: Status) -> Case {
    Case {
        suite: ["api".into()].into(),
        duration_ms: 12,
        message: if status.is_bad() { "assert 503 == 200".into() } else { String::new() },
        trace: if status.is_bad() { "at test_api.py:7".into() } else { String::new() },
        ..Case::new(name, status)
    }
}

pub struct Run(pub Report);

impl Run {
    pub fn new(conclusion: Conclusion, exit_code: u8) -> Self {
        Self(Report {
            run_id: "r1".into(),
            logs_command: "testrig logs r1".into(),
            title: "suite.yaml".into(),
            backend: "local".into(),
            start: START,
            stop: START,
            conclusion,
            exit_code: Some(exit_code),
            delete_command: "testrig delete r1".into(),
            rerun_command: "testrig rerun r1".into(),
            ..Report::default()
        })
    }

    pub fn node(&mut self, name: &str, kind: Kind, needs: &[&str]) {
        let needs = needs.iter().map(|&need| need.into()).collect();
        self.0.graph.push(Node { name: name.into(), kind, needs });
    }

    /// Adds a step that is queued, starts and stops at these seconds.
    pub fn step(
        &mut self,
        name: &str,
        action: Action,
        at: [u64; 3],
        verdict: Verdict,
    ) -> &mut Step {
        let [queued, start, stop] = at.map(|seconds| START + seconds * 1000);
        let earlier = self.0.steps.last().filter(|it| &*it.object == name && it.action == action);
        self.0.stop = self.0.stop.max(stop);
        self.0.steps.push_mut(Step {
            object: name.into(),
            action,
            attempt: earlier.map_or(1, |step| step.attempt + 1),
            queued,
            start: Some(start),
            stop,
            verdict,
            cases: Default::default(),
            nodes: Default::default(),
            stdout: Tail::default().into(),
            stderr: Tail::default().into(),
            merged_streams: false,
            notes: Default::default(),
            artifacts: Default::default(),
            logs: Default::default(),
            folder: Default::default(),
        })
    }

    /// Adds an entry whose attempts are the last steps.
    pub fn entry(&mut self, name: &str, attempts: usize) -> &mut Entry {
        let steps = &self.0.steps;
        let last = steps.last().unwrap();
        self.0.entries.push_mut(Box::new(Entry {
            resource: (last.action != Action::Test).then(|| last.object.to_string()).into(),
            attempts: (steps.len() - attempts..steps.len()).collect(),
            flaky: attempts > 1 && last.verdict.status == Status::Passed,
            logs_of: Some(last.object.clone()),
            ..Entry::new(name, last.verdict.clone())
        }))
    }
}

/// A run with one of everything.
pub fn mixed() -> Report {
    use Action::{Create, Destroy, Test};
    let mut run = Run::new(Conclusion::Failed, 1);
    run.node("cluster", Kind::Resource, &[]);
    run.node("db", Kind::Resource, &["cluster"]);
    run.node("lint", Kind::Test, &[]);
    run.node("dns", Kind::Test, &["cluster"]);
    run.node("load", Kind::Test, &["cluster"]);
    run.node("api", Kind::Test, &["cluster", "db"]);
    run.node("upgrade", Kind::Test, &["api", "dns"]);

    run.step("cluster", Create, [0, 2, 30], Verdict::passed()).stdout =
        tail("3 nodes are ready").into();
    run.step("lint", Test, [0, 1, 5], Verdict::passed());
    run.entry("lint", 1);
    run.step("db", Create, [30, 33, 45], Verdict::passed());
    run.step("dns", Test, [30, 31, 36], Verdict::failed("no such host")).stdout =
        tail("first try").into();
    run.step("dns", Test, [36, 37, 40], Verdict::passed()).stdout = tail("second try").into();
    run.entry("dns", 2);
    let load = run.step("load", Test, [40, 42, 50], Verdict::other("Exceeded timeout of 8s"));
    load.stdout = Tail { cut: 4000, ..tail("900 requests\n950 requests") }.into();
    load.merged_streams = true;
    load.notes.push("The log has a gap".into());
    run.entry("load", 1);
    let api = run.step("api", Test, [45, 47, 80], Verdict::failed("1 case failed"));
    api.stdout = tail("collected 3 items\n1 failed, 1 passed").into();
    api.stderr = tail("debug: connection reset").into();
    let path = "/state/r1/api/out #1.xml".into();
    api.artifacts.push(Artifact { name: "out #1.xml".into(), path, size: 2048 });
    run.entry("api", 1).cases = vec![
        case("lists", Status::Passed),
        case("creates", Status::Failed),
        case("exports", Status::Skipped),
    ]
    .into();
    run.0.entries.push(Box::new(Entry::new("upgrade", Verdict::skipped("api did not pass"))));
    run.step("db", Destroy, [80, 81, 85], Verdict::passed());
    run.step("cluster", Destroy, [85, 86, 95], Verdict::other("the API is busy"));
    run.entry("destroy cluster", 1);
    run.0.leftovers.push(Leftover { name: "cluster".into(), reason: "its destroy failed".into() });
    run.0
}

/// A validation's readiness checks, which run no step, and one validator.
pub fn validation() -> Report {
    let mut run = Run::new(Conclusion::Failed, 1);
    let facts = [("expected", ">= 1.32"), ("actual", "1.30")];
    run.0.entries.push(Box::new(Entry {
        suite: vec!["readiness".into()].into(),
        extra: facts.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..Entry::new("K8s.server.version", Verdict::failed("Too old"))
    }));
    run.0.entries.push(Box::new(Entry {
        suite: vec!["readiness".into()].into(),
        warning: true,
        ..Entry::new("OS.release.ID", Verdict::skipped("Not ubuntu"))
    }));
    run.step("dns", Action::Test, [0, 1, 2], Verdict::passed());
    run.entry("dns", 1).suite = vec!["deployment".into()].into();
    run.0
}

/// `tests` tests that need one resource and went wrong, with `text` wherever a step can put text.
pub fn saying(text: &str, tests: usize) -> Report {
    let mut run = Run::new(Conclusion::Failed, 1);
    run.0.title = text.into();
    run.0.problems.push(text.into());
    for number in 0..tests {
        let name = format!("t{number}");
        for _ in 0..2 {
            let step = run.step(&name, Action::Test, [0, 0, 1], Verdict::failed(text));
            step.stdout = Tail { lines: vec![format!("out {text}"); 20], cut: 0 }.into();
            step.stderr = Tail { lines: vec![format!("err {text}"); 20], cut: 0 }.into();
            step.notes.push(text.into());
            step.artifacts.push(Artifact { name: text.into(), path: text.into(), size: 1 });
        }
        let entry = run.entry(&name, 2);
        entry.extra.insert("actual".into(), text.into());
        let (suite, message, trace) = ([text.into()].into(), text.into(), text.into());
        entry.cases = vec![Case { suite, message, trace, ..case(text, Status::Failed) }; 12].into();
        run.0.leftovers.push(Leftover { name, reason: text.into() });
    }
    run.0
}

/// 10,000 tests of one resource, of which every hundredth fails. `t5000` has 10,000 cases.
pub fn large() -> Report {
    let mut run = Run::new(Conclusion::Failed, 1);
    run.node("db", Kind::Resource, &[]);
    run.step("db", Action::Create, [0, 0, 1], Verdict::passed());
    for number in 0..10_000 {
        let (name, at) = (format!("t{number}"), 1 + number / 4);
        let verdict = if number % 100 == 0 { Verdict::failed("wrong") } else { Verdict::passed() };
        run.node(&name, Kind::Test, &["db"]);
        run.step(&name, Action::Test, [at, at, at + 1], verdict).stdout = tail(&name).into();
        run.entry(&name, 1);
    }
    let status = |number| if number == 9876 { Status::Failed } else { Status::Passed };
    run.0.entries[5000].cases =
        Vec::from_iter((0..10_000).map(|n| case(&format!("case-{n}"), status(n)))).into();
    run.0
}

/// A matrix that fails on one architecture, with a diagnosis, a known failure and a retry.
pub fn release() -> Report {
    let mut run = Run::new(Conclusion::Failed, 1);
    run.0.title = "release".into();
    run.0.params.insert("tag".into(), "v2".into());
    run.0.borrowed.insert("db".into(), "r0".into());
    run.node("db", Kind::Resource, &[]);
    run.step("db", Action::Create, [0, 0, 1], Verdict::passed())
        .notes
        .push("It ended early".into());
    for (version, arch) in
        ["1.30", "1.31"].into_iter().flat_map(|it| [(it, "amd64"), (it, "arm64")])
    {
        let instance = format!("api-{}-{arch}", version.replace('.', "-"));
        for shard in 1..=2 {
            let (name, fails) =
                (format!("{instance}-shard-{shard}"), arch == "arm64" && shard == 2);
            let verdict = if fails { Verdict::failed("1 case failed") } else { Verdict::passed() };
            let status = verdict.status;
            run.node(&name, Kind::Test, &["db"]);
            run.step(&name, Action::Test, [1, 2, 9], verdict).nodes =
                vec![format!("{arch}-node")].into();
            let entry = run.entry(&name, 1);
            (entry.family, entry.cases_under) = ("api".into(), instance.as_str().into());
            entry.matrix =
                vec![("k8s".into(), version.into()), ("arch".into(), arch.into())].into();
            entry.labels.insert("tier".into(), "smoke".into());
            entry.cases = vec![case(&format!("{instance}-{shard}"), status)].into();
            entry.witnesses.extend(fails.then_some(12));
        }
    }
    run.step("dial", Action::Test, [1, 1, 2], Verdict::skipped("Known failure: no IPv6"));
    let dial = run.entry("dial", 1);
    dial.known_failure = true;
    dial.cases = vec![Case { known_failure: true, ..case("v6", Status::Skipped) }].into();
    let first = run.step("sync", Action::Test, [1, 1, 2], Verdict::failed("1 case failed"));
    first.cases = vec![case("pushes", Status::Failed)].into();
    run.step("sync", Action::Test, [2, 2, 3], Verdict::passed());
    let sync = run.entry("sync", 2);
    sync.cases = vec![Case { flaky: true, ..case("pushes", Status::Passed) }].into();
    sync.remarks.push("It passed, so its `knownFailure` can go".into());
    sync.outputs.insert("rate".into(), 412.into());
    let diagnosis = run.step("db", Action::Diagnose, [9, 9, 10], Verdict::passed());
    diagnosis.stdout = tail("too many connections").into();
    diagnosis.artifacts.push(Artifact { name: "locks.txt".into(), path: "/l".into(), size: 1 });
    run.0
}

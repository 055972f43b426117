//! Builds cases from a report's elements as they open and close.

use testrig_core::outcome::{Case, Status, Verdict};

use super::attributes::Attributes;
use crate::read::{ReadError, require_name};

const MAX_DEPTH: usize = 64;
/// Every case gets a copy of the suite names around it, so a small file could fill the memory.
const MAX_PATH_BYTES: usize = 256 * 1024 * 1024;

/// An element that has not ended yet. The numbers are positions in [`Document::cases`].
enum Open {
    Suite {
        name: String,
        own: Verdict,
        declared_failures: u64,
        start: Tally,
    },
    Case {
        position: usize,
        is_todo: bool,
        declared_failures: u64,
        start: Tally,
    },
    /// Its text explains the case's result.
    Detail(usize),
    /// The same for a skip, which may still wrap results.
    Skip(usize),
    /// Nothing in it is a result: it is output, or an attempt that is counted already.
    Quoted,
    /// It may wrap results.
    Unknown,
}

/// What the document has listed so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// Cases that are failed, or `other`.
    bad: u64,
    /// Failures that leave their case good: a flaky attempt's, or a todo's.
    forgiven: u64,
}

#[derive(Default)]
pub(super) struct Document {
    open: Vec<Open>,
    cases: Vec<Case>,
    tally: Tally,
    has_root: bool,
    path_bytes: usize,
}

impl Document {
    pub fn open(&mut self, element: &str, attributes: &Attributes) -> Result<(), ReadError> {
        if self.open.len() == MAX_DEPTH {
            return Err(ReadError::NotJunit(format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        if self.path_bytes > MAX_PATH_BYTES {
            return Err(ReadError::NotJunit("its suites' names are too long".into()));
        }
        let (declared_failures, start) = (attributes.declared_failures(), self.tally);
        let owner =
            self.open.iter_mut().rfind(|open| !matches!(open, Open::Unknown | Open::Skip(_)));
        let opened = match (element, owner) {
            ("testsuites" | "testsuite", _) => Open::Suite {
                // The wrapper's name is the tool's, such as `pytest tests`.
                name: if element == "testsuite" { attributes.text("name") } else { "" }.into(),
                own: attributes.verdict(),
                declared_failures,
                start,
            },
            (_, None) => {
                return Err(ReadError::NotJunit(format!(
                    "it starts with <{element}>, not <testsuites> or <testsuite>"
                )));
            }
            ("testcase", _) => {
                let position = self.add_case(
                    attributes.text("name"),
                    attributes.text("classname"),
                    attributes.verdict(),
                );
                self.cases[position].duration_ms = attributes.duration_ms();
                Open::Case { position, is_todo: false, declared_failures, start }
            }
            ("system-out" | "system-err", _) => Open::Quoted,
            (_, Some(Open::Case { position, is_todo, .. })) => {
                *is_todo |= element == "skipped" && attributes.text("type") == "todo";
                let position = *position;
                self.add_result(position, element, attributes)
            }
            // A suite that could not load, or whose set-up failed.
            ("error" | "failure", Some(Open::Suite { .. })) => {
                Open::Detail(self.add_suite_case(Verdict::failed(attributes.text("message"))))
            }
            _ => Open::Unknown,
        };
        self.has_root = true;
        self.open.push(opened);
        Ok(())
    }

    fn add_case(&mut self, name: &str, class: &str, Verdict { status, message }: Verdict) -> usize {
        let suites = self.open.iter().filter_map(|open| match open {
            Open::Suite { name, .. } => Some(name.as_str()),
            _ => None,
        });
        let mut suite: Vec<String> =
            suites.chain([class]).filter(|name| !name.is_empty()).map(String::from).collect();
        suite.dedup();
        self.path_bytes += suite.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>();
        let (name, trace) = (name.into(), String::new());
        self.cases.push(Case { name, suite, status, duration_ms: 0, message, trace, flaky: false });
        self.cases.len() - 1
    }

    /// For something that went wrong outside any case.
    fn add_suite_case(&mut self, verdict: Verdict) -> usize {
        self.tally.bad += 1;
        self.add_case("(suite)", "", verdict)
    }

    fn add_result(&mut self, position: usize, element: &str, attributes: &Attributes) -> Open {
        let case = &mut self.cases[position];
        match element {
            "failure" | "error" => {
                if case.status != Status::Failed {
                    case.message.clear();
                }
                case.status = Status::Failed;
            }
            // Surefire and nextest write these for further attempts that failed as well.
            "rerunFailure" | "rerunError" => {
                case.status = Status::Failed;
                return Open::Quoted;
            }
            "flakyFailure" | "flakyError" => {
                case.flaky = true;
                self.tally.forgiven += 1;
                return Open::Quoted;
            }
            "skipped" if !case.status.is_bad() => case.status = Status::Skipped,
            _ => return Open::Unknown,
        }
        if case.message.is_empty() {
            case.message = attributes.text("message").into();
        }
        if !case.trace.is_empty() {
            case.trace.push('\n');
        }
        if element == "skipped" { Open::Skip(position) } else { Open::Detail(position) }
    }

    pub fn text(&mut self, text: &str) {
        if let Some(&(Open::Detail(case) | Open::Skip(case))) = self.open.last() {
            self.cases[case].trace.push_str(text);
        }
    }

    pub fn close(&mut self) {
        match self.open.last() {
            Some(Open::Suite { own, declared_failures, start, .. })
                if self.tally.bad == start.bad =>
            {
                let unlisted = self.unlisted(*declared_failures, *start);
                if let Some(verdict) =
                    unlisted.or(Some(own.clone()).filter(|it| it.status.is_bad()))
                {
                    self.add_suite_case(verdict);
                }
            }
            Some(&Open::Case { position, is_todo, declared_failures, start }) => {
                let unlisted = self.unlisted(declared_failures, start);
                let case = &mut self.cases[position];
                if let Some(verdict) = unlisted.filter(|_| !case.status.is_bad()) {
                    (case.status, case.message) = (verdict.status, verdict.message);
                }
                // node runs a test that is marked as yet to do, and expects it to fail.
                if is_todo && case.status == Status::Failed {
                    case.status = Status::Skipped;
                    self.tally.forgiven += 1;
                }
                require_name(case);
                self.tally.bad += u64::from(case.status.is_bad());
            }
            _ => {}
        }
        self.open.pop();
    }

    /// A failure, if an element counts more of them than were forgiven in it.
    fn unlisted(&self, declared: u64, start: Tally) -> Option<Verdict> {
        let listed = self.tally.forgiven - start.forgiven;
        let message = || format!("It counts {declared} that did not pass, but lists {listed}");
        (declared > listed).then(|| Verdict::failed(message()))
    }

    pub fn finish(mut self) -> Result<Vec<Case>, ReadError> {
        if !self.open.is_empty() {
            return Err(ReadError::CutShort);
        }
        if !self.has_root {
            return Err(ReadError::NotJunit("it has no <testsuites> or <testsuite>".into()));
        }
        for case in &mut self.cases {
            case.flaky &= case.status == Status::Passed;
            case.trace = case.trace.trim().into();
            if case.message.is_empty() {
                case.message = case.trace.lines().next().unwrap_or_default().into();
            }
        }
        Ok(self.cases)
    }
}

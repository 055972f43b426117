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
    /// The failures that totals may count, a flaky attempt's and a todo's too.
    failures: u64,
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
                let Verdict { status, message } = attributes.verdict();
                let case = Case {
                    message,
                    duration_ms: attributes.duration_ms(),
                    file: attributes.text("file").into(),
                    ..Case::new(attributes.text("name"), status)
                };
                let position = self.add_case(case, attributes.text("classname"));
                Open::Case { position, is_todo: false, declared_failures, start }
            }
            ("system-out" | "system-err", _) => Open::Quoted,
            (_, Some(Open::Case { position, is_todo, .. })) => {
                *is_todo |= element == "skipped" && attributes.text("type") == "todo";
                let position = *position;
                self.add_result(position, element, attributes)
            }
            // A suite that could not load, or whose set-up failed.
            ("error" | "failure" | "rerunError" | "rerunFailure", Some(Open::Suite { .. })) => {
                self.tally.failures += 1;
                Open::Detail(self.add_suite_case(Verdict::failed(attributes.text("message"))))
            }
            _ => Open::Unknown,
        };
        self.has_root = true;
        self.open.push(opened);
        Ok(())
    }

    fn add_case(&mut self, case: Case, class: &str) -> usize {
        let suites = self.open.iter().filter_map(|open| match open {
            Open::Suite { name, .. } => Some(name.as_str()),
            _ => None,
        });
        let mut suite: Vec<String> =
            suites.chain([class]).filter(|name| !name.is_empty()).map(String::from).collect();
        suite.dedup();
        self.path_bytes += suite.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>();
        Case { suite: suite.into(), has_class: !class.is_empty(), ..case }.add_to(&mut self.cases);
        self.cases.len() - 1
    }

    /// For something that went wrong outside any case.
    fn add_suite_case(&mut self, Verdict { status, message }: Verdict) -> usize {
        self.tally.bad += 1;
        self.add_case(Case { message, ..Case::new("(suite)", status) }, "")
    }

    fn add_result(&mut self, position: usize, element: &str, attributes: &Attributes) -> Open {
        let case = &mut self.cases[position];
        match element {
            "failure" | "error" => {
                if case.status != Status::Failed {
                    case.message.clear();
                }
                self.tally.failures += 1;
                case.status = Status::Failed;
            }
            // Surefire and nextest write these for further attempts that failed as well.
            "rerunFailure" | "rerunError" => {
                case.status = Status::Failed;
                self.tally.failures += 1;
                return Open::Quoted;
            }
            "flakyFailure" | "flakyError" => {
                case.flaky = true;
                self.tally.failures += 1;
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
            Some(Open::Suite { own, declared_failures, start, .. }) => {
                // A failed suite is explained by a bad case in it. One that was cut short is not.
                let is_explained = own.status == Status::Failed && self.tally.bad > start.bad;
                let own = Some(own.clone()).filter(|it| it.status.is_bad() && !is_explained);
                if let Some(verdict) = self.unlisted(*declared_failures, *start).or(own) {
                    self.add_suite_case(verdict);
                }
            }
            Some(&Open::Case { position, is_todo, declared_failures, start }) => {
                let case = &mut self.cases[position];
                require_name(case);
                if case.status.is_bad() && self.tally.failures == start.failures {
                    self.tally.failures += 1;
                }
                // node runs a test that is marked as yet to do, and expects it to fail.
                if is_todo && case.status == Status::Failed {
                    case.status = Status::Skipped;
                }
                let unlisted = self.unlisted(declared_failures, start);
                let case = &mut self.cases[position];
                if let Some(verdict) = unlisted.filter(|_| !case.status.is_bad()) {
                    (case.status, case.message) = (verdict.status, verdict.message);
                }
                self.tally.bad += u64::from(case.status.is_bad());
            }
            _ => {}
        }
        self.open.pop();
    }

    /// A failure, if an element counts more of them than it lists. That accounts for them.
    fn unlisted(&mut self, declared: u64, start: Tally) -> Option<Verdict> {
        // So that no sum of totals can overflow.
        let (counted, listed) =
            (declared.min(u32::MAX.into()), self.tally.failures - start.failures);
        self.tally.failures += counted.saturating_sub(listed);
        let message = || format!("It counts {declared} that did not pass, but lists {listed}");
        (counted > listed).then(|| Verdict::failed(message()))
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

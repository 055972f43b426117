//! Reads JUnit XML. The format has no specification, so this follows what test runners write.

use std::collections::HashMap;

use quick_xml::encoding::DecodingReader;
use quick_xml::errors::{Error, IllFormedError, SyntaxError};
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use testrig_core::outcome::{Case, Status};

use super::ReadError;

const MAX_DEPTH: usize = 64;
/// Every case gets a copy of the suite names around it, so a small file could fill the memory.
const MAX_PATH_BYTES: usize = 256 * 1024 * 1024;

/// Reads a JUnit report. A case with an `<error>` is `failed`, like one with a `<failure>`.
pub fn junit(bytes: &[u8]) -> Result<Vec<Case>, ReadError> {
    let mut reader = Reader::from_reader(DecodingReader::new(bytes));
    reader.config_mut().expand_empty_elements = true;
    // Tools that build XML from strings leave these unescaped in a failure's text.
    reader.config_mut().allow_dangling_amp = true;
    let mut document = Document::default();
    let mut buffer = Vec::new();
    let mut at_start = true;
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer);
        match event.map_err(|error| malformed(&error, reader.error_position()))? {
            Event::Decl(declaration) if at_start => {
                if let Some(encoding) = declaration.encoder() {
                    reader.get_mut().set_encoding(encoding);
                }
            }
            Event::Start(element) => {
                let attributes = Attributes::of(&element)
                    .map_err(|error| malformed(&error, reader.buffer_position()))?;
                document.open(element.local_name().as_ref(), &attributes)?;
            }
            Event::End(_) => document.close(),
            Event::Text(text) => document.text(&text.xml10_content()),
            Event::CData(text) => document.text(&text.xml10_content()),
            Event::GeneralRef(reference) => document.text(&resolve(&reference)),
            Event::Eof => return document.finish(),
            _ => {}
        }
        at_start = false;
    }
}

fn malformed(error: &Error, position: u64) -> ReadError {
    match error {
        Error::Syntax(SyntaxError::InvalidBangMarkup) => {}
        // Every other syntax error is markup that the end of the file left open.
        Error::Syntax(_) | Error::IllFormed(IllFormedError::MissingEndTag(_)) => {
            return ReadError::CutShort;
        }
        _ => {}
    }
    let cause = std::error::Error::source(error).unwrap_or(error);
    ReadError::NotJunit(format!("{cause}, near byte {position}"))
}

/// Entities that a DTD defines are never expanded: they stay as written.
fn resolve(reference: &BytesRef) -> String {
    let name = reference.xml10_content();
    match (reference.resolve_char_ref(), resolve_predefined_entity(&name)) {
        (Ok(Some(character)), _) => character.into(),
        (_, Some(text)) => text.into(),
        _ => format!("&{name};"),
    }
}

struct Attributes(HashMap<String, String>);

impl Attributes {
    fn of(element: &BytesStart) -> Result<Self, Error> {
        let mut values = HashMap::new();
        for attribute in element.attributes().with_checks(false) {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0);
            let value = value.as_deref().unwrap_or(&attribute.value).to_owned();
            values.insert(attribute.key.as_ref().to_owned(), value);
        }
        Ok(Self(values))
    }

    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn count(&self, name: &str) -> u64 {
        self.text(name).trim().parse().unwrap_or(0)
    }

    fn duration_ms(&self) -> u64 {
        let time = self.text("time").trim();
        // Surefire writes `1,234.5`, and tools that follow the locale write `0,5`.
        let time = time.replace(',', if time.contains('.') { "" } else { "." });
        (time.parse::<f64>().unwrap_or(0.0) * 1000.0).round() as u64
    }

    /// GoogleTest, CTest and Ginkgo may give the result only as an attribute.
    fn status(&self) -> Status {
        let says = |words: &[&str]| {
            ["status", "result"]
                .iter()
                .any(|name| words.iter().any(|word| self.text(name).eq_ignore_ascii_case(word)))
        };
        if says(&["fail", "failed", "failure", "error", "panicked", "timedout"]) {
            Status::Failed
        } else if says(&["aborted", "interrupted"]) {
            Status::Other
        } else if says(&["skipped", "notrun", "disabled", "pending", "suppressed"]) {
            Status::Skipped
        } else {
            Status::Passed
        }
    }
}

/// An element that has not ended yet. The numbers are positions in [`Document::cases`].
enum Open {
    Suite {
        name: String,
        declared_failures: u64,
        first_case: usize,
    },
    Case(usize),
    /// Its text explains the case's result.
    Detail(usize),
    Ignored,
}

#[derive(Default)]
struct Document {
    open: Vec<Open>,
    cases: Vec<Case>,
    has_root: bool,
    path_bytes: usize,
}

impl Document {
    fn open(&mut self, element: &str, attributes: &Attributes) -> Result<(), ReadError> {
        if self.open.len() == MAX_DEPTH {
            return Err(ReadError::NotJunit(format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        if self.path_bytes > MAX_PATH_BYTES {
            return Err(ReadError::NotJunit("its suites' names are too long".into()));
        }
        let opened = match (element, self.open.last()) {
            ("testsuites" | "testsuite", _) => Open::Suite {
                // The wrapper's name is the tool's, such as `pytest tests`.
                name: if element == "testsuite" { attributes.text("name") } else { "" }.into(),
                declared_failures: attributes
                    .count("failures")
                    .saturating_add(attributes.count("errors")),
                first_case: self.cases.len(),
            },
            (_, None) => {
                return Err(ReadError::NotJunit(format!(
                    "it starts with <{element}>, not <testsuites> or <testsuite>"
                )));
            }
            ("testcase", _) => {
                let case = self.add_case(attributes.text("name"), attributes.text("classname"));
                self.cases[case].status = attributes.status();
                self.cases[case].duration_ms = attributes.duration_ms();
                Open::Case(case)
            }
            (_, Some(&Open::Case(case))) => self.add_result(case, element, attributes),
            // A suite that could not load, or whose set-up failed.
            ("error" | "failure", Some(Open::Suite { .. })) => {
                let case = self.add_case("(suite)", "");
                self.add_result(case, element, attributes)
            }
            _ => Open::Ignored,
        };
        self.has_root = true;
        self.open.push(opened);
        Ok(())
    }

    fn add_case(&mut self, name: &str, class: &str) -> usize {
        let suites = self.open.iter().filter_map(|open| match open {
            Open::Suite { name, .. } => Some(name.as_str()),
            _ => None,
        });
        let mut suite: Vec<String> =
            suites.chain([class]).filter(|name| !name.is_empty()).map(String::from).collect();
        suite.dedup();
        self.path_bytes += suite.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>();
        self.cases.push(Case {
            name: name.into(),
            suite,
            status: Status::Passed,
            duration_ms: 0,
            message: String::new(),
            trace: String::new(),
            flaky: false,
        });
        self.cases.len() - 1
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
                return Open::Ignored;
            }
            "flakyFailure" | "flakyError" => {
                case.flaky = true;
                return Open::Ignored;
            }
            "skipped" if !case.status.is_bad() => case.status = Status::Skipped,
            _ => return Open::Ignored,
        }
        if case.message.is_empty() {
            case.message = attributes.text("message").into();
        }
        if !case.trace.is_empty() {
            case.trace.push('\n');
        }
        Open::Detail(position)
    }

    fn text(&mut self, text: &str) {
        if let Some(&Open::Detail(case)) = self.open.last() {
            self.cases[case].trace.push_str(text);
        }
    }

    fn close(&mut self) {
        if let Some(&Open::Suite { declared_failures, first_case, .. }) = self.open.last()
            && declared_failures > 0
            && hides_failures(&self.cases[first_case..])
        {
            let case = self.add_case("(suite)", "");
            self.cases[case].status = Status::Failed;
            self.cases[case].message =
                format!("The suite counts {declared_failures} that did not pass, but lists none");
        }
        self.open.pop();
    }

    fn finish(mut self) -> Result<Vec<Case>, ReadError> {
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

/// Whether a suite that counts failures would read as a success from these cases alone.
/// One that lists only skipped cases claims no success, and real reports of that shape exist.
fn hides_failures(cases: &[Case]) -> bool {
    let explained = cases.iter().any(|case| case.status.is_bad() || case.flaky);
    let only_skipped = !cases.is_empty() && cases.iter().all(|case| case.status == Status::Skipped);
    !explained && !only_skipped
}

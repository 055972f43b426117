//! Writes JUnit XML in Maven Surefire's dialect, which Jenkins and GitLab read.
//!
//! One suite holds the run's entries, and each Test with cases gets a suite of its own.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};
use testrig_core::outcome::{Case, Millis, Status, Verdict};

use crate::digest::Counts;
use crate::model::{Conclusion, Entry, Report, Step};
use crate::tail::Allowance;
use crate::text;

/// GitLab refuses a file of 30 MB, and escaping makes text grow.
const OUTPUT_BYTES: usize = 12 * 1024 * 1024;
/// The most files that a step names.
const ATTACHMENTS: usize = 100;
/// Of the failed cases that an earlier attempt lists.
const EARLIER_CASES: usize = 100;
const EARLIER_BYTES: usize = 64 * 1024;
/// A diagnosis, or a service's output, is repeated for every failure that it may explain.
const WITNESS_BYTES: usize = 4096;
/// Of each kind of change since the baseline.
const FINDINGS: usize = 100;
const ATTRIBUTE_BYTES: usize = 1000;
/// libxml2 refuses a text of 10 MB.
const TEXT_BYTES: usize = 1024 * 1024;

/// The report as JUnit XML.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let stand_in = stand_in(report);
    let entries: Vec<&Entry> = report.entries().chain(&stand_in).collect();
    let statuses = || entries.iter().map(|entry| entry.verdict.status);
    let of_cases = entries.iter().flat_map(|entry| entry.cases.iter()).map(|case| case.status);
    let mut junit = Junit {
        xml: Writer::new_with_indent(io::BufWriter::new(out), ' ', 2),
        report,
        allowance: Allowance::new(report, OUTPUT_BYTES),
        times_named: HashMap::new(),
    };

    junit.xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    junit.open_suite("testsuites", &report.title, statuses().chain(of_cases), report.duration())?;
    junit.open_suite("testsuite", "testrig", statuses(), report.duration())?;
    junit.properties()?;
    for entry in &entries {
        junit.entry(entry)?;
    }
    junit.close("testsuite")?;
    for entry in entries.iter().filter(|entry| !entry.cases.is_empty()) {
        junit.cases(entry)?;
    }
    junit.close("testsuites")?;
    writeln!(junit.xml.get_mut())?;
    junit.xml.get_mut().flush()
}

/// JUnit has no place for the run's own result, so a run that did not pass, though no entry
/// shows it, gets an entry that does.
fn stand_in(report: &Report) -> Option<Entry> {
    let shows_trouble = report.entries().any(|entry| entry.verdict.status.is_bad());
    let looks_green = report.conclusion != Conclusion::Passed && !shows_trouble;
    let mut message = match report.conclusion {
        Conclusion::Failed => "The run has failed".into(),
        Conclusion::Interrupted => "The run was interrupted".into(),
        other => format!("The run is {other}"),
    };
    if !report.problems.is_empty() {
        message = format!("{message}: {}", report.problems.join("\n"));
    }
    looks_green.then(|| Entry::new("(run)", Verdict::other(message)))
}

struct Junit<'a, W> {
    xml: Writer<W>,
    report: &'a Report,
    allowance: Allowance,
    /// By a hash of class and name, since there may be hundreds of thousands.
    times_named: HashMap<u64, u32>,
}

impl<W: Write> Junit<'_, W> {
    fn open_suite(
        &mut self,
        element: &str,
        name: &str,
        statuses: impl Iterator<Item = Status>,
        duration: Millis,
    ) -> io::Result<()> {
        let mut counts = Counts::default();
        statuses.for_each(|status| counts.add(status));
        let mut attributes = vec![
            ("name", name.to_owned()),
            ("tests", counts.total().to_string()),
            ("failures", counts.failed.to_string()),
            ("errors", counts.other.to_string()),
            ("time", seconds(duration)),
        ];
        if element == "testsuite" {
            let start = text::timestamp(self.report.start).strftime("%Y-%m-%dT%H:%M:%S");
            attributes.push(("skipped", counts.skipped.to_string()));
            attributes.push(("timestamp", start.to_string()));
        }
        self.open(element, &attributes)
    }

    fn properties(&mut self) -> io::Result<()> {
        let report = self.report;
        let run = [
            ("testrig.runId", report.run_id.clone()),
            ("testrig.backend", report.backend.clone()),
            ("testrig.conclusion", report.conclusion.to_string()),
        ];
        let leftovers = report.leftovers.iter().map(|it| ("testrig.leftover", it.name.clone()));
        self.open("properties", &[])?;
        for (key, value) in &report.params {
            let name = format!("testrig.param.{key}");
            self.element("property", &[("name", name), ("value", value.clone())], "")?;
        }
        let baseline =
            report.comparison.iter().map(|it| ("testrig.baseline", it.describe_baseline()));
        for (change, findings) in report.comparison.iter().flat_map(|it| it.findings()) {
            let name = format!("testrig.{}", change.word().replace(' ', "-"));
            for finding in findings.iter().take(FINDINGS) {
                let attributes = [("name", name.clone()), ("value", finding.subject.full_name())];
                self.element("property", &attributes, "")?;
            }
        }
        let borrowed =
            (!report.borrowed.is_empty()).then(|| ("testrig.borrowed", report.borrowed_line()));
        let notes = report
            .remarks()
            .into_iter()
            .map(|(name, note)| ("testrig.note", format!("{name}: {note}")));
        for (name, value) in
            run.into_iter().chain(baseline).chain(borrowed).chain(notes).chain(leftovers)
        {
            self.element("property", &[("name", name.into()), ("value", value)], "")?;
        }
        self.close("properties")
    }

    fn entry(&mut self, entry: &Entry) -> io::Result<()> {
        let report = self.report;
        let Verdict { status, message } = &entry.verdict;
        self.open_case(class("testrig", &entry.suite), &entry.name, report.running_time(entry))?;
        let mut lines = vec![message.clone()];
        lines.extend(entry.extra.iter().map(|(name, value)| format!("{name}: {value}")));
        lines.extend(entry.changes.iter().map(|change| format!("History: {change}")));
        if status.is_bad() && entry.logs_of.is_some() {
            lines.push(format!("Logs: {}", report.command_for_logs(entry)));
        }
        self.result(*status, message, &lines.join("\n"))?;
        if let Some((last, earlier)) = report.attempts(entry).collect::<Vec<_>>().split_last() {
            // Surefire has no way to say that a test failed and then skipped itself.
            for step in earlier.iter().filter(|_| *status != Status::Skipped) {
                self.earlier_attempt(step, *status)?;
            }
            self.streams(last, &self.witnesses(entry))?;
        }
        self.close("testcase")
    }

    fn earlier_attempt(&mut self, step: &Step, in_the_end: Status) -> io::Result<()> {
        let Verdict { status, message } = &step.verdict;
        let element = match (in_the_end, status) {
            (Status::Passed, Status::Failed) => "flakyFailure",
            (Status::Passed, _) => "flakyError",
            (_, Status::Failed) => "rerunFailure",
            _ => "rerunError",
        };
        self.open(element, &[("message", message.clone()), ("type", status.to_string())])?;
        let case = |case: &Case| {
            format!("\n\n{}\n{}", text::qualified(&case.suite, &case.name), case.details())
        };
        let cases = String::from_iter(step.cases.iter().take(EARLIER_CASES).map(case));
        self.element(
            "stackTrace",
            &[],
            &text::shorten(&(message.clone() + &cases), EARLIER_BYTES),
        )?;
        self.streams(step, "")?;
        self.close(element)
    }

    fn witnesses(&self, entry: &Entry) -> String {
        let describe = |step: &Step| {
            let (stdout, stderr) =
                (step.stdout.within(WITNESS_BYTES), step.stderr.within(WITNESS_BYTES));
            let (role, object, files) = (step.role(), &step.object, self.attachments(step));
            format!("[{role} {object}]\n{}{}{files}", stdout.to_text(), stderr.to_text())
        };
        self.report.witnesses(entry).map(describe).collect()
    }

    fn attachments(&self, step: &Step) -> String {
        let files = step.logs.iter().chain(&step.artifacts).take(ATTACHMENTS);
        let files = files.filter(|_| self.report.has_files_beside);
        files.map(|file| format!("[[ATTACHMENT|{}]]\n", file.path)).collect()
    }

    fn streams(&mut self, step: &Step, appendix: &str) -> io::Result<()> {
        let (stdout, stderr) = self.allowance.streams(step);
        let merged = step.merged_streams.then_some("stdout and stderr are merged");
        let notes = merged.into_iter().chain(step.notes.iter().map(String::as_str));
        let nodes = (!step.nodes.is_empty()).then(|| format!("ran on {}", step.nodes.join(", ")));
        let notes = notes.chain(nodes.as_deref());
        let stdout = String::from_iter((notes.map(|note| format!("[{note}]\n"))).chain([
            stdout.to_text(),
            self.attachments(step),
            appendix.into(),
        ]));
        for (element, text) in [("system-out", stdout), ("system-err", stderr.to_text())] {
            if !text.is_empty() {
                self.element(element, &[], &text)?;
            }
        }
        Ok(())
    }

    fn cases(&mut self, entry: &Entry) -> io::Result<()> {
        let statuses = entry.cases.iter().map(|case| case.status);
        self.open_suite("testsuite", &entry.name, statuses, self.report.running_time(entry))?;
        let mended = self.report.mended_cases(entry).into_iter();
        let mended = HashMap::<_, _>::from_iter(mended.map(|(_, case)| (case.key(), case)));
        for case in entry.cases.iter() {
            self.open_case(class(&entry.cases_under, &case.suite), &case.name, case.duration_ms)?;
            let prefix = if case.known_failure { "Known failure: " } else { "" };
            self.result(case.status, &format!("{prefix}{}", case.message), &case.details())?;
            if case.flaky {
                let earlier = mended.get(&case.key());
                let mut attributes =
                    Vec::from_iter(earlier.map(|it| ("message", it.message.clone())));
                attributes.push(("type", Status::Failed.to_string()));
                self.open("flakyFailure", &attributes)?;
                let details =
                    earlier.map_or("It passed after it had failed".into(), |it| it.details());
                self.element("stackTrace", &[], &details)?;
                self.close("flakyFailure")?;
            }
            self.close("testcase")?;
        }
        self.close("testsuite")
    }

    /// GitLab ignores a case with the class and name of an earlier one, so repeats are numbered.
    fn open_case(&mut self, class: String, name: &str, duration: Millis) -> io::Result<()> {
        let mut name = text::one_line(name, ATTRIBUTE_BYTES / 2);
        let key = self.times_named.hasher().hash_one((&class, &name));
        let times = self.times_named.entry(key).or_default();
        *times += 1;
        if name.is_empty() {
            name.push_str("(unnamed)");
        }
        if *times > 1 {
            name = format!("{name} ({times})");
        }
        self.open("testcase", &[("name", name), ("classname", class), ("time", seconds(duration))])
    }

    /// `details` repeats the message, because GitLab shows only the element's text.
    fn result(&mut self, status: Status, message: &str, details: &str) -> io::Result<()> {
        let attributes = [("message", message.to_owned()), ("type", status.to_string())];
        match status {
            Status::Passed => Ok(()),
            Status::Failed => self.element("failure", &attributes, details.trim()),
            Status::Other => self.element("error", &attributes, details.trim()),
            Status::Skipped => self.element("skipped", &attributes[..1], details.trim()),
        }
    }

    fn open(&mut self, element: &str, attributes: &[(&str, String)]) -> io::Result<()> {
        self.xml.write_event(Event::Start(tag(element, attributes)))
    }

    fn close(&mut self, element: &str) -> io::Result<()> {
        self.xml.write_event(Event::End(BytesEnd::new(element)))
    }

    fn element(&mut self, name: &str, attributes: &[(&str, String)], text: &str) -> io::Result<()> {
        if text.is_empty() {
            return self.xml.write_event(Event::Empty(tag(name, attributes)));
        }
        let text = legal(&text::shorten(text, TEXT_BYTES));
        self.open(name, attributes)?;
        let escaped = quick_xml::escape::partial_escape(&text);
        self.xml.write_event(Event::Text(BytesText::from_escaped(escaped)))?;
        self.close(name)
    }
}

fn tag<'a>(element: &'a str, attributes: &[(&str, String)]) -> BytesStart<'a> {
    let mut tag = BytesStart::new(element);
    for (name, value) in attributes {
        tag.push_attribute((*name, legal(&text::one_line(value, ATTRIBUTE_BYTES)).as_str()));
    }
    tag
}

/// Besides control characters, XML has no way to write these two.
fn legal(plain: &str) -> String {
    plain.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Jenkins groups by the dots.
fn class(outermost: &str, suite: &[String]) -> String {
    suite.iter().fold(outermost.to_owned(), |class, name| class + "." + name)
}

fn seconds(millis: Millis) -> String {
    format!("{}.{:03}", millis / 1000, millis % 1000)
}

//! The terminal's closing summary: what failed, why, and what to type next.
//!
//! Its length is bounded, and what must not be missed comes last, next to the prompt.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use testrig_core::outcome::Status;

use crate::digest::{LINE_BYTES, has_evidence};
use crate::model::{Conclusion, Entry, Report};
use crate::text::{self, one_line};

const DETAILED_ENTRIES: usize = 8;
const LISTED_ENTRIES: usize = 15;
const LISTED_LEFTOVERS: usize = 100;
const MESSAGE_LINES: usize = 8;
const CASES: usize = 5;
const LAST_LINES: usize = 8;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const COMMAND: Style = AnsiColor::Cyan.on_default();

/// The colour that a status has on every terminal.
pub fn style(status: Status) -> Style {
    match status {
        Status::Passed => AnsiColor::Green.on_default(),
        Status::Failed => AnsiColor::Red.on_default().bold(),
        Status::Other => AnsiColor::Yellow.on_default().bold(),
        Status::Skipped => DIM,
    }
}

/// Writes the summary without colour.
pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    let mut colored = Vec::new();
    write_colored(report, &mut colored)?;
    out.write_all(&anstream::adapter::strip_bytes(&colored).into_vec())
}

pub fn write_colored(report: &Report, mut out: impl Write) -> io::Result<()> {
    let trouble = report.trouble();
    let detailed = trouble.iter().take(DETAILED_ENTRIES).take_while(|entry| has_evidence(entry));
    let (detailed, listed) = trouble.split_at(detailed.count());
    let warnings: Vec<&Entry> = report.entries.iter().filter(|entry| entry.warning).collect();
    let flaky: Vec<&Entry> = report.entries.iter().filter(|entry| entry.flaky).collect();

    writeln!(out)?;
    for entry in detailed {
        details(report, entry, &mut out)?;
    }
    for entries in [listed, &warnings, &flaky] {
        list(report, entries, &mut out)?;
    }
    conclusion(report, &mut out)?;
    leftovers(report, &mut out)
}

fn heading(entry: &Entry) -> String {
    let (style, label) = match entry.verdict.status {
        _ if entry.warning => (style(Status::Other), "WARNING".into()),
        _ if entry.flaky => (style(Status::Other), "FLAKY".into()),
        status => (style(status), status.to_string().to_uppercase()),
    };
    let name = one_line(&text::qualified(&entry.suite, &entry.name), LINE_BYTES);
    format!("{style}{label}{style:#} {BOLD}{name}{BOLD:#}")
}

fn details(report: &Report, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let effort = report.effort(entry).map(|effort| format!(" {DIM}({effort}){DIM:#}"));
    writeln!(out, "{}{}", heading(entry), effort.unwrap_or_default())?;
    let mut message = entry.verdict.message.lines();
    for line in message.by_ref().take(MESSAGE_LINES) {
        writeln!(out, "  {}", text::shorten(line, 2 * LINE_BYTES))?;
    }
    more(message.count(), "  ", out)?;
    for (name, value) in &entry.extra {
        writeln!(out, "  {DIM}{}:{DIM:#} {}", text::plain(name), one_line(value, 2 * LINE_BYTES))?;
    }
    let cases = entry.bad_cases();
    for case in cases.iter().take(CASES) {
        let (status, style) = (case.status, style(case.status));
        let name = one_line(&text::qualified(&case.suite, &case.name), LINE_BYTES);
        writeln!(out, "  {style}{status}{style:#} {name}{}", reason(&case.message))?;
    }
    more(cases.len().saturating_sub(CASES), "  ", out)?;
    for (stream, lines) in report.last_lines(entry, LAST_LINES) {
        writeln!(out, "  {DIM}End of {stream}:{DIM:#}")?;
        for line in lines {
            writeln!(out, "  {DIM}│{DIM:#} {line}")?;
        }
    }
    command("  Logs:", &entry.logs_command, out)?;
    writeln!(out)
}

fn list(report: &Report, entries: &[&Entry], out: &mut impl Write) -> io::Result<()> {
    for entry in entries.iter().take(LISTED_ENTRIES) {
        let first_attempt = report.attempts(entry).next().filter(|_| entry.flaky);
        let verdict = first_attempt.map_or(&entry.verdict, |step| &step.verdict);
        writeln!(out, "{}{}", heading(entry), reason(&verdict.message))?;
    }
    more(entries.len().saturating_sub(LISTED_ENTRIES), "", out)?;
    if entries.is_empty() { Ok(()) } else { writeln!(out) }
}

fn conclusion(report: &Report, out: &mut impl Write) -> io::Result<()> {
    for problem in &report.problems {
        let style = style(Status::Other);
        writeln!(out, "{style}Problem:{style:#} {}", text::plain(problem))?;
    }
    for (label, counts) in report.tallies() {
        let paint = |status, part| format!("{0}{part}{0:#}", style(status));
        writeln!(out, "{label}: {}", counts.describe(paint))?;
    }
    let (status, outcome) = match report.conclusion {
        Conclusion::Passed => (Status::Passed, "passed in"),
        Conclusion::Failed => (Status::Failed, "failed in"),
        Conclusion::Inconclusive => (Status::Other, "was inconclusive after"),
        Conclusion::Interrupted => (Status::Other, "was interrupted after"),
        Conclusion::Unfinished => (Status::Other, "is unfinished after"),
    };
    let (style, run) = (style(status).bold(), text::plain(&report.run_id));
    write!(out, "{style}Run {run} {outcome} {}{style:#}", text::duration(report.duration()))?;
    match report.exit_code {
        Some(0) | None => writeln!(out)?,
        Some(code) => writeln!(out, " (exit {code})")?,
    }
    if report.conclusion == Conclusion::Passed {
        return Ok(());
    }
    command("Run again what did not pass:", &report.rerun_command, out)
}

fn leftovers(report: &Report, out: &mut impl Write) -> io::Result<()> {
    if report.leftovers.is_empty() {
        return Ok(());
    }
    let style = style(Status::Other);
    writeln!(out, "\n{style}Still exists:{style:#}")?;
    for leftover in report.leftovers.iter().take(LISTED_LEFTOVERS) {
        let name = one_line(&leftover.name, LINE_BYTES);
        writeln!(out, "  {BOLD}{name}{BOLD:#}{}", reason(&leftover.reason))?;
    }
    more(report.leftovers.len().saturating_sub(LISTED_LEFTOVERS), "  ", out)?;
    command("Remove with:", &report.delete_command, out)
}

fn reason(message: &str) -> String {
    let message = one_line(message, LINE_BYTES);
    if message.is_empty() { message } else { format!(": {message}") }
}

fn more(count: usize, indent: &str, out: &mut impl Write) -> io::Result<()> {
    if count == 0 { Ok(()) } else { writeln!(out, "{indent}{DIM}… and {count} more{DIM:#}") }
}

fn command(label: &str, command: &str, out: &mut impl Write) -> io::Result<()> {
    if command.is_empty() {
        return Ok(());
    }
    writeln!(out, "{label} {COMMAND}{}{COMMAND:#}", text::plain(command))
}

//! The terminal's closing summary: what failed, why, and what to type next.
//!
//! Its length is bounded, and what must not be missed comes last, next to the prompt.

mod changes;
mod grids;

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use testrig_core::outcome::{Case, Status, Verdict};

use crate::digest::LINE_BYTES;
use crate::model::{Conclusion, Entry, Report, Step};
use crate::text::{self, one_line};
pub use changes::write_changes;

const DETAILED_ENTRIES: usize = 8;
const LISTED_REASONS: usize = 15;
const NAMES_ON_A_LINE: usize = 6;
const LISTED_LEFTOVERS: usize = 100;
const MESSAGE_LINES: usize = 8;
const CASES: usize = 5;
const WITNESSES: usize = 4;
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

/// The same as [`write()`], with a terminal's colours.
pub fn write_colored(report: &Report, mut out: impl Write) -> io::Result<()> {
    let (detailed, listed) = report.trouble(DETAILED_ENTRIES);
    let warnings: Vec<&Entry> = report.entries().filter(|entry| entry.warning).collect();
    let flaky: Vec<&Entry> = report.entries().filter(|entry| entry.flaky).collect();

    writeln!(out)?;
    let mut shown = Vec::new();
    for entry in detailed {
        details(report, entry, &mut out)?;
        for (step, position) in report.witnesses(entry).zip(&entry.witnesses).take(WITNESSES) {
            witness(step, shown.contains(position), &mut out)?;
            shown.push(*position);
        }
        writeln!(out)?;
    }
    let known = Vec::from_iter(report.entries().filter(|entry| entry.known_failure));
    for entries in [&listed, &warnings, &known, &flaky] {
        list(report, entries, &mut out)?;
    }
    grids::write(report, &mut out)?;
    remarks(report, &mut out)?;
    if let Some(comparison) = &report.comparison {
        write_changes(comparison, CASES, &mut out)?;
        writeln!(out)?;
    }
    conclusion(report, &mut out)?;
    leftovers(report, &mut out)
}

/// The label of entries that are alike, and the first of their names.
fn heading(first: &Entry, others: &[&Entry]) -> String {
    let status = first.verdict.status;
    let style = style(if status.is_bad() { status } else { Status::Other });
    let label = first.word().to_uppercase();
    let name = |entry: &Entry| one_line(&text::qualified(&entry.suite, &entry.name), LINE_BYTES);
    let named = [first].into_iter().chain(others.iter().copied()).take(NAMES_ON_A_LINE);
    let names = named.map(name).collect::<Vec<_>>().join(", ");
    let rest = match (1 + others.len()).saturating_sub(NAMES_ON_A_LINE) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    format!("{style}{label}{style:#} {BOLD}{names}{BOLD:#}{rest}")
}

fn details(report: &Report, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let effort = report.effort(entry).map(|effort| format!(" {DIM}({effort}){DIM:#}"));
    let changes = String::from_iter(
        entry.changes.iter().map(|it| format!(" · {}", one_line(it, LINE_BYTES))),
    );
    writeln!(out, "{}{}{changes}", heading(entry, &[]), effort.unwrap_or_default())?;
    let mut message = entry.verdict.message.lines();
    for line in message.by_ref().take(MESSAGE_LINES) {
        writeln!(out, "  {}", text::shorten(line, 2 * LINE_BYTES))?;
    }
    more(message.count(), "  ", out)?;
    for (name, value) in &entry.extra {
        writeln!(out, "  {DIM}{}:{DIM:#} {}", text::plain(name), one_line(value, 2 * LINE_BYTES))?;
    }
    let cases = entry.bad_cases();
    cases.iter().take(CASES).try_for_each(|case| case_line(case, "", out))?;
    more(cases.len().saturating_sub(CASES), "  ", out)?;
    mended_cases(report, entry, out)?;
    streams(report.last_lines(entry, LAST_LINES), "", out)?;
    command("  Logs:", &report.command_for_logs(entry), out)
}

fn case_line(case: &Case, when: &str, out: &mut impl Write) -> io::Result<()> {
    let (status, style) = (case.status, style(case.status));
    let name = one_line(&text::qualified(&case.suite, &case.name), LINE_BYTES);
    writeln!(out, "  {style}{status}{style:#}{when} {name}{}", reason(&case.message))
}

fn mended_cases(report: &Report, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let cases = report.mended_cases(entry);
    for (attempt, case) in cases.iter().take(CASES) {
        case_line(case, &format!(" in attempt {attempt}:"), out)?;
    }
    more(cases.len().saturating_sub(CASES), "  ", out)
}

fn streams(
    streams: Vec<(&str, Vec<String>)>,
    indent: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    for (stream, lines) in streams {
        writeln!(out, "  {indent}{DIM}End of {stream}:{DIM:#}")?;
        for line in lines {
            writeln!(out, "  {indent}{DIM}│{DIM:#} {line}")?;
        }
    }
    Ok(())
}

fn witness(step: &Step, is_shown: bool, out: &mut impl Write) -> io::Result<()> {
    let (role, name) = (step.role(), one_line(&step.object, LINE_BYTES));
    if is_shown {
        return writeln!(out, "  {role} {name}: see above");
    }
    writeln!(out, "  {role} {name}{}", reason(&step.verdict.message))?;
    streams(step.last_lines(LAST_LINES, ""), "  ", out)?;
    step.artifacts_line().map_or(Ok(()), |it| writeln!(out, "    {}", one_line(&it, LINE_BYTES)))
}

fn remarks(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let all = report.remarks();
    for (name, remark) in all.iter().take(LISTED_REASONS) {
        let (style, name) = (style(Status::Other), one_line(name, LINE_BYTES));
        writeln!(out, "{style}NOTE{style:#} {BOLD}{name}{BOLD:#}{}", reason(remark))?;
    }
    more(all.len().saturating_sub(LISTED_REASONS), "", out)?;
    if all.is_empty() { Ok(()) } else { writeln!(out) }
}

/// A line for each reason, so that one common cause cannot hide the others.
fn list(report: &Report, entries: &[&Entry], out: &mut impl Write) -> io::Result<()> {
    let mut lines: Vec<(&Verdict, &Entry, Vec<&Entry>)> = Vec::new();
    let mut unlisted = 0;
    for &entry in entries {
        let first_attempt = report.attempts(entry).next().filter(|_| entry.flaky);
        let verdict = first_attempt.map_or(&entry.verdict, |step| &step.verdict);
        if let Some((_, _, others)) = lines.iter_mut().find(|line| line.0 == verdict) {
            others.push(entry);
        } else if lines.len() < LISTED_REASONS {
            lines.push((verdict, entry, Vec::new()));
        } else {
            unlisted += 1;
        }
    }
    for (verdict, first, others) in lines {
        writeln!(out, "{}{}", heading(first, &others), reason(&verdict.message))?;
        if others.is_empty() {
            mended_cases(report, first, out)?;
        }
    }
    more(unlisted, "", out)?;
    if entries.is_empty() { Ok(()) } else { writeln!(out) }
}

fn conclusion(report: &Report, out: &mut impl Write) -> io::Result<()> {
    for problem in &report.problems {
        let style = style(Status::Other);
        writeln!(out, "{style}Problem:{style:#} {}", text::plain(problem))?;
    }
    if !report.params.is_empty() {
        writeln!(out, "Parameters: {}", one_line(&report.params_line(), 2 * LINE_BYTES))?;
    }
    if !report.borrowed.is_empty() {
        writeln!(out, "Borrowed: {}", one_line(&report.borrowed_line(), 2 * LINE_BYTES))?;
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

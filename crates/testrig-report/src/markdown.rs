//! A summary in GitHub's Markdown, for `GITHUB_STEP_SUMMARY`.
//!
//! Text from a run only ever stands in code, where nothing is markup, a link or a mention. The
//! limits below keep the whole under GitHub's 1 MiB.

use std::io::{self, Write};

use testrig_core::outcome::{Case, Status};

use crate::digest::{Counts, LINE_BYTES};
use crate::history::{Comparison, Finding};
use crate::model::{Conclusion, Entry, Leftover, Report};
use crate::text::{self, one_line};

const DETAILED_ENTRIES: usize = 10;
const LISTED: usize = 60;
const MESSAGE_BYTES: usize = 2000;
const CASES: usize = 10;
const WITNESSES: usize = 2;
const LAST_LINES: usize = 20;

/// The report's summary as Markdown.
pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    heading(report, &mut out)?;
    if let Some(comparison) = &report.comparison {
        changes(comparison, &mut out)?;
    }
    if !report.leftovers.is_empty() {
        writeln!(out, "### ⚠️ Still exists\n")?;
        let item = |it: &Leftover| format!("{}: {}", code(&it.name), code(&it.reason));
        list(&report.leftovers, LISTED, item, &mut out)?;
        command("Remove with", &report.delete_command, &mut out)?;
    }

    let (detailed, listed) = report.trouble(DETAILED_ENTRIES);
    for entry in &detailed {
        details(report, entry, &mut out)?;
    }
    let item =
        |entry: &&Entry| format!("{} {}", title(report, entry), code(&entry.verdict.message));
    let (notable, rest): (Vec<&Entry>, Vec<&Entry>) = (report.entries())
        .filter(|entry| !entry.verdict.status.is_bad())
        .partition(|entry| entry.warning || entry.flaky || entry.known_failure);
    if !detailed.is_empty() && listed.len() + notable.len() > 0 {
        writeln!(out, "### Also\n")?;
    }
    list(&listed, LISTED, item, &mut out)?;
    list(&notable, LISTED, item, &mut out)?;
    let mended = notable.iter().flat_map(|&entry| mended_cases(report, entry));
    list(&Vec::from_iter(mended), LISTED, String::clone, &mut out)?;
    let remark =
        |(name, text): &(String, &String)| format!("**Note:** {} {}", code(name), code(text));
    list(&report.remarks(), LISTED, remark, &mut out)?;
    if !rest.is_empty() {
        let count = text::count(rest.len(), "test");
        writeln!(out, "<details><summary>{count} passed or skipped</summary>\n")?;
        list(&rest, LISTED, item, &mut out)?;
        writeln!(out, "</details>\n")?;
    }
    Ok(())
}

fn heading(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let icon = icon(match report.conclusion {
        Conclusion::Passed => Status::Passed,
        Conclusion::Failed => Status::Failed,
        _ => Status::Other,
    });
    writeln!(out, "## {icon} testrig {}: {}\n", code(&report.title), report.conclusion)?;
    let (run, backend) = (code(&report.run_id), code(&report.backend));
    let exit = report.exit_code.map(|code| format!(", exit {code}")).unwrap_or_default();
    writeln!(out, "Run {run} on {backend}, {}{exit}\n", text::duration(report.duration()))?;
    if !report.params.is_empty() {
        writeln!(out, "Parameters: {}\n", code(&report.params_line()))?;
    }
    if !report.borrowed.is_empty() {
        writeln!(out, "Borrowed: {}\n", code(&report.borrowed_line()))?;
    }
    let tally = |(label, counts): &(&str, Counts)| {
        format!("**{label}:** {}", counts.describe(|_, part| part))
    };
    list(&report.tallies(), LISTED, tally, out)?;
    list(&report.problems, CASES, |problem| format!("**Problem:** {}", code(problem)), out)?;
    if report.conclusion == Conclusion::Passed {
        return Ok(());
    }
    command("Run again what did not pass", &report.rerun_command, out)
}

fn changes(comparison: &Comparison, out: &mut impl Write) -> io::Result<()> {
    let nothing = if comparison.findings().next().is_none() { ": nothing has changed" } else { "" };
    writeln!(out, "Against {}{nothing}\n", code(&comparison.describe_baseline()))?;
    for (change, findings) in comparison.findings() {
        writeln!(out, "**{}**\n", change.count(findings.len()))?;
        let item = |it: &Finding| format!("{} {}", code(&it.subject.full_name()), code(&it.note));
        list(findings, CASES, item, out)?;
    }
    Ok(())
}

fn icon(status: Status) -> &'static str {
    match status {
        Status::Passed => "✅",
        Status::Failed => "❌",
        Status::Skipped => "⏭️",
        Status::Other => "⚠️",
    }
}

fn title(report: &Report, entry: &Entry) -> String {
    let is_excused = entry.warning || entry.known_failure;
    let (icon, word) =
        (icon(if is_excused { Status::Other } else { entry.verdict.status }), entry.word());
    let effort = report.effort(entry).map(|effort| format!(" ({effort})")).unwrap_or_default();
    format!("{icon} {} {word}{effort}", code(&text::qualified(&entry.suite, &entry.name)))
}

fn details(report: &Report, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "### {}\n", title(report, entry))?;
    block(&text::shorten(&entry.verdict.message, MESSAGE_BYTES), out)?;
    let facts: Vec<_> = entry.extra.iter().collect();
    list(&facts, CASES, |(name, value)| format!("{}: {}", code(name), code(value)), out)?;
    let case = |case: &&Case| {
        let name = code(&text::qualified(&case.suite, &case.name));
        format!("{} {name} {}", icon(case.status), code(&case.message))
    };
    list(&entry.bad_cases(), CASES, case, out)?;
    list(&mended_cases(report, entry), CASES, String::clone, out)?;
    for (stream, lines) in report.last_lines(entry, LAST_LINES) {
        writeln!(out, "End of {stream}:\n")?;
        block(&lines.join("\n"), out)?;
    }
    for step in report.witnesses(entry).take(WITNESSES) {
        let files = step.artifacts_line().unwrap_or_default();
        let caption = format!("{} {}: {}", step.role(), code(&step.object), code(&files));
        writeln!(out, "{}\n", caption.trim_end())?;
        for (_, lines) in step.last_lines(LAST_LINES, "") {
            block(&lines.join("\n"), out)?;
        }
    }
    command("Logs", &report.command_for_logs(entry), out)
}

fn mended_cases(report: &Report, entry: &Entry) -> Vec<String> {
    let describe = |(attempt, case): (u32, &Case)| {
        let (test, name) = (code(&entry.name), code(&text::qualified(&case.suite, &case.name)));
        format!("{name} {} in attempt {attempt} of {test} {}", case.status, code(&case.message))
    };
    report.mended_cases(entry).into_iter().map(describe).collect()
}

fn list<T>(
    items: &[T],
    most: usize,
    show: impl Fn(&T) -> String,
    out: &mut impl Write,
) -> io::Result<()> {
    for item in items.iter().take(most) {
        writeln!(out, "- {}", show(item).trim_end())?;
    }
    if items.len() > most {
        writeln!(out, "- … and {} more", items.len() - most)?;
    }
    if items.is_empty() { Ok(()) } else { writeln!(out) }
}

fn command(label: &str, command: &str, out: &mut impl Write) -> io::Result<()> {
    if command.is_empty() {
        return Ok(());
    }
    writeln!(out, "{label}: {}\n", span(&one_line(command, MESSAGE_BYTES)))
}

fn code(text: &str) -> String {
    span(&one_line(text, LINE_BYTES))
}

fn span(line: &str) -> String {
    let line = &break_backtick_runs(line);
    match longest_backtick_run(line) {
        _ if line.is_empty() => String::new(),
        0 => format!("`{line}`"),
        run => format!("{0} {line} {0}", "`".repeat(run + 1)),
    }
}

fn block(text: &str, out: &mut impl Write) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let text = &break_backtick_runs(text);
    let fence = "`".repeat(longest_backtick_run(text).max(2) + 1);
    writeln!(out, "{fence}text\n{text}\n{fence}\n")
}

/// GitHub's parser does not take a delimiter of any length, so no text may need a long one.
fn break_backtick_runs(text: &str) -> String {
    let run = "`".repeat(32);
    text.replace(&run, &format!("{run} "))
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

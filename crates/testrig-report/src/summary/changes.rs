//! What has changed since the baseline.

use std::io::{self, Write};

use testrig_core::outcome::Status;

use super::{BOLD, more, reason, style};
use crate::digest::LINE_BYTES;
use crate::history::{Change, Comparison};
use crate::text::one_line;

/// Writes at most `most` tests of each kind of change, with a terminal's colours.
pub fn write_changes(comparison: &Comparison, most: usize, mut out: impl Write) -> io::Result<()> {
    let nothing = if comparison.findings().next().is_none() { " nothing has changed" } else { "" };
    writeln!(out, "{BOLD}Against {}:{BOLD:#}{nothing}", comparison.describe_baseline())?;
    for (change, findings) in comparison.findings() {
        let style = style(match change {
            Change::NewFailure | Change::StillFailing => Status::Failed,
            Change::Missing | Change::Flaky | Change::Slower => Status::Other,
            Change::Fixed | Change::New => Status::Passed,
        });
        writeln!(out, "  {style}{}{style:#}", change.count(findings.len()))?;
        for finding in findings.iter().take(most) {
            let name = one_line(&finding.subject.full_name(), 2 * LINE_BYTES);
            writeln!(out, "    {name}{}", reason(&finding.note))?;
        }
        more(findings.len().saturating_sub(most), "    ", &mut out)?;
    }
    Ok(())
}

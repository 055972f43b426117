//! The area at the bottom of a terminal: what runs, what waits, and how far the run is.

use std::time::Instant;

use anstyle::{AnsiColor, Style};
use console::{Alignment, measure_text_width, pad_str};
use testrig_core::outcome::Status;
use testrig_core::plan::Index;
use testrig_report::{summary, text};

use super::view::{DIM, Step, View};

pub(super) const WAITING_ROWS: usize = 5;
const RUNNING_ROWS: usize = 16;
const TITLE_WIDTH: usize = 40;
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const ACTIVE: Style = AnsiColor::Cyan.on_default();
const WORST_FIRST: [Status; 4] = [Status::Failed, Status::Other, Status::Skipped, Status::Passed];

/// What only the engine knows.
#[derive(Default)]
pub(super) struct Outlook {
    /// The first objects that wait, and for what.
    pub waiting: Vec<(Index, String)>,
    pub more_waiting: usize,
    tests: usize,
    /// By status, as a number.
    finished: [usize; 4],
}

impl Outlook {
    pub fn count_test(&mut self, verdict: Option<Status>) {
        self.tests += 1;
        verdict.inspect(|&status| self.finished[status as usize] += 1);
    }

    fn describe(&self) -> String {
        let part = |status: Status| {
            let (count, style) = (self.finished[status as usize], summary::style(status));
            (count > 0).then(|| format!(", {style}{count} {status}{style:#}"))
        };
        let (done, tests) = (self.finished.iter().sum::<usize>(), text::count(self.tests, "test"));
        format!(
            "{done} of {tests} done{}",
            String::from_iter(WORST_FIRST.into_iter().filter_map(part))
        )
    }
}

impl View {
    /// Fewer lines than `height`, since what scrolls off the screen cannot be erased.
    pub fn live_area(&self, height: usize, now: Instant) -> Vec<String> {
        let elapsed = |since: Instant| (now - since).as_millis() as u64;
        // The gap, two lines that count the rest, the totals and the cursor's line.
        let room = height.saturating_sub(5);
        let mut steps: Vec<&Step> = self.steps.values().collect();
        steps.sort_by_key(|step| step.started);
        steps.truncate(room.min(RUNNING_ROWS));
        // The outlook is a moment older than the steps.
        let waiting = self.outlook.waiting.iter().filter(|it| !self.steps.contains_key(&it.0));
        let mut waiting = Vec::from_iter(waiting.map(|(index, what)| (self.name(*index), what)));
        let more_waiting = self.outlook.more_waiting
            + waiting.drain(waiting.len().min(room - steps.len())..).count();

        let titles = steps.iter().map(|step| &step.title).chain(waiting.iter().map(|it| &it.0));
        let width = titles.map(|title| measure_text_width(title)).max().unwrap_or(0);
        let pad = |title| pad_str(title, width.min(TITLE_WIDTH), Alignment::Left, Some("…"));
        let spinner = SPINNER[elapsed(self.opened) as usize / 100 % SPINNER.len()];
        let more =
            |count, what| (count > 0).then(|| format!("{DIM}  … and {count} more {what}{DIM:#}"));

        let mut lines = vec![String::new()];
        lines.extend(steps.iter().map(|step| {
            let (title, time) = (pad(&step.title), text::duration(elapsed(step.started)));
            let stalled = if step.stalled { "waiting: " } else { "" };
            format!(
                "{ACTIVE}{spinner}{ACTIVE:#} {title} {DIM}{time:>7}{DIM:#}  {stalled}{}",
                step.remark
            )
        }));
        lines.extend(more(self.steps.len() - steps.len(), "running"));
        lines.extend(waiting.iter().map(|(name, what)| {
            format!("{DIM}· {}          waits for {}{DIM:#}", pad(name), text::one_line(what, 200))
        }));
        lines.extend(more(more_waiting, "waiting"));
        if self.outlook.tests > 0 {
            let time = text::duration(elapsed(self.opened));
            lines.push(format!("{} {DIM}({time}){DIM:#}", self.outlook.describe()));
        }
        lines.truncate(height.saturating_sub(1));
        lines
    }
}

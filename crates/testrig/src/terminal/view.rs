//! The steps in progress, and the lines that tell of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anstyle::Style;
use testrig_core::outcome::{Action, Verdict};
use testrig_core::plan::{Index, Plan};
use testrig_report::{summary, text};
use testrig_step::frame::Channel;

use super::live::Outlook;

pub(super) const DIM: Style = Style::new().dimmed();

const MESSAGE_BYTES: usize = 300;
/// A longer line of output is shown in pieces.
const LINE_BYTES: usize = 4096;
const FIRST_HEARTBEAT: Duration = Duration::from_secs(30);
/// Some CI systems end a job that has been silent for ten minutes.
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(300);
/// A step's first remarks get a line each at once, and later ones one in each interval.
const PROMPT_REMARKS: u32 = 10;
const REMARK_INTERVAL: Duration = Duration::from_secs(10);

pub(super) enum Change {
    Started(Action, u32),
    /// Its process cannot start yet, for this reason.
    Stalled(String),
    Running,
    Progress(String),
    Printed(Channel, Vec<u8>),
    /// Output is left out from here.
    Gap,
    Finished {
        action: Action,
        attempt: u32,
        verdict: Verdict,
        duration_ms: Option<u64>,
    },
    Settled(Verdict),
}

type Print<'a> = &'a mut dyn FnMut(&str);

pub(super) struct View {
    pub plan: Arc<Plan>,
    /// With a live area, what is only passing gets no line of its own.
    pub live: bool,
    pub opened: Instant,
    pub steps: BTreeMap<Index, Step>,
    pub outlook: Outlook,
}

pub(super) struct Step {
    pub title: String,
    pub started: Instant,
    /// Its progress line, or what holds it.
    pub remark: String,
    pub stalled: bool,
    remark_is_new: bool,
    remarks: u32,
    last_line: Instant,
    /// The unfinished line of each channel.
    partial: [Vec<u8>; 2],
}

impl View {
    pub fn new(plan: Arc<Plan>, live: bool) -> Self {
        Self {
            plan,
            live,
            opened: Instant::now(),
            steps: BTreeMap::new(),
            outlook: Outlook::default(),
        }
    }

    pub fn name(&self, index: Index) -> String {
        text::one_line(self.plan.object(index).display_name(), MESSAGE_BYTES)
    }

    fn title(&self, index: Index, action: Action, attempt: u32) -> String {
        let name = self.name(index);
        let title = if action == Action::Test { name } else { format!("{action} {name}") };
        if attempt > 1 { format!("{title}, attempt {attempt}") } else { title }
    }

    pub fn apply(&mut self, index: Index, change: Change, now: Instant, print: Print) {
        let name = self.name(index);
        match (change, self.steps.get_mut(&index)) {
            (Change::Started(action, attempt), _) => {
                let title = self.title(index, action, attempt);
                if !self.live {
                    print(&line(DIM, "started", &title, ""));
                }
                self.steps.insert(index, Step::new(title, now));
            }
            (Change::Finished { action, attempt, verdict, duration_ms }, _) => {
                self.steps.remove(&index).iter_mut().for_each(|step| step.end_lines(&name, print));
                let time = duration_ms.map(|ms| format!(" {DIM}({}){DIM:#}", text::duration(ms)));
                let title = self.title(index, action, attempt) + &time.unwrap_or_default();
                print(&verdict_line(&verdict, &title));
            }
            (Change::Settled(verdict), _) => print(&verdict_line(&verdict, &name)),
            (Change::Stalled(reason), Some(step)) => step.set_remark(&reason, true),
            (Change::Progress(line), Some(step)) => step.set_remark(&line, false),
            (Change::Running, Some(step)) if step.stalled => step.set_remark("", false),
            (Change::Printed(channel, bytes), Some(step)) => {
                step.take_output(channel, &bytes, &name, print);
            }
            (Change::Gap, Some(step)) => {
                step.end_lines(&name, print);
                print(&format!(
                    "{DIM}{name} │ … output left out; `testrig logs` has it all{DIM:#}"
                ));
            }
            _ => {}
        }
        if let Some(step) = self.steps.get_mut(&index).filter(|_| !self.live) {
            step.remind(now, print);
        }
    }

    /// Prints the heartbeats and remarks that are due.
    pub fn remind(&mut self, now: Instant, print: Print) {
        self.steps.values_mut().for_each(|step| step.remind(now, print));
    }
}

impl Step {
    fn new(title: String, now: Instant) -> Self {
        Self {
            title,
            started: now,
            remark: String::new(),
            stalled: false,
            remark_is_new: false,
            remarks: 0,
            last_line: now,
            partial: Default::default(),
        }
    }

    fn set_remark(&mut self, remark: &str, stalled: bool) {
        let remark = text::one_line(remark, MESSAGE_BYTES);
        if remark != self.remark {
            self.remark_is_new = !remark.is_empty();
            self.remarks += 1;
        }
        (self.remark, self.stalled) = (remark, stalled);
    }

    fn remind(&mut self, now: Instant, print: Print) {
        let elapsed = now - self.started;
        let interval = match self.remark_is_new {
            true if self.remarks <= PROMPT_REMARKS => Duration::ZERO,
            true => REMARK_INTERVAL,
            false => (elapsed / 4).clamp(FIRST_HEARTBEAT, SLOWEST_HEARTBEAT),
        };
        if now - self.last_line >= interval {
            (self.last_line, self.remark_is_new) = (now, false);
            let time = text::duration(elapsed.as_millis() as u64);
            let title = format!("{} {DIM}({time}){DIM:#}", self.title);
            print(&line(
                DIM,
                if self.stalled { "waiting" } else { "running" },
                &title,
                &self.remark,
            ));
        }
    }

    fn take_output(&mut self, channel: Channel, bytes: &[u8], name: &str, print: Print) {
        let partial = &mut self.partial[channel as usize];
        // A progress bar redraws its line with a carriage return.
        let ends_line = |byte: &u8| matches!(byte, b'\n' | b'\r');
        for piece in bytes.split_inclusive(ends_line).flat_map(|line| line.chunks(LINE_BYTES)) {
            partial.extend(piece);
            if piece.last().is_some_and(ends_line) || partial.len() >= LINE_BYTES {
                print_output(partial, name, print);
            }
        }
    }

    fn end_lines(&mut self, name: &str, print: Print) {
        self.partial.iter_mut().for_each(|partial| print_output(partial, name, print));
    }
}

/// Empties `bytes`. Blank lines say nothing among other steps' lines, and are dropped.
fn print_output(bytes: &mut Vec<u8>, name: &str, print: Print) {
    let text = text::plain(&String::from_utf8_lossy(bytes.trim_ascii_end()));
    if !text.is_empty() {
        print(&format!("{DIM}{name} │{DIM:#} {text}"));
    }
    bytes.clear();
}

fn verdict_line(Verdict { status, message }: &Verdict, title: &str) -> String {
    // The closing summary has the rest.
    let message = text::one_line(message.trim().lines().next().unwrap_or_default(), MESSAGE_BYTES);
    line(summary::style(*status), &status.to_string(), title, &message)
}

fn line(style: Style, word: &str, title: &str, remark: &str) -> String {
    let separator = if remark.is_empty() { "" } else { ": " };
    format!("{style}{word:>7}{style:#} {title}{separator}{remark}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines that `act` makes a step print.
    fn lines_of(act: impl FnOnce(&mut Step, Print)) -> Vec<String> {
        let mut lines = Vec::new();
        act(&mut Step::new("slow".into(), Instant::now()), &mut |it| lines.push(text::plain(it)));
        lines
    }

    #[test]
    fn a_silent_step_gets_a_heartbeat_that_slows_down() {
        let lines = lines_of(|step, print| {
            (0..=7200).for_each(|it| step.remind(step.started + Duration::from_secs(it), print));
        });
        assert_eq!(lines[..2], ["running slow (30.0s)", "running slow (1m 00s)"]);
        assert!((24..40).contains(&lines.len()), "{lines:#?}");
    }

    #[test]
    fn a_chatty_progress_line_is_thinned_out_and_its_last_value_is_shown() {
        let lines = lines_of(|step, print| {
            for number in 1..=500 {
                step.set_remark(&format!("item {number}"), false);
                step.remind(step.started, print);
            }
            step.remind(step.started + REMARK_INTERVAL, print);
        });
        assert_eq!(lines[9..], ["running slow (0ms): item 10", "running slow (10.0s): item 500"]);
    }

    #[test]
    fn lines_are_put_together_across_writes() {
        let lines = lines_of(|step, print| {
            for byte in "né\x1b[2J!\r\n10%\r20%\nend".bytes() {
                step.take_output(Channel::Stderr, &[byte], "t", print);
            }
            step.end_lines("t", print);
        });
        assert_eq!(lines, ["t │ né!", "t │ 10%", "t │ 20%", "t │ end"]);
    }
}

//! What the user sees of a run, on stderr.
//!
//! A thread of its own does the writing, so a stderr that is closed, blocked or slow never holds up
//! the run. Output that it cannot keep up with is left out, and marked.

mod live;
mod printer;
mod screen;
mod view;

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use testrig_core::engine::Engine;
use testrig_core::object::Profile;
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Header, History, ObjectEvent};
use testrig_core::state::Phase;
use testrig_report::inert::{self, Inert, Syntax};
use testrig_report::model::Report;
use testrig_report::{summary, text};
use testrig_step::evidence::Notice;
use testrig_step::frame::Channel;
use testrig_step::markers::Results;

use crate::cli::Globals;
use live::Outlook;
use printer::{Message, Printer};
pub use screen::has_color;
use view::{Change, View};

/// Without `--verbose`, one step cannot fill a CI job's log.
const SHOWN_PER_STEP: usize = 1 << 20;
/// How long a blocked stderr is waited for when the command has nothing else left to do.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(5);

/// Prints a line that may hold text from anywhere.
pub fn say(line: &str) {
    print(text::plain(line));
}

pub fn summarize(report: &Report) {
    let mut out = Vec::new();
    let write = if has_color() { summary::write_colored } else { summary::write };
    if write(report, &mut out).is_ok() {
        print(String::from_utf8_lossy(&out).trim_end().to_owned());
    }
}

/// Call this before the process ends.
pub fn finish() {
    Printer::started().inspect(|printer| printer.drain(PATIENCE_AT_EXIT));
}

fn print(text: String) {
    match Printer::started() {
        Some(printer) => printer.send(Message::Text(text)),
        None => drop(std::io::stderr().write_all(inert::text(&(text + "\n")).as_bytes())),
    }
}

/// Where data goes. A CI runner that reads it finds no command in it; a file gets it as it is.
pub fn stdout(syntax: Syntax) -> Box<dyn Write> {
    guarded(std::io::stdout(), syntax)
}

/// The same for any stream.
pub fn guarded(stream: impl Write + AsFd + 'static, syntax: Syntax) -> Box<dyn Write> {
    let is_in_ci = ["GITHUB_ACTIONS", "TF_BUILD"].iter().any(|it| std::env::var_os(it).is_some());
    let is_file = || {
        let file = stream.as_fd().try_clone_to_owned().map(std::fs::File::from);
        file.and_then(|file| file.metadata()).is_ok_and(|it| it.is_file())
    };
    if is_in_ci && !is_file() { Box::new(Inert::new(stream, syntax)) } else { Box::new(stream) }
}

/// Shows one run. Only [`Terminal::close`] ever waits.
#[derive(Clone)]
pub struct Terminal {
    plan: Arc<Plan>,
    printer: &'static Printer,
    /// One for each object of the plan.
    flows: Arc<[Flow]>,
    quiet: bool,
    verbose: bool,
    live: bool,
}

/// The output of an object's current step.
#[derive(Default)]
struct Flow {
    bytes: AtomicUsize,
    skipping: AtomicBool,
    /// Of a validator, by channel.
    results: Mutex<Option<Box<[Results; 2]>>>,
}

impl Terminal {
    pub fn new(globals: &Globals, plan: Arc<Plan>) -> Self {
        let (printer, live) = (Printer::start(), !globals.quiet && screen::can_redraw());
        printer.send(Message::Open(View::new(plan.clone(), live)));
        let flows = plan.indices().map(|_| Flow::default()).collect();
        Self { plan, printer, flows, quiet: globals.quiet, verbose: globals.verbose, live }
    }

    pub fn begin(&self, header: &Header) {
        if !self.quiet {
            say(&format!("Run {} on {}", header.id, header.backend));
        }
    }

    /// An event of the object at `index`, which is already part of its `history`.
    pub fn event(&self, index: Index, event: &ObjectEvent, history: &History) {
        let change = match (event, history.steps.last()) {
            _ if self.quiet => return,
            (ObjectEvent::Started { .. }, Some(step)) => {
                self.flows[index].bytes.store(0, Relaxed);
                self.flows[index].skipping.store(false, Relaxed);
                Change::Started(step.action, step.attempt)
            }
            (ObjectEvent::Finished { outcome, .. }, Some(step)) => Change::Finished {
                action: step.action,
                attempt: step.attempt,
                verdict: outcome.verdict.clone(),
                duration_ms: outcome.duration_ms,
            },
            (ObjectEvent::Settled { verdict, .. }, _) => Change::Settled(verdict.clone()),
            _ => return,
        };
        self.printer.send(Message::Change(index, change));
        // A create or a destroy that passes is in no summary.
        if let (ObjectEvent::Finished { outcome, .. }, Some(step)) = (event, history.steps.last())
            && !self.plan.object(index).is_test()
        {
            let name = &self.plan.object(index).name;
            outcome
                .notes
                .iter()
                .for_each(|it| say(&format!("warning: {} {name}: {it}", step.action)));
        }
    }

    pub fn notice(&self, index: Index, notice: &Notice) {
        let change = match *notice {
            _ if self.quiet => return,
            Notice::Starting(reason) | Notice::Waiting(reason) => Change::Stalled(reason.into()),
            Notice::Running => Change::Running,
            Notice::Progress(line) => Change::Progress(line.into()),
            Notice::Printed(channel, bytes) => return self.printed(index, channel, bytes),
            _ => return,
        };
        self.printer.offer(Message::Change(index, change));
    }

    fn printed(&self, index: Index, channel: Channel, bytes: &[u8]) {
        let is_shown = self.show(index, channel, bytes);
        if self.plan.object(index).profile == Profile::Validator
            && let Ok(mut results) = self.flows[index].results.lock()
        {
            let lines = results.get_or_insert_default()[channel as usize].push(bytes);
            if !is_shown && !lines.is_empty() {
                self.printer.offer(Message::Change(index, Change::Printed(channel, lines)));
            }
        }
    }

    /// Tells whether the bytes are shown.
    fn show(&self, index: Index, channel: Channel, bytes: &[u8]) -> bool {
        if channel == Channel::Stdout && !self.verbose {
            return false;
        }
        let flow = &self.flows[index];
        let allowed = self.verbose || flow.bytes.fetch_add(bytes.len(), Relaxed) < SHOWN_PER_STEP;
        let message = || Message::Change(index, Change::Printed(channel, bytes.into()));
        let skipped = !(allowed && self.printer.offer(message()));
        if !flow.skipping.swap(skipped, Relaxed) && skipped {
            self.printer.send(Message::Change(index, Change::Gap));
        }
        !skipped
    }

    /// Called a few times a second while steps run.
    pub fn tick(&self, engine: &Engine) {
        if !self.live {
            return;
        }
        let mut outlook = Outlook::default();
        for index in self.plan.indices() {
            let (state, is_test) = (engine.state(index), self.plan.object(index).is_test());
            if is_test {
                outlook.count_test(state.status.filter(|_| state.phase == Phase::Finished));
            }
            if outlook.waiting.len() < live::WAITING_ROWS {
                outlook.waiting.extend(engine.waiting_for(index).map(|what| (index, what)));
            } else if is_test && state.phase == Phase::Waiting {
                outlook.more_waiting += 1;
            }
        }
        self.printer.offer(Message::Outlook(outlook));
    }

    /// Nothing more will be shown before the summary.
    pub fn close(&self) {
        self.printer.send(Message::Close);
        // A report on stdout must not land in the live area.
        if self.live {
            self.printer.drain(Duration::from_secs(1));
        }
    }
}

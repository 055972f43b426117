//! What the user sees of a run, on stderr. A closed stderr never stops anything.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use testrig_core::engine::Engine;
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Event, Header, History};
use testrig_report::model::Report;
use testrig_report::{summary, text};
use testrig_step::evidence::Notice;
use testrig_step::frame::Channel;

use crate::cli::Globals;

/// Prints a line that may hold text from anywhere.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all((text::plain(line) + "\n").as_bytes());
}

pub fn summarize(report: &Report) {
    let mut out = std::io::BufWriter::new(std::io::stderr());
    let _ = match std::io::stderr().is_terminal() && console::colors_enabled_stderr() {
        true => summary::write_colored(report, &mut out),
        false => summary::write(report, &mut out),
    };
}

#[derive(Clone)]
pub struct Terminal {
    plan: Arc<Plan>,
    quiet: bool,
    verbose: bool,
}

impl Terminal {
    pub fn new(globals: &Globals, plan: Arc<Plan>) -> Self {
        Self { plan, quiet: globals.quiet, verbose: globals.verbose }
    }

    pub fn begin(&self, header: &Header) {
        self.progress(&format!("Run {} on {}", header.id, header.backend));
    }

    /// Something that the user must see even with `--quiet`.
    pub fn say(&self, line: &str) {
        say(line);
    }

    /// An event of the object at `index`, which is already part of its `history`.
    pub fn event(&self, index: Index, event: &Event, history: &History) {
        let name = self.plan.object(index).display_name();
        match (event, history.steps.last()) {
            (Event::Started { action, .. }, _) => {
                self.progress(&format!("started {action} {name}"))
            }
            (Event::Finished { outcome, .. }, Some(step)) => {
                self.progress(&format!("{} {} {name}", outcome.verdict.status, step.action));
            }
            (Event::Settled { verdict, .. }, _) => {
                self.progress(&format!("{} {name}", verdict.status))
            }
            _ => {}
        }
    }

    pub fn notice(&self, index: Index, notice: &Notice) {
        let name = self.plan.object(index).display_name();
        match notice {
            Notice::Waiting(reason) => self.progress(&format!("{name} waits: {reason}")),
            Notice::Progress(line) => self.progress(&format!("{name}: {line}")),
            Notice::Printed(channel, bytes) if self.verbose || *channel == Channel::Stderr => {
                for line in String::from_utf8_lossy(bytes).lines() {
                    self.progress(&format!("{name} | {line}"));
                }
            }
            _ => {}
        }
    }

    /// Called a few times a second while steps run.
    pub fn tick(&self, _engine: &Engine) {}

    /// Nothing more will be shown before the summary.
    pub fn close(&self) {}

    fn progress(&self, line: &str) {
        if !self.quiet {
            say(line);
        }
    }
}

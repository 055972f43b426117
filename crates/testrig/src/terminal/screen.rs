//! stderr as lines that scroll, with a live area below them if it is a terminal.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use console::Term;

/// Whether stderr is a terminal whose cursor can be moved.
pub(super) fn can_redraw() -> bool {
    Term::stderr().is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

pub fn has_color() -> bool {
    let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    !refused && console::colors_enabled_stderr()
}

/// Errors are dropped: a stderr that has gone must not disturb the run.
pub(super) struct Screen {
    out: BufWriter<Stderr>,
    colored: bool,
    /// The lines of the live area that are on the terminal now.
    drawn: usize,
}

impl Screen {
    pub fn new(stall: Stall) -> Self {
        // A descriptor of its own, so that a blocked write does not hold the process's stderr lock.
        let file = io::stderr().as_fd().try_clone_to_owned().ok().map(File::from);
        Self { out: BufWriter::new(Stderr { file, stall }), colored: has_color(), drawn: 0 }
    }

    pub fn rows(&self) -> usize {
        Term::stderr().size().0.into()
    }

    /// The only escape sequences in `line` must be colours.
    pub fn print(&mut self, line: &str) {
        self.erase();
        self.write_line(line);
    }

    /// Replaces the live area.
    pub fn draw(&mut self, lines: &[String]) {
        self.erase();
        // A line that wrapped would be miscounted when the area is erased.
        let width = usize::from(Term::stderr().size().1).saturating_sub(1);
        for line in lines {
            self.write_line(&console::truncate_str(line, width, "…"));
        }
        self.drawn = lines.len();
    }

    pub fn erase(&mut self) {
        if self.drawn > 0 {
            // Line by line: tmux saves a screen that is cleared from its top in the scrollback.
            let _ = write!(self.out, "\r\x1b[2K{}", "\x1b[A\x1b[2K".repeat(self.drawn));
            self.drawn = 0;
        }
    }

    pub fn flush(&mut self) {
        let _ = self.out.flush();
    }

    fn write_line(&mut self, line: &str) {
        let line = if self.colored { line.into() } else { console::strip_ansi_codes(line) };
        let _ = writeln!(self.out, "{}", testrig_report::inert::text(&line));
    }
}

/// How long the write in progress has been waiting for stderr's reader.
#[derive(Clone, Default)]
pub(super) struct Stall(Arc<Mutex<Option<Instant>>>);

impl Stall {
    pub fn duration(&self) -> Duration {
        let since = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn set(&self, since: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = since;
    }
}

struct Stderr {
    file: Option<File>,
    stall: Stall,
}

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stall.set(Some(Instant::now()));
        let taken = self.file.as_mut().and_then(|file| file.write(bytes).ok());
        self.stall.set(None);
        Ok(taken.unwrap_or(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

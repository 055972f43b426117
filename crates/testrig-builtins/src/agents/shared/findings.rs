//! What a diagnose collects. One source that cannot be read does not hide the others.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use testrig_agent::Context;

use super::tool::log;

/// How much of a console or a log is printed, beside the whole of it among the artifacts.
const SHOWN_LINES: usize = 20;

pub struct Findings<'a> {
    pub context: &'a Context,
    gaps: Vec<String>,
}

impl<'a> Findings<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, gaps: Vec::new() }
    }

    /// Takes note of a source that could not be read.
    pub fn tried<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.gaps.push(format!("{what}: {error:#}"))).ok()
    }

    /// Keeps a text as an artifact.
    pub fn keep(&mut self, file: &str, text: &str) {
        let kept = keep(self.context, file, text);
        self.tried(file, kept);
    }

    /// Keeps a text, and prints its end.
    pub fn show(&mut self, file: &str, text: Result<String>) {
        if let Some(text) = self.tried(file, text) {
            self.keep(file, &text);
            log(format!("== {file}\n{}", last_lines(&text, SHOWN_LINES)));
        }
    }

    pub fn conclude(self) -> Result<()> {
        ensure!(self.gaps.is_empty(), "could not collect {}", self.gaps.join("; nor "));
        Ok(())
    }
}

/// Writes a file among the step's artifacts.
pub fn keep(context: &Context, file: &str, text: &str) -> Result<()> {
    let path = context.results_dir().join(file);
    fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))
        .and_then(|()| fs::write(&path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The last lines that are not blank.
pub fn last_lines(text: &str, count: usize) -> String {
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    lines[lines.len().saturating_sub(count)..].join("\n")
}

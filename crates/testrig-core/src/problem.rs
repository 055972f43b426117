//! Complaints about input, each pointing into a file.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A place in a file. Both numbers count from 1; line 0 stands for the whole file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
    /// It is in the Suite's `defaults`, so perhaps not in the file of the document that has it.
    pub in_defaults: bool,
}

/// One mistake, with where it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub struct Problem {
    pub file: String,
    pub position: Position,
    pub message: String,
}

impl Problem {
    /// A mistake at one place in `file`.
    pub fn new(file: &str, position: Position, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), position, message: message.into() }
    }

    /// A mistake of the file as a whole.
    pub fn in_file(file: &str, message: impl Into<String>) -> Self {
        Self::new(file, Position::default(), message)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Position { line: 0, .. } => write!(f, "{}: {}", self.file, self.message),
            Position { line, column, .. } => {
                write!(f, "{}:{line}:{column}: {}", self.file, self.message)
            }
        }
    }
}

/// The candidate that `word` is most likely a slip of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let tolerance = (word.len() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Advice for a `word` that is none of a few `choices`.
pub fn choose_from(word: &str, choices: &[&str]) -> String {
    match nearest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

/// The start of `text`, short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    const LENGTH: usize = 80;
    match text.char_indices().nth(LENGTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

//! Keeps text from acting as a command of the CI system that reads testrig's output.
//!
//! GitHub's runner obeys `::` after any indent, and like Azure's, `##[` or `##vso[` anywhere.

use std::io::{self, Write};

/// How a command is broken up. In JSON and XML, a parser still reads the same text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Text,
    Json,
    Xml,
}

/// Passes on all that is written to it, but for the character that would complete a command.
pub struct Inert<W> {
    out: W,
    syntax: Syntax,
    recent: [u8; 5],
    /// How many colons the line has, as long as it has nothing else that is surely visible.
    leading_colons: Option<u8>,
}

impl<W: Write> Inert<W> {
    /// It starts at the start of a line.
    pub fn new(out: W, syntax: Syntax) -> Self {
        Self { out, syntax, recent: [0; 5], leading_colons: Some(0) }
    }

    fn completes_command(&mut self, byte: u8) -> bool {
        let completes = match byte {
            b'[' => self.recent.ends_with(b"##") || self.recent.ends_with(b"##vso"),
            b':' => self.leading_colons == Some(1),
            _ => false,
        };
        self.leading_colons = match (byte, self.leading_colons) {
            (b'\n' | b'\r', _) => Some(0),
            (b':', Some(0)) => Some(1),
            (_, Some(0)) if !byte.is_ascii_graphic() => Some(0),
            _ => None,
        };
        let [_, b, c, d, e] = self.recent;
        self.recent = [b, c, d, e, byte];
        completes
    }
}

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut done = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            if self.completes_command(byte) {
                self.out.write_all(&bytes[done..at])?;
                match self.syntax {
                    Syntax::Text => self.out.write_all(&[b' ', byte])?,
                    Syntax::Json => write!(self.out, "\\u{byte:04x}")?,
                    Syntax::Xml => write!(self.out, "&#{byte};")?,
                }
                done = at + 1;
            }
        }
        self.out.write_all(&bytes[done..]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// `text` with a space in each command.
pub fn text(text: &str) -> String {
    let mut out = Vec::new();
    let _ = Inert::new(&mut out, Syntax::Text).write_all(text.as_bytes());
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_broken_up_however_they_are_written() {
        let given = "::a\n \u{a0}:::b\rx::c ###[d] ##vso[e]\r::f";
        let expected = ": :a\n \u{a0}: ::b\rx::c ### [d] ##vso [e]\r: :f";
        assert_eq!(text(given), expected);
        let mut out = Vec::new();
        let mut inert = Inert::new(&mut out, Syntax::Text);
        given.bytes().for_each(|byte| inert.write_all(&[byte]).unwrap());
        assert_eq!(out, expected.as_bytes());
    }

    #[test]
    fn json_keeps_its_meaning() {
        let (value, mut out) = (serde_json::json!({"##[a]": ["\\##[b]\n::c"]}), Vec::new());
        serde_json::to_writer_pretty(Inert::new(&mut out, Syntax::Json), &value).unwrap();
        assert!(!String::from_utf8_lossy(&out).contains("##["));
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&out).unwrap(), value);
    }
}

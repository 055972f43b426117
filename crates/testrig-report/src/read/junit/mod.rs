//! Reads JUnit XML. The format has no specification, so this follows what test runners write.

mod attributes;
mod document;

use quick_xml::Reader;
use quick_xml::encoding::DecodingReader;
use quick_xml::errors::{Error, IllFormedError, SyntaxError};
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, Event};
use testrig_core::outcome::Case;

use super::ReadError;
use attributes::Attributes;
use document::Document;

/// Reads a JUnit report. A case with an `<error>` is `failed`, like one with a `<failure>`.
pub fn junit(bytes: &[u8]) -> Result<Vec<Case>, ReadError> {
    streamed(bytes)
}

pub(super) fn streamed(xml: impl std::io::BufRead) -> Result<Vec<Case>, ReadError> {
    let mut reader = Reader::from_reader(DecodingReader::new(xml));
    reader.config_mut().expand_empty_elements = true;
    // Tools that build XML from strings leave these unescaped in a failure's text.
    reader.config_mut().allow_dangling_amp = true;
    let mut document = Document::default();
    let mut buffer = Vec::new();
    let mut at_start = true;
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer);
        match event.map_err(|error| malformed(&error, reader.error_position()))? {
            Event::Decl(declaration) if at_start => {
                if let Some(encoding) = declaration.encoder() {
                    reader.get_mut().set_encoding(encoding);
                }
            }
            Event::Start(element) => {
                let attributes = Attributes::of(&element)
                    .map_err(|error| malformed(&error, reader.buffer_position()))?;
                document.open(element.local_name().as_ref(), &attributes)?;
            }
            Event::End(_) => document.close(),
            Event::Text(text) => document.text(&text.xml10_content()),
            Event::CData(text) => document.text(&text.xml10_content()),
            Event::GeneralRef(reference) => document.text(&resolve(&reference)),
            Event::Eof => return document.finish(),
            _ => {}
        }
        at_start = false;
    }
}

fn malformed(error: &Error, position: u64) -> ReadError {
    match error {
        Error::Syntax(SyntaxError::InvalidBangMarkup) => {}
        // Every other syntax error is markup that the end of the file left open.
        Error::Syntax(_) | Error::IllFormed(IllFormedError::MissingEndTag(_)) => {
            return ReadError::CutShort;
        }
        _ => {}
    }
    let cause = std::error::Error::source(error).unwrap_or(error);
    ReadError::NotJunit(format!("{cause}, near byte {position}"))
}

/// Entities that a DTD defines are never expanded: they stay as written.
fn resolve(reference: &BytesRef) -> String {
    let name = reference.xml10_content();
    match (reference.resolve_char_ref(), resolve_predefined_entity(&name)) {
        (Ok(Some(character)), _) => character.into(),
        (_, Some(text)) => text.into(),
        _ => format!("&{name};"),
    }
}

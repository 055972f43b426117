//! Reads the cases out of the reports that tests hand back.
//!
//! A complete report without cases gives an empty list; the caller decides what that means.

mod ctrf;
mod junit;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use testrig_core::outcome::{Case, Status};

pub use self::ctrf::ctrf;
pub(crate) use self::ctrf::whole_characters;
pub use self::junit::junit;

/// Why a file gave no cases. The caller names the file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the file is empty")]
    Empty,
    #[error("the report is cut short")]
    CutShort,
    #[error("not a JUnit report: {0}")]
    NotJunit(String),
    #[error("not a CTRF report: {0}")]
    NotCtrf(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();

/// Reads JUnit XML or CTRF, whichever `bytes` holds.
pub fn cases(bytes: &[u8]) -> Result<Vec<Case>, ReadError> {
    match without_bom(bytes).trim_ascii_start().first() {
        None => Err(ReadError::Empty),
        Some(b'{' | b'[') => ctrf(bytes),
        Some(_) => junit(bytes),
    }
}

/// The same for a file. XML is never all in memory.
pub fn file(path: &Path) -> Result<Vec<Case>, ReadError> {
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(b"<") { junit::streamed(file) } else { cases(&fs::read(path)?) }
}

/// An interrupted pytest leaves a case with no name and no result.
fn require_name(case: &mut Case) {
    if case.status == Status::Passed && case.name.trim().is_empty() {
        case.status = Status::Other;
        case.message = "The case has no name; its tool may have been interrupted".into();
    }
}

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes)
}

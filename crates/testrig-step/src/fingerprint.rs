//! Tells whether two sets of files are the same, whenever they were written.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::freight::PIECE;

/// A digest of a sequence of parts.
#[derive(Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    /// Adds one part.
    pub fn add(&mut self, part: &[u8]) {
        self.0.update((part.len() as u64).to_be_bytes());
        self.0.update(part);
    }

    /// Adds a file's content, and whether it can be run.
    pub fn add_file(&mut self, path: &Path) -> io::Result<()> {
        let (mut file, mut content) =
            (BufReader::with_capacity(PIECE, File::open(path)?), Sha256::new());
        self.add(&[u8::from(file.get_ref().metadata()?.permissions().mode() & 0o100 != 0)]);
        while let piece @ [_, ..] = file.fill_buf()? {
            let length = piece.len();
            content.update(piece);
            file.consume(length);
        }
        self.add(&content.finalize());
        Ok(())
    }

    /// In hexadecimal.
    pub fn finish(self) -> String {
        self.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

//! A step's *freight*: its `files`, and the artifacts of its `artifactsFrom`.
//!
//! It travels as tar archives, one after another, with everything under [`FILES`] or [`INPUTS`].

use std::fs::{self, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};

/// The folder of the freight that has the step's `files`.
pub const FILES: &str = "files";
/// The one that has the artifacts of other steps.
pub const INPUTS: &str = "inputs";
/// A good size for the pieces of a stream, and for buffers.
pub const PIECE: usize = 256 << 10;

/// Who must be able to change what is unpacked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    ThisUser,
    /// The step's user is not known yet.
    Anyone,
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Adds what `archives` hold to `root`, and writes nowhere else.
pub fn unpack(archives: impl Read, root: &Path, owner: Owner) -> io::Result<()> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(PIECE, archives));
    archive.set_ignore_zeros(true);
    // The library's own error names only the file.
    archive
        .unpack(root)
        .map_err(|error| io::Error::other(format!("{:#}", anyhow::anyhow!(error))))?;
    if owner == Owner::Anyone {
        for entry in walkdir::WalkDir::new(root) {
            let entry = entry?;
            let mode = entry.metadata()?.permissions().mode();
            let open = if mode & 0o100 != 0 { 0o777 } else { 0o666 };
            if !entry.path_is_symlink() {
                fs::set_permissions(entry.path(), Permissions::from_mode(open))?;
            }
        }
    }
    Ok(())
}

/// `bytes` behind their length. An empty piece ends a stream, so one that was cut can be told.
pub fn piece(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Copies the content of a stream of [`piece`]s, and fails unless it comes to its end.
pub fn read_pieces(stream: impl Read, out: &mut impl Write) -> io::Result<()> {
    let mut stream = BufReader::with_capacity(PIECE, stream);
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        match u32::from_be_bytes(length) {
            0 => return Ok(()),
            length => io::copy(&mut (&mut stream).take(length.into()), out)?,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_cut_anywhere_is_not_taken_for_whole() {
        let stream = [piece(b"first "), piece(b"second"), piece(b"")].concat();
        for length in 0..stream.len() {
            assert!(read_pieces(&stream[..length], &mut Vec::new()).is_err(), "{length}");
        }
        let mut whole = Vec::new();
        read_pieces(&*stream, &mut whole).unwrap();
        assert_eq!(whole, b"first second");
    }
}

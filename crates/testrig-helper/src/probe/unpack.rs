//! What runs in a validator's init container: `testrig probe unpack`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;

/// Joins and decompresses a file that was too large for one ConfigMap.
pub fn unpack(target: &Path, parts: &[PathBuf]) -> Result<()> {
    let mut packed = Vec::new();
    for part in parts {
        packed.extend(fs::read(part).with_context(|| format!("cannot read {}", part.display()))?);
    }
    fs::File::create(target)
        .and_then(|mut file| io::copy(&mut GzDecoder::new(&packed[..]), &mut file))
        .with_context(|| format!("cannot unpack {}", target.display()))?;
    Ok(())
}

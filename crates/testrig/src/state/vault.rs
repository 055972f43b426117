//! Each object's [`Memory`], in a file that only the user can read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::Context;
use testrig_step::memory::Memory;

use super::RunFolder;

/// Its files are versioned by the journal beside them.
#[derive(Clone)]
pub struct Vault(PathBuf);

impl Vault {
    pub fn of(run: &RunFolder) -> Self {
        Self(run.private())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    pub fn save(&self, name: &str, memory: &Memory) -> anyhow::Result<()> {
        let save = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
            draft.write_all(&serde_json::to_vec(memory)?)?;
            draft.as_file().sync_all()?;
            draft.persist(self.path(name))?;
            File::open(&self.0)?.sync_all()
        };
        save().with_context(|| format!("cannot write {}", self.path(name).display()))
    }

    /// An object that had nothing to remember has no file.
    pub fn load(&self, name: &str) -> anyhow::Result<Memory> {
        let path = self.path(name);
        let parsed = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Memory::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        parsed.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn forget(&self, name: &str) {
        let _ = fs::remove_file(self.path(name));
    }

    /// Removes every memory, and the steps' working folders with them.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

//! A private folder for the files that tools need, such as kubeconfigs.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context as _, Result};
use testrig_agent::Context;

/// Removed when dropped. It is named after `TESTRIG_ID`, so that the next step of the same object
/// also removes what a killed one left.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(context: &Context) -> Result<Self> {
        let folder = private_folder_of(context)?;
        remove_folder(&folder)?;
        create_private_folder(&folder)?;
        Ok(Self(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Writes a file, and gives its path as an argument for a tool.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.path(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path.display().to_string())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_folder(&self.0);
    }
}

pub fn private_folder_of(context: &Context) -> Result<PathBuf> {
    Ok(std::path::absolute(env::temp_dir().join(format!("testrig-{}", context.id())))?)
}

/// Fails if it exists, so a folder that another user prepared is never used.
pub fn create_private_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}; TMPDIR decides where", folder.display()))
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

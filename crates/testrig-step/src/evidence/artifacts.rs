//! Stores a step's artifacts as they are, and only inside their folder.

use std::collections::HashSet;
use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};

/// Writes the pieces of a step's artifacts, never outside their folder.
pub struct Artifacts {
    folder: PathBuf,
    /// Stored earlier, and not yet seen in the last sweep.
    unconfirmed: HashSet<PathBuf>,
}

impl Artifacts {
    /// The folder is made with the first artifact.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, unconfirmed: HashSet::new() }
    }

    /// Only plain files and folders are ever made here, so no link can lead a write elsewhere.
    pub fn write(
        &mut self,
        name: &str,
        offset: u64,
        bytes: &[u8],
        runnable: bool,
    ) -> anyhow::Result<()> {
        let inside = Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
        ensure!(inside && !name.is_empty(), "the artifact {name} would land outside its folder");
        let path = self.folder.join(name);
        self.unconfirmed.remove(&path);
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut options = OpenOptions::new();
            options.write(true).create(true).truncate(offset == 0);
            let file = options.open(&path)?;
            // Whoever may read it may run it, if the step could.
            let mode = file.metadata()?.permissions().mode();
            let wanted = if runnable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
            if wanted != mode {
                file.set_permissions(Permissions::from_mode(wanted))?;
            }
            file.write_all_at(bytes, offset)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Every artifact that still exists is about to be written once more.
    pub fn begin_last_sweep(&mut self) {
        let stored = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        let files = stored.filter(|entry| entry.file_type().is_file());
        self.unconfirmed = files.map(walkdir::DirEntry::into_path).collect();
    }

    /// Drops the step's temporary files, which an early sweep may have caught.
    pub fn end_last_sweep(&mut self) {
        for path in self.unconfirmed.drain() {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_lands_outside_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let mut artifacts = Artifacts::new(root.path().join("results"));
        let absolute = root.path().join("escaped");
        for name in ["../escaped", "a/../../escaped", absolute.to_str().unwrap(), ""] {
            assert!(artifacts.write(name, 0, b"x", false).is_err(), "{name}");
        }
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn the_last_sweep_decides_what_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let mut artifacts = Artifacts::new(root.path().into());
        artifacts.write("report.tmp", 0, b"half", false).unwrap();
        artifacts.write("report", 0, b"a long draft", false).unwrap();
        artifacts.begin_last_sweep();
        artifacts.write("report", 0, b"fi", false).unwrap();
        artifacts.write("report", 2, b"nal", false).unwrap();
        artifacts.end_last_sweep();
        assert_eq!(fs::read(root.path().join("report")).unwrap(), b"final");
        assert!(!root.path().join("report.tmp").exists());
    }
}

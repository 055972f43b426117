//! The state folder, which holds a folder for each run:
//!
//! ```text
//! runs/ID/journal.jsonl   what happened
//!         lock            held by the run's driver, for as long as it lives
//!         source.json     the manifests, for a rerun
//!         steps/          logs, cases and artifacts
//!         results.json    what history reads of a finished run
//!         private/        what may be secret; it goes when nothing is owed
//! ```

pub mod journal;
pub mod source;
mod traces;
pub mod vault;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use testrig_core::record::{Event, Record};

use journal::Journal;

const RUNS: &str = "runs";
const ID_LENGTH: usize = 8;

/// A letter first, so that YAML never takes it for a number; no vowels, so that it spells nothing.
pub fn new_run_id() -> String {
    const ALPHABET: &[u8] = b"bcdfghjkmnpqrstvwxz23456789";
    const LETTERS: usize = 19;
    let pick =
        |place| ALPHABET[fastrand::usize(..if place == 0 { LETTERS } else { ALPHABET.len() })];
    (0..ID_LENGTH).map(|place| char::from(pick(place))).collect()
}

pub struct StateDir(PathBuf);

impl StateDir {
    pub fn locate(given: Option<&Path>) -> anyhow::Result<Self> {
        let xdg =
            std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let default = xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let root = given.map(PathBuf::from).or(default.map(|state| state.join("testrig")));
        let root = root.context("you have no home folder to record runs in; pass --state-dir")?;
        Ok(Self(std::path::absolute(root).context("--state-dir is not a usable path")?.join(RUNS)))
    }

    pub fn path(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn run(&self, id: &str) -> RunFolder {
        RunFolder(self.0.join(id))
    }

    /// Where a controller that runs on this machine keeps the evidence of a namespace.
    pub fn controller(&self, namespace: &str) -> PathBuf {
        self.path().join("controller").join(namespace)
    }

    /// Oldest first.
    pub fn runs(&self) -> anyhow::Result<Vec<RunFolder>> {
        let mut runs = self.unsorted_runs()?;
        runs.sort_by_cached_key(|run| {
            journal::read_header(&run.journal()).map(|it| it.started).ok()
        });
        Ok(runs)
    }

    pub fn unsorted_runs(&self) -> anyhow::Result<Vec<RunFolder>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        Ok(entries
            .flatten()
            .map(|entry| RunFolder(entry.path()))
            .filter(RunFolder::exists)
            .collect())
    }

    /// Enters a new run. Others see it only once it is whole and locked, so never as abandoned.
    pub fn create(
        &self,
        record: &Record,
        events: &[Event],
    ) -> anyhow::Result<(RunFolder, Journal)> {
        let folder = self.run(&record.header.id);
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.private())?;
            let lock = folder.try_lock()?.ok_or(io::Error::from(io::ErrorKind::WouldBlock))?;
            let journal = Journal::create(&folder.journal(), record, events, lock)?;
            for parent in folder.0.ancestors().take(3) {
                File::open(parent)?.sync_all()?;
            }
            io::Result::Ok(journal)
        };
        let journal = create().map_err(|error| {
            let path = self.path().display();
            anyhow::anyhow!(
                "cannot record the run in {path}: {error}; free some space, or pass --state-dir"
            )
        })?;
        Ok((folder, journal))
    }
}

#[derive(Clone, Debug)]
pub struct RunFolder(PathBuf);

pub struct Provisional<'a>(&'a RunFolder);

impl Drop for Provisional<'_> {
    fn drop(&mut self) {
        if !self.0.exists() {
            let _ = fs::remove_dir_all(self.0.path());
        }
    }
}

impl RunFolder {
    /// Whether `path` is that of a run, in whichever state folder.
    pub fn is_at(path: &Path) -> bool {
        path.parent().is_some_and(|parent| parent.ends_with(RUNS)) && Self(path.into()).exists()
    }

    pub fn id(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn exists(&self) -> bool {
        self.journal().is_file()
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal.jsonl")
    }

    pub fn steps(&self) -> PathBuf {
        self.0.join("steps")
    }

    /// Its results as CTRF, for later runs to compare with. It can be made again from the rest.
    pub fn results(&self) -> PathBuf {
        self.0.join("results.json")
    }

    pub fn private(&self) -> PathBuf {
        self.0.join("private")
    }

    /// Removes the folder when the result is dropped, unless the run has a journal by then.
    pub fn provisional(&self) -> Provisional<'_> {
        Provisional(self)
    }

    /// The packed `files`.
    pub fn archives(&self) -> PathBuf {
        self.private().join("files")
    }

    /// Another run's folder in the same state folder.
    pub fn sibling(&self, id: &str) -> Self {
        Self(self.0.with_file_name(id))
    }

    /// It has an empty file for each local run that has borrowed from this one.
    pub fn borrowers(&self) -> PathBuf {
        self.0.join("borrowers")
    }

    /// What the variables that `testrig env` prints lead to. It may be secret.
    pub fn handed_out(&self) -> PathBuf {
        self.0.join("env")
    }

    /// Its presence asks the driver to stop and delete the run.
    pub fn stop_request(&self) -> PathBuf {
        self.0.join("stop")
    }

    /// Its presence says that a deletion has left the run's objects, for the evidence they hold.
    pub fn unfetched(&self) -> PathBuf {
        self.0.join("unfetched")
    }

    /// The kernel lets go of the lock when the driver dies, however it dies.
    pub fn has_driver(&self) -> bool {
        let probe = File::open(self.0.join("lock")).map(|lock| lock.try_lock_shared());
        matches!(probe, Ok(Err(TryLockError::WouldBlock)))
    }

    /// `None` if someone else has the lock.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let path = self.0.join("lock");
        // On a read-only file system the lock can still be taken.
        let lock =
            File::options().append(true).create(true).open(&path).or_else(|_| File::open(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

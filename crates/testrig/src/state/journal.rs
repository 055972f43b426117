//! A run's journal: a line of JSON for its header, one for its objects, and one for each event.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use testrig_core::format::Format;
use testrig_core::object::Object;
use testrig_core::plan::Plan;
use testrig_core::record::{Event, Header, Record, format_version};

use super::{RunFolder, traces};

/// Its version is also that of the private folder beside it.
const FORMAT: Format = Format { name: "journal", newest: 2 };

#[derive(Serialize, Deserialize)]
struct Opening<H> {
    version: u32,
    header: H,
    /// The run leaves something out on request, which history need not read it to learn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

/// The right to add to a journal.
pub struct Journal {
    path: PathBuf,
    /// Absent if it could not be opened for writing, which must not keep debts from being paid.
    file: Option<File>,
    /// Where its last whole line ends. Whatever follows is overwritten.
    length: u64,
    /// Lines that could not be written yet.
    backlog: Vec<u8>,
    _lock: File,
}

impl Journal {
    pub(super) fn create(
        path: &Path,
        record: &Record,
        events: &[Event],
        lock: File,
    ) -> io::Result<Self> {
        let version = format_version(&record.header, record.plan.objects());
        let header = &record.header;
        let partial = header.rerun_of.is_some()
            || !header.phases_left_out.is_empty()
            || record.plan.objects().iter().any(Object::is_left_out);
        let opening = line(&Opening { version, header, partial })?;
        let mut lines = Vec::new();
        events.iter().try_for_each(|event| event.write_line(&mut lines))?;
        let file = write_whole(path, |file| {
            file.write_all(&opening)?;
            record.plan.write_line(file)?;
            file.write_all(&lines)
        })?;
        let length = file.metadata()?.len();
        Ok(Self { path: path.into(), file: Some(file), length, backlog: Vec::new(), _lock: lock })
    }

    /// Takes over from a driver that has ended or died.
    pub fn reopen(path: &Path, lock: File) -> anyhow::Result<(Self, Record)> {
        let (record, length) = read_to_last_whole_line(path)?;
        let file = File::options().read(true).write(true).open(path).ok();
        file.as_ref().map(|file| file.set_len(length)).transpose()?;
        Ok((Self { path: path.into(), file, length, backlog: Vec::new(), _lock: lock }, record))
    }

    /// Whether its path no longer leads to the file that is being written.
    pub fn is_gone(&self) -> bool {
        let Some(own) = self.file.as_ref().and_then(|file| file.metadata().ok()) else {
            return false;
        };
        match self.path.metadata() {
            Ok(found) => found.ino() != own.ino(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Puts all that it had back into `folder`, from the file that is still open.
    pub fn restore(&mut self, folder: &RunFolder) -> io::Result<()> {
        let mut bytes = vec![0; self.length as usize];
        self.file.as_ref().map(|file| file.read_exact_at(&mut bytes, 0)).transpose()?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder.private())?;
        // If only the journal was removed, the lock is still this driver's.
        if let Some(lock) = folder.try_lock()? {
            self._lock = lock;
        }
        self.file = Some(write_whole(&self.path, |file| file.write_all(&bytes))?);
        Ok(())
    }

    /// What cannot be written now is with the next events. With `durably`, everything so far
    /// survives a power cut.
    pub fn append(&mut self, events: &[Event], durably: bool) -> anyhow::Result<()> {
        for event in events {
            event.write_line(&mut self.backlog)?;
        }
        let write = || {
            let file = self.file.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
            let written = file.write_all_at(&self.backlog, self.length);
            let written = written.and_then(|()| if durably { file.sync_data() } else { Ok(()) });
            written.inspect_err(|_| drop(file.set_len(self.length)))
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.length += self.backlog.len() as u64;
        self.backlog.clear();
        Ok(())
    }
}

/// Others see the file only once it is whole.
fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().read(true).write(true).create(true).truncate(true).open(&draft)?;
    write(&mut file)?;
    file.sync_all()?;
    fs::rename(draft, path).map(|()| file)
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub fn read_header(path: &Path) -> anyhow::Result<Header> {
    let mut line = Vec::new();
    BufReader::new(File::open(path)?).read_until(b'\n', &mut line)?;
    parse_header(&line)
}

fn parse_header(line: &[u8]) -> anyhow::Result<Header> {
    let opening: Opening<serde_json::Value> = serde_json::from_slice(line)?;
    FORMAT.check(opening.version).map_err(anyhow::Error::msg)?;
    Ok(serde_json::from_value(opening.header)?)
}

/// Whether the journal is of a version that this release does not read.
pub fn is_newer(path: &Path) -> bool {
    opening(path).is_some_and(|opening| FORMAT.check(opening.version).is_err())
}

/// Whether its first line says that the run leaves something out.
pub fn is_partial(path: &Path) -> bool {
    opening(path).is_some_and(|opening| opening.partial)
}

fn opening(path: &Path) -> Option<Opening<IgnoredAny>> {
    serde_json::from_str(&BufReader::new(File::open(path).ok()?).lines().next()?.ok()?).ok()
}

pub fn read(path: &Path) -> anyhow::Result<Record> {
    Ok(read_to_last_whole_line(path)?.0)
}

fn read_to_last_whole_line(path: &Path) -> anyhow::Result<(Record, u64)> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let folder = RunFolder(path.with_file_name(""));
    replay(&bytes, &folder).with_context(|| format!("cannot read {}", path.display()))
}

fn replay(bytes: &[u8], folder: &RunFolder) -> anyhow::Result<(Record, u64)> {
    // A crash can tear the last line, and a power cut can leave zeros where unsynced lines were.
    let written = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    let whole =
        &written[..written.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1)];
    let mut lines = whole.split_inclusive(|&byte| byte == b'\n');
    let header = parse_header(lines.next().context("it is empty")?)?;
    let objects = serde_json::from_slice(lines.next().context("it has no objects")?)?;
    let mut record = Record::new(header, Arc::new(Plan::new(objects).0));
    for (number, line) in (3..).zip(lines) {
        let event = serde_json::from_slice(line)
            .with_context(|| format!("line {number} is damaged; repair or remove that line"))?;
        traces::before_event(&mut record, &event);
        record.apply(&event);
    }
    traces::in_folder(&mut record, folder);
    Ok((record, whole.len() as u64))
}

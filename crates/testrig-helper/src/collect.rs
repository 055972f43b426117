//! Reads a workspace as frames, while its step runs and once more when it has ended.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use testrig_agent::contract::OUTPUTS_LIMIT;

use crate::frame::{Channel, Frame, Unkept};
use crate::workspace::{Workspace, open_plain, read_end};

const CHUNK: u64 = 256 << 10;
const PROGRESS_LIMIT: u64 = 4096;
/// Larger artifacts wait for the last sweep, or a growing file would be sent over and over.
const EARLY_ARTIFACT_LIMIT: u64 = 1 << 20;
const ARTIFACT_COUNT_LIMIT: usize = 100_000;

/// How much of the results folder a pass reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    None,
    /// Small files that have changed, in case the whole pod is lost.
    Early,
    Last,
}

/// Each [`Collector::begin_pass`] is followed by frames until the iterator pauses with `None`.
pub struct Collector {
    workspace: Workspace,
    artifact_limit: u64,
    /// Bytes of each channel that have been sent.
    offsets: [u64; 2],
    outputs: Vec<u8>,
    progress: Vec<u8>,
    swept: HashMap<PathBuf, (u64, Option<SystemTime>)>,
    pending: VecDeque<Pending>,
    is_last: bool,
}

enum Pending {
    Frame(Frame),
    /// What the spool held when the pass began, so that a chatty step cannot make a pass endless.
    Spool {
        channel: Channel,
        end: u64,
    },
    Artifact {
        name: String,
        path: PathBuf,
        offset: u64,
        end: u64,
    },
}

impl Collector {
    /// Goes on after the `offsets` bytes of stdout and stderr that were sent before.
    pub fn new(workspace: Workspace, offsets: [u64; 2], artifact_limit: u64) -> Self {
        let (outputs, progress, swept, pending, is_last) = Default::default();
        Self { workspace, artifact_limit, offsets, outputs, progress, swept, pending, is_last }
    }

    /// Outputs are sent first: they may be the only trace of something that costs money. They are
    /// read last, so that a secret among them is known before anything that was said after it.
    pub fn begin_pass(&mut self, sweep: Sweep) {
        let spools = Channel::BOTH.map(|channel| {
            let end = self.workspace.spool(channel).metadata().ok()?.len();
            Some(Pending::Spool { channel, end })
        });
        let progress = if sweep == Sweep::Last { None } else { self.new_progress() };
        self.look_at_outputs(sweep == Sweep::Last);
        self.pending.extend(progress.map(Pending::Frame));
        self.pending.extend(spools.into_iter().flatten());
        if sweep != Sweep::None {
            self.look_at_artifacts(sweep);
        }
    }

    fn send(&mut self, frame: Frame) {
        self.pending.push_back(Pending::Frame(frame));
    }

    fn look_at_outputs(&mut self, last: bool) {
        let read = open_plain(&self.workspace.outputs())
            .and_then(|file| read_at(file, 0, OUTPUTS_LIMIT as u64 + 1));
        match read {
            // A file that is empty for a moment is being rewritten.
            Ok(bytes) if bytes != self.outputs && !bytes.is_empty() => {
                self.outputs.clone_from(&bytes);
                self.send(Frame::Outputs(bytes));
            }
            Err(error) if last && error.kind() != io::ErrorKind::NotFound => {
                self.send(Frame::Lost(format!("TESTRIG_OUTPUTS cannot be read: {error}")));
            }
            _ => {}
        }
    }

    fn new_progress(&mut self) -> Option<Frame> {
        let end = read_end(&self.workspace.progress(), PROGRESS_LIMIT).ok()?;
        let mut lines = end.trim_ascii_end().rsplit(|&byte| byte == b'\n' || byte == b'\r');
        let line = lines.next().filter(|line| !line.is_empty() && *line != self.progress)?;
        self.progress = line.to_vec();
        Some(Frame::Progress(line.to_vec()))
    }

    fn look_at_artifacts(&mut self, sweep: Sweep) {
        let results = self.workspace.results();
        let mut remarks = Vec::new();
        let mut files = Vec::new();
        let walk = walkdir::WalkDir::new(&results).follow_root_links(false).min_depth(1);
        for entry in walk.into_iter().take(ARTIFACT_COUNT_LIMIT + 1).enumerate() {
            let entry = match entry {
                (ARTIFACT_COUNT_LIMIT, _) => Err("there are over 100,000 of them".to_owned()),
                (_, entry) => (entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))))
                    .map_err(|error| error.to_string()),
            };
            match entry {
                Ok((metadata, _)) if metadata.is_dir() => {}
                Ok((metadata, path)) => {
                    let name = path.strip_prefix(&results).unwrap_or(&path).to_string_lossy();
                    if metadata.is_file() {
                        files.push((metadata.len(), metadata.modified().ok(), name.into(), path));
                    } else if sweep == Sweep::Last {
                        let (name, target) = (name.into(), target_within(&results, &path));
                        let is_folder = path.is_dir();
                        remarks.push(Frame::Unkept(Unkept { name, target, is_folder }));
                    }
                }
                Err(_) if !results.exists() => {}
                Err(cause) => remarks.push(Frame::Lost(format!("Artifacts were lost: {cause}"))),
            }
        }
        match self.workspace.damage() {
            // What earlier sweeps have saved is then all that there is.
            Some(cause) => remarks.push(Frame::Lost(format!("Evidence was lost: {cause}"))),
            None if sweep == Sweep::Last => self.send(Frame::LastSweep),
            None => {}
        }
        // Smallest first, so that one huge file does not cost the reports beside it.
        files.sort();
        let mut total = 0;
        for (size, modified, name, path) in files {
            total += size;
            if total > self.artifact_limit {
                remarks.push(Frame::Lost(format!(
                    "Artifacts exceed the limit of {} bytes, so {name} is not kept; save less, or \
                     raise --artifact-limit",
                    self.artifact_limit
                )));
                break;
            }
            let changed =
                self.swept.insert(path.clone(), (size, modified)) != Some((size, modified));
            if sweep == Sweep::Last || changed && size <= EARLY_ARTIFACT_LIMIT {
                self.pending.push_back(Pending::Artifact { name, path, offset: 0, end: size });
            }
        }
        if sweep == Sweep::Last {
            remarks.into_iter().for_each(|remark| self.send(remark));
        }
        self.is_last = sweep == Sweep::Last;
    }
}

impl Iterator for Collector {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        loop {
            match self.pending.pop_front()? {
                Pending::Frame(frame) => return Some(frame),
                Pending::Spool { channel, end } => {
                    let offset = &mut self.offsets[channel as usize];
                    let length = end.saturating_sub(*offset).min(CHUNK);
                    let path = self.workspace.spool(channel);
                    match open_plain(&path).and_then(|file| read_at(file, *offset, length)) {
                        Ok(bytes) if bytes.is_empty() => {}
                        Ok(bytes) => {
                            *offset += bytes.len() as u64;
                            self.pending.push_front(Pending::Spool { channel, end });
                            return Some(Frame::Printed(channel, bytes));
                        }
                        Err(error) => {
                            let message = format!("{} was lost: {error}", channel.name());
                            return Some(Frame::Lost(message));
                        }
                    }
                }
                Pending::Artifact { name, path, offset, end } => {
                    let length = (end - offset).min(CHUNK);
                    let read =
                        |file: File| Ok((is_runnable(&file)?, read_at(file, offset, length)?));
                    match open_plain(&path).and_then(read) {
                        Ok((runnable, bytes)) => {
                            let next = offset + bytes.len() as u64;
                            if !bytes.is_empty() && next < end {
                                let rest = Pending::Artifact {
                                    name: name.clone(),
                                    path,
                                    offset: next,
                                    end,
                                };
                                self.pending.push_front(rest);
                            }
                            return Some(Frame::Artifact { name, offset, runnable, bytes });
                        }
                        Err(error) if self.is_last => {
                            let message = format!("The artifact {name} cannot be read: {error}");
                            return Some(Frame::Lost(message));
                        }
                        // While the step runs its files come and go.
                        Err(_) => {}
                    }
                }
            }
        }
    }
}

fn target_within(folder: &Path, link: &Path) -> Option<String> {
    let (folder, target) = (folder.canonicalize().ok()?, link.canonicalize().ok()?);
    Some(target.strip_prefix(folder).ok()?.to_string_lossy().into())
}

/// Whether its owner may run the file.
pub fn is_runnable(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.permissions().mode() & 0o100 != 0)
}

fn read_at(mut file: File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

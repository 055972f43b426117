//! Hands out the evidence on the controller's volume.
//!
//! It runs as a process of its own, started by `exec`, so only those whom the API server lets into
//! the pod can read it. Each line of its input is a [`Request`], answered with frames: pieces of
//! files, and then `End`, or `Lost` if this volume does not have the step.

use std::fs::{self, File};
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use testrig_core::names::is_dns_label;
use testrig_core::outcome::Action;
use testrig_step::frame::{Channel, Frame};
use testrig_step::screening::Screening;
use testrig_step::store::StepFolder;

/// The hidden subcommand that calls [`serve`]. A change to the protocol needs a new number.
pub const SUBCOMMAND: &str = "evidence-v1";
const CHUNK: u64 = 256 << 10;

/// Asks for one step's evidence. It is sent as a line of JSON.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub run: String,
    pub name: String,
    pub action: Action,
    pub attempt: u32,
    pub extent: Extent,
}

/// How much of a step is asked for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// What a running step has printed after these offsets.
    LogsFrom([u64; 2]),
    /// The logs and cases of a step that has ended.
    Text,
    /// Its artifacts too, and which of them may be published.
    Everything,
}

/// A replica that lost the lease in the middle of a step has only part of its evidence.
pub(crate) fn seal(folder: &StepFolder) -> io::Result<()> {
    fs::create_dir_all(folder.path())?;
    fs::write(seal_of(folder), "")
}

fn seal_of(folder: &StepFolder) -> PathBuf {
    folder.path().join(".sealed")
}

/// Answers each request with frames, up to an end, or a loss if the volume lacks the step.
pub fn serve(evidence: &Path, requests: impl BufRead, mut out: impl Write) -> io::Result<()> {
    for line in requests.lines() {
        let Request { run, name, action, attempt, extent } = serde_json::from_str(&line?)?;
        let folder = StepFolder::new(&evidence.join(&run), &name, action, attempt);
        let is_running = matches!(extent, Extent::LogsFrom(_));
        if !is_dns_label(&run) || !is_dns_label(&name) || !is_running && !seal_of(&folder).exists()
        {
            Frame::Lost(name).write_to(&mut out)?;
            continue;
        }
        let offsets = if let Extent::LogsFrom(offsets) = extent { offsets } else { [0; 2] };
        for (channel, offset) in Channel::BOTH.into_iter().zip(offsets) {
            send(&folder, &folder.log(channel), offset, &mut out)?;
        }
        if !is_running {
            send(&folder, &folder.cases_file(), 0, &mut out)?;
        }
        if extent == Extent::Everything {
            for file in Screening::of(&folder).iter().flat_map(Screening::files) {
                send(&folder, &file, 0, &mut out)?;
            }
            for artifact in folder.artifacts() {
                send(&folder, artifact.path.as_ref(), 0, &mut out)?;
            }
        }
        Frame::End(None).write_to(&mut out)?;
    }
    Ok(())
}

fn send(folder: &StepFolder, path: &Path, mut offset: u64, out: &mut impl Write) -> io::Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let name = path.strip_prefix(folder.path()).map_err(io::Error::other)?.to_string_lossy();
    let runnable = testrig_step::collect::is_runnable(&file)?;
    file.seek(SeekFrom::Start(offset))?;
    loop {
        let mut bytes = Vec::new();
        let length = (&mut file).take(CHUNK).read_to_end(&mut bytes)? as u64;
        Frame::Artifact { name: name.to_string(), offset, runnable, bytes }.write_to(out)?;
        offset += length;
        if length < CHUNK {
            return Ok(());
        }
    }
}

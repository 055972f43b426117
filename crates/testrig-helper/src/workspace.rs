//! The folder that a running step writes to. Nothing in it is masked.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::exit::Exit;
use crate::frame::Channel;

/// As much as Kubernetes keeps of a termination message.
const MESSAGE_LIMIT: u64 = 4096;

/// The paths of one step's files.
#[derive(Clone, Debug)]
pub struct Workspace {
    root: PathBuf,
    message: Option<PathBuf>,
}

impl Workspace {
    /// Touches nothing; see [`Workspace::prepare`].
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), message: None }
    }

    /// In a pod the message goes to the termination log.
    pub fn with_message(self, message: impl Into<PathBuf>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    /// The folder that has all the others.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `TESTRIG_OUTPUTS`.
    pub fn outputs(&self) -> PathBuf {
        self.root.join("outputs")
    }

    /// `TESTRIG_MESSAGE`.
    pub fn message(&self) -> PathBuf {
        self.message.clone().unwrap_or_else(|| self.root.join("message"))
    }

    /// `TESTRIG_PROGRESS`.
    pub fn progress(&self) -> PathBuf {
        self.root.join("progress")
    }

    /// `TESTRIG_RESULTS`.
    pub fn results(&self) -> PathBuf {
        self.root.join("results")
    }

    /// `TESTRIG_PEERS`.
    pub fn peers(&self) -> PathBuf {
        self.root.join("peers")
    }

    /// The first list stands, since a step that a new driver adopts may be reading it.
    pub fn write_peers(&self, addresses: &[String]) -> io::Result<()> {
        if self.peers().exists() {
            return Ok(());
        }
        let draft = self.peers().with_extension(std::process::id().to_string());
        create_readable(&draft)?.write_all((addresses.join("\n") + "\n").as_bytes())?;
        fs::rename(draft, self.peers())
    }

    /// An empty folder, for `TESTRIG_SECRETS` of a step that has none.
    pub fn no_secrets(&self) -> PathBuf {
        self.root.join("no-secrets")
    }

    /// It is made by the first byte that the step prints there.
    pub fn spool(&self, channel: Channel) -> PathBuf {
        self.root.join(channel.name())
    }

    /// Makes what the contract promises, in a root that exists.
    pub fn prepare(&self, outputs: &[u8]) -> io::Result<()> {
        fs::create_dir(self.results())?;
        fs::create_dir(self.no_secrets())?;
        fs::write(self.outputs(), outputs)
    }

    /// Why the step's artifacts cannot be found where they were promised, if they cannot.
    pub fn damage(&self) -> Option<&'static str> {
        if !self.no_secrets().exists() {
            Some("the step's folder was removed while it ran")
        } else if self.results().symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            Some("TESTRIG_RESULTS was replaced by a link or a file; copy the results into it")
        } else {
            None
        }
    }

    /// Lets a container write here whichever user it runs as.
    pub fn share(&self) -> io::Result<()> {
        for path in [self.progress(), self.root.join("message")] {
            File::create(path)?.set_permissions(Permissions::from_mode(0o666))?;
        }
        fs::set_permissions(self.outputs(), Permissions::from_mode(0o666))?;
        fs::set_permissions(self.results(), Permissions::from_mode(0o777))
    }

    /// Its last 4 KiB, trimmed; empty if there is none.
    pub fn read_message(&self) -> String {
        let bytes = read_end(&self.message(), MESSAGE_LIMIT).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }

    /// Says that the step is over and its files are complete.
    pub fn write_exit(&self, exit: &Exit) -> io::Result<()> {
        create_readable(&self.root.join("exit"))?.write_all(&serde_json::to_vec(exit)?)
    }

    /// Half a record does not parse, so this never sees one.
    pub fn read_exit(&self) -> Option<Exit> {
        serde_json::from_slice(&fs::read(self.root.join("exit")).ok()?).ok()
    }
}

/// Creates a file that the collector can read, whatever its user and this process's umask.
pub(crate) fn create_readable(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}

/// Whether an open file has lost its last name, so that what is written to it is lost too.
pub fn is_removed(file: &File) -> bool {
    file.metadata().is_ok_and(|found| found.nlink() == 0)
}

/// Opens a file that a step controls, without following a link or blocking on a pipe.
pub(crate) fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// The last `limit` bytes of a file.
pub fn read_end(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut file = open_plain(path)?;
    let skipped = file.metadata()?.len().saturating_sub(limit);
    io::Seek::seek(&mut file, io::SeekFrom::Start(skipped))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

//! Reads a node's own files, for a snapshot.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// `net` would describe the reader's network namespace, not the node's. The others are noise that
/// differs on every read, or have an effect when read.
const SYSCTLS_LEFT_OUT: [&str; 5] = [
    "/proc/sys/net",
    "/proc/sys/dev/cdrom",
    "/proc/sys/fs/binfmt_misc",
    "/proc/sys/kernel/random/uuid",
    "/proc/sys/vm/stat_refresh",
];

/// A file's text, or why it could not be read.
pub type File = Result<String, String>;

pub fn read(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The files under `/proc`, which a container shares with its node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub modules: File,
    pub command_line: File,
    pub sysctls: BTreeMap<String, String>,
}

impl Kernel {
    pub fn read() -> Self {
        let read = |path: &Path| read(path).map_err(|error| format!("{error:#}"));
        let sysctls = WalkDir::new("/proc/sys")
            .into_iter()
            .filter_entry(|entry| !SYSCTLS_LEFT_OUT.iter().any(|path| entry.path() == *path))
            .flatten()
            // Some can only be written, and some only read by root.
            .filter_map(|entry| Some((entry.path().to_str()?.to_owned(), read(entry.path()).ok()?)))
            .collect();
        Self {
            modules: read(Path::new("/proc/modules")),
            command_line: read(Path::new("/proc/cmdline")),
            sysctls,
        }
    }
}

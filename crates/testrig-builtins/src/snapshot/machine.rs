//! What a machine's own files tell: `OS`.
//!
//! Reading is apart from parsing, because on a cluster a Job reads and the CLI parses.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use testrig_validation::{Reading, Readings};
use walkdir::WalkDir;

use super::Collection;

pub const RELEASE_FILE: &str = "/etc/os-release";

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
type File = Result<String, String>;

pub fn read(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The files under `/proc`, which a container shares with its node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Kernel {
    modules: File,
    command_line: File,
    sysctls: BTreeMap<String, String>,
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

    pub fn add_to(self, collection: &mut Collection) {
        let parse = |file: File, parser: fn(&str) -> Readings| {
            file.map(|text| parser(&text)).map_err(|reason| anyhow!(reason))
        };
        let sysctls: Readings =
            self.sysctls.into_iter().map(|(path, text)| (path, text.trim().into())).collect();
        let sysctls = Some(sysctls).filter(|all| !all.is_empty());
        collection.add("OS", "sysctl", sysctls.ok_or_else(|| anyhow!("cannot read /proc/sys")));
        collection.add("OS", "kmod", parse(self.modules, modules));
        collection.add("OS", "grub", parse(self.command_line, boot_parameters));
    }
}

/// Reads the text of [`RELEASE_FILE`].
pub fn release(text: &str) -> Readings {
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.trim().split_once('='))
        .map(|(key, value)| (key.to_owned(), value.trim_matches(['"', '\'']).into()))
        .collect()
}

fn modules(text: &str) -> Readings {
    let names = text.lines().filter_map(|line| line.split_whitespace().next());
    names.map(|name| (name.to_owned(), Reading::Flag(true))).collect()
}

fn boot_parameters(text: &str) -> Readings {
    let mut quoted = false;
    let words = text.split(|c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    words
        .map(|word| word.split_once('=').unwrap_or((word, "")))
        // As in AICR: `root` names a disk, and differs on every machine.
        .filter(|(key, _)| !key.is_empty() && *key != "root")
        .map(|(key, value)| (key.to_owned(), value.trim_matches('"').into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_become_values_and_an_unreadable_one_a_gap() {
        let kernel = Kernel {
            modules: Err("cannot read /proc/modules".into()),
            command_line: Ok("ro root=UUID=1 console=ttyS0,9600 dyndbg=\"file a.c +p\"\n".into()),
            sysctls: [("/proc/sys/kernel/osrelease".into(), "6.8.0\n".into())].into(),
        };
        let mut collection = Collection::start();
        let text = "# ID=no\nID=ubuntu\nVERSION_ID=\"22.10\"\n\nNAME='A B'\n";
        collection.add("OS", "release", Ok(release(text)));
        kernel.add_to(&mut collection);
        let values: Vec<_> =
            collection.snapshot.values().map(|(k, v)| format!("{k}={v}")).collect();
        let expected = [
            "OS.release.ID=ubuntu",
            "OS.release.NAME=A B",
            "OS.release.VERSION_ID=22.10",
            "OS.sysctl./proc/sys/kernel/osrelease=6.8.0",
            "OS.grub.console=ttyS0,9600",
            "OS.grub.dyndbg=file a.c +p",
            "OS.grub.ro=",
        ];
        assert_eq!(values, expected);
        assert_eq!(
            collection.gaps,
            ["OS.kmod is left out of the snapshot: cannot read /proc/modules"]
        );
        assert_eq!(modules("nvidia 1 0 - Live 0x0 (OE)\n")["nvidia"], Reading::Flag(true));
    }
}

//! What a machine's own files tell: `OS`.
//!
//! Reading is apart from parsing, because on a cluster a Job reads and the CLI parses.

use anyhow::anyhow;
use testrig_helper::probe::machine::File;
pub use testrig_helper::probe::machine::{Kernel, read};
use testrig_validation::{Reading, Readings};

use super::Collection;

pub const RELEASE_FILE: &str = "/etc/os-release";

pub fn add_kernel(kernel: Kernel, collection: &mut Collection) {
    let parse = |file: File, parser: fn(&str) -> Readings| {
        file.map(|text| parser(&text)).map_err(|reason| anyhow!(reason))
    };
    let sysctls: Readings =
        kernel.sysctls.into_iter().map(|(path, text)| (path, text.trim().into())).collect();
    let sysctls = Some(sysctls).filter(|all| !all.is_empty());
    collection.add("OS", "sysctl", sysctls.ok_or_else(|| anyhow!("cannot read /proc/sys")));
    collection.add("OS", "kmod", parse(kernel.modules, modules));
    collection.add("OS", "grub", parse(kernel.command_line, boot_parameters));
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
        add_kernel(kernel, &mut collection);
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

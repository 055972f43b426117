use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::process::{CommandExt, must};
use crate::settings;

/// What steps without an `image` run in. Tests build their own, so that nothing is pulled.
pub const DEFAULT_IMAGE: &str = "docker.io/library/busybox:1.35";

/// A container image of one layer. The same content always gives the same bytes.
pub struct Image {
    architecture: &'static str,
    config: Value,
    /// The folders and libraries that it has.
    shared: BTreeSet<PathBuf>,
    layer: Builder<Vec<u8>>,
}

impl Image {
    /// testrig's own image. The Dockerfile gives the same.
    pub fn testrig(binary: &Path) -> Result<Self> {
        let path = "/usr/local/bin/testrig";
        Ok(Self::around(binary, path)?.entrypoint(&[path]).user("65532:65532"))
    }

    /// An image with a shell and the usual commands, which runs as root.
    #[track_caller]
    pub fn busybox() -> Self {
        let mut image = must(Self::around(Path::new(settings::BUSYBOX), "/bin/busybox"));
        image.config["Cmd"] = json!(["sh"]);
        let applets = must(Command::new(settings::BUSYBOX).arg("--list").read());
        for applet in applets.lines().filter(|&applet| applet != "busybox") {
            let mut header = header(EntryType::Symlink, 0o777, 0);
            let link = image.layer.append_link(&mut header, format!("bin/{applet}"), "busybox");
            link.expect("writing to memory");
        }
        image
    }

    /// Busybox, and the Python that the `pytest` on `PATH` belongs to, with its packages.
    #[track_caller]
    pub fn python() -> Self {
        const LIST: &str = r#"import os, sys, sysconfig
home = f"/usr/local/lib/python{sys.version_info.major}.{sys.version_info.minor}"
print(os.path.realpath(sys.executable), "/usr/local/bin/python3", sep="\t")
for kind, place in [("stdlib", home), ("purelib", "/usr/local/packages")]:
    top = sysconfig.get_path(kind)
    for folder, below, files in os.walk(top):
        unused = ("test", "site-packages", "__pycache__", "config-", "idlelib", "pip", "setuptools")
        below[:] = sorted(name for name in below if not name.startswith(unused))
        for file in sorted(os.path.join(folder, name) for name in files):
            print(file, file.replace(top, place), sep="\t")"#;
        let mut python = Command::new("sh");
        python.args(["-c", r#"exec "$(dirname "$(command -v pytest)")/python3" -c "$0""#, LIST]);
        let mut image = Self::busybox().copy(settings::BUSYBOX.as_ref(), "/usr/bin/env");
        for (source, path) in must(python.read()).lines().filter_map(|line| line.split_once('\t')) {
            image = match path.ends_with(".so") || path.ends_with("python3") {
                true => image.copy(source.as_ref(), path),
                false => image.file(path, fs::read(source).unwrap_or_default()),
            };
        }
        let variables =
            ["PYTHONHOME=/usr/local", "PYTHONPATH=/usr/local/packages", "PATH=/usr/local/bin:/bin"];
        // A Python that was built by hand has its library in a folder of its own.
        let libraries =
            image.shared.iter().filter(|it| it.is_absolute()).filter_map(|it| it.parent());
        let libraries =
            Vec::from_iter(BTreeSet::from_iter(libraries.map(Path::to_string_lossy))).join(":");
        image.config["Env"] =
            json!([&variables[..], &[&format!("LD_LIBRARY_PATH={libraries}")]].concat());
        image
    }

    /// An image with nothing but a static program.
    pub fn around(program: &Path, path: &str) -> Result<Self> {
        let bytes =
            fs::read(program).with_context(|| format!("cannot read {}", program.display()))?;
        let architecture = architecture_of_static(&bytes)
            .with_context(|| format!("{} cannot run in an image", program.display()))?;
        let mut image = Self {
            architecture,
            config: json!({"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}),
            shared: BTreeSet::new(),
            layer: Builder::new(Vec::new()),
        };
        image.add_folder(Path::new("tmp"), 0o1777);
        Ok(image.file(path, bytes))
    }

    /// Adds a file that everyone may read and execute.
    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let (path, content) = (Path::new(path.trim_start_matches('/')), content.as_ref());
        if let Some(parent) = path.parent() {
            self.add_folder(parent, 0o755);
        }
        let mut header = header(EntryType::Regular, 0o755, content.len());
        self.layer.append_data(&mut header, path, content).expect("a plain path");
        self
    }

    /// Adds a copy of a file of this machine, and of the libraries that it is linked to.
    #[track_caller]
    pub fn copy(mut self, source: &Path, path: &str) -> Self {
        let read = |file: &Path| {
            must(fs::read(file).with_context(|| format!("cannot read {}", file.display())))
        };
        // It fails on whatever is no dynamically linked program.
        let listing = Command::new("ldd").arg(source).read().unwrap_or_default();
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        for library in libraries {
            if self.shared.insert(library.into()) {
                self = self.file(library, read(library.as_ref()));
            }
        }
        self.file(path, read(source))
    }

    pub fn entrypoint(mut self, command: &[&str]) -> Self {
        self.config["Entrypoint"] = json!(command);
        self.config["Cmd"] = Value::Null;
        self
    }

    pub fn user(mut self, user: &str) -> Self {
        self.config["User"] = json!(user);
        self
    }

    /// Writes the format of `docker save`, which containerd, podman and kind read too.
    pub fn save(self, name: &str, path: &Path) -> Result<()> {
        self.seal()?.save(name, path)
    }

    pub(crate) fn seal(self) -> Result<Sealed> {
        let layer = self.layer.into_inner()?;
        let config = json!({
            "architecture": self.architecture,
            "os": "linux",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", digest(&layer))]},
        });
        Ok(Sealed { config: config.to_string(), layer })
    }

    fn add_folder(&mut self, path: &Path, mode: u32) {
        let Some(parent) = path.parent() else { return };
        self.add_folder(parent, 0o755);
        if self.shared.insert(path.to_owned()) {
            let mut header = header(EntryType::Directory, mode, 0);
            self.layer.append_data(&mut header, path, [].as_slice()).expect("a plain path");
        }
    }
}

pub(crate) struct Sealed {
    config: String,
    layer: Vec<u8>,
}

impl Sealed {
    pub(crate) fn id(&self) -> String {
        digest(self.config.as_bytes())
    }

    pub(crate) fn save(&self, name: &str, path: &Path) -> Result<()> {
        let config_file = format!("{}.json", self.id());
        // containerd resumes an interrupted import by this name, even into another image.
        let layer_file = format!("{}.tar", self.id());
        let manifest = json!([{"Config": config_file, "RepoTags": [name], "Layers": [layer_file]}])
            .to_string();
        let file =
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut archive = Builder::new(file);
        for (entry, content) in [
            ("manifest.json", manifest.as_bytes()),
            (&config_file, self.config.as_bytes()),
            (&layer_file, &self.layer),
        ] {
            archive.append_data(
                &mut header(EntryType::Regular, 0o644, content.len()),
                entry,
                content,
            )?;
        }
        Ok(archive.into_inner()?.flush()?)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads the ELF headers. A program that asks for a dynamic loader would not find one.
fn architecture_of_static(elf: &[u8]) -> Result<&'static str> {
    const PT_INTERP: usize = 3;
    ensure!(elf.starts_with(b"\x7fELF\x02\x01"), "it is not a 64-bit Linux program");
    let number = |offset: usize, size: usize| -> Result<usize> {
        let bytes = elf.get(offset..offset + size).context("it is cut short")?;
        Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let (table, entry_size, entries) = (number(0x20, 8)?, number(0x36, 2)?, number(0x38, 2)?);
    for entry in 0..entries {
        ensure!(
            number(table + entry * entry_size, 4)? != PT_INTERP,
            "it is linked dynamically (install the static C library)"
        );
    }
    match number(0x12, 2)? {
        0x3e => Ok("amd64"),
        0xb7 => Ok("arm64"),
        machine => bail!("its machine type {machine:#x} is neither x86-64 nor AArch64"),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn refuses_a_dynamically_linked_program() {
        let error = Image::testrig(Path::new("/usr/bin/env")).err().unwrap();
        assert!(format!("{error:#}").contains("linked dynamically"), "{error:#}");
    }
}

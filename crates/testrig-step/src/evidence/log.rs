//! One stored stream of a step.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::gang::Lines;
use crate::mask::{Masker, Stream};
use crate::workspace::is_removed;

pub(super) struct Log {
    path: PathBuf,
    /// Where the bytes wait, unmasked, while they are held back.
    withheld: Option<PathBuf>,
    file: Option<File>,
    stream: Stream,
    /// A driver that takes a step over gets its output from the start; this much is stored already.
    repeated: u64,
    /// For a rank, which shares the file with the rest of its gang.
    lines: Option<Lines>,
}

impl Log {
    pub fn new(path: PathBuf, withheld: bool) -> Self {
        let withheld = withheld.then(|| path.with_extension("held"));
        Self { path, withheld, file: None, stream: Stream::default(), repeated: 0, lines: None }
    }

    pub fn of_rank(path: PathBuf, rank: u32) -> Self {
        Self { lines: Some(Lines::of(rank)), ..Self::new(path, false) }
    }

    /// Returns what may be shown, whether or not it could be stored.
    pub fn push(&mut self, masker: &Masker, bytes: &[u8]) -> (Vec<u8>, anyhow::Result<()>) {
        if self.withheld.is_some() {
            return (Vec::new(), self.append(bytes));
        }
        let mut masked = self.stream.push(masker, bytes);
        if let Some(lines) = &mut self.lines {
            masked = lines.push(&masked);
        }
        let stored = self.append(&masked);
        (masked, stored)
    }

    /// Stores and shows what was held back. With `learned`, what is stored is masked once more.
    pub fn finish(
        &mut self,
        masker: &Masker,
        learned: bool,
        show: impl Fn(&[u8]),
    ) -> anyhow::Result<()> {
        let is_lost = self.file.as_ref().is_some_and(is_removed);
        ensure!(!is_lost, "{} was removed while the step ran", self.path.display());
        if let Some(withheld) = self.withheld.as_ref().filter(|withheld| withheld.exists()) {
            let copied = copy_masked(withheld, &self.path, masker, show);
            return fs::remove_file(withheld).and(copied).with_context(|| cannot_write(&self.path));
        }
        let mut rest = self.stream.finish(masker, &[]);
        if let Some(lines) = &mut self.lines {
            rest = lines.finish(&rest);
        }
        if !rest.is_empty() {
            show(&rest);
            self.append(&rest)?;
        }
        if learned && self.path.exists() {
            let draft = self.path.with_extension("new");
            copy_masked(&self.path, &draft, masker, |_| ())
                .and_then(|()| fs::rename(&draft, &self.path))
                .with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.withheld.as_ref().unwrap_or(&self.path);
        let mut append = || {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    let file = create_private(path, OpenOptions::new().append(true))?;
                    self.repeated = match &self.lines {
                        Some(lines) => lines.stored_in(BufReader::new(File::open(path)?))?,
                        None => file.metadata()?.len(),
                    };
                    none.insert(file)
                }
            };
            let repeated = self.repeated.min(bytes.len() as u64);
            self.repeated -= repeated;
            file.write_all(&bytes[repeated as usize..])
        };
        append().with_context(|| cannot_write(path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn create_private(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    options.create(true).mode(0o600).open(path)
}

fn copy_masked(from: &Path, to: &Path, masker: &Masker, show: impl Fn(&[u8])) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(256 << 10, File::open(from)?);
    let mut writer = create_private(to, OpenOptions::new().write(true).truncate(true))?;
    let mut stream = Stream::default();
    loop {
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        let masked =
            if length == 0 { stream.finish(masker, &[]) } else { stream.push(masker, chunk) };
        show(&masked);
        writer.write_all(&masked)?;
        reader.consume(length);
        if length == 0 {
            return Ok(());
        }
    }
}

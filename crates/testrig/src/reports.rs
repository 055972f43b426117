//! The report files that the user asks for, and the end of a run.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use tempfile::NamedTempFile;
use testrig_report::inert::Syntax;
use testrig_report::model::Report;
use testrig_report::{ctrf, html, junit, markdown};

use crate::cli::Globals;
use crate::exit::{self, Failure};
use crate::history::{self, HistoryArgs};
use crate::remote::mirror::Fetched;
use crate::runs::Run;
use crate::terminal::{self, say};
use crate::{assemble, output_folder};

pub type Writer = fn(&Report, &mut dyn Write) -> io::Result<()>;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Reports (- is stdout)")]
pub struct ReportArgs {
    /// Write CTRF, as JSON
    #[arg(long, value_name = "FILE")]
    pub ctrf: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write one self-contained web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write a folder to upload: all three reports, whole logs and artifacts, with secrets masked
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub history: HistoryArgs,
}

impl ReportArgs {
    fn wanted(&self) -> Vec<(&Path, Syntax, Writer)> {
        let writers: [(_, _, Writer); 3] = [
            (&self.ctrf, Syntax::Json, |report, out| ctrf::write(report, out)),
            (&self.junit, Syntax::Xml, |report, out| junit::write(report, out)),
            (&self.html, Syntax::Xml, |report, out| html::write(report, out)),
        ];
        writers
            .into_iter()
            .filter_map(|(path, syntax, writer)| Some((path.as_deref()?, syntax, writer)))
            .collect()
    }

    /// For `validate`, whose `--output` also is the long form of `-o`. It means the folder only
    /// where it could not mean a file.
    pub fn read_output_as_ctrf_unless_a_folder(&mut self) -> Result<(), Failure> {
        let is_address = |path: &Path| path.to_string_lossy().contains("://");
        let Some(path) = self.output.take_if(|path| is_address(path) || !is_folder(path)) else {
            return Ok(());
        };
        let advice = format!("for a folder with every report, write --output {}/", path.display());
        if self.ctrf.is_some() {
            return Err(Failure::bad_input(format!("-o and --output both name CTRF; {advice}")));
        } else if path.extension().is_none() && !is_address(&path) && !is_stream(&path) {
            say(&format!("note: {} will be a CTRF file; {advice}", path.display()));
        }
        self.ctrf = Some(path);
        Ok(())
    }

    /// Refuses now what could otherwise fail only after the run.
    pub fn check(&self) -> Result<(), Failure> {
        let wanted = self.wanted();
        for (position, (path, ..)) in wanted.iter().enumerate() {
            let is_in_folder = |folder: &PathBuf| output_folder::would_replace(folder, path);
            if wanted[..position]
                .iter()
                .any(|(earlier, ..)| destination(earlier) == destination(path))
                || self.output.as_ref().is_some_and(is_in_folder)
            {
                let path = path.display();
                return Err(Failure::bad_input(format!("two reports cannot both go to {path}")));
            }
            check_writable(path)?;
        }
        self.output.as_deref().map_or(Ok(()), output_folder::check)
    }

    /// The run's report, held against the history that has been loaded.
    pub fn assemble(&self, globals: &Globals, run: Run) -> Report {
        let mut report = assemble::report(globals, &run);
        // It is as large as the report, and comparing and writing need room too.
        drop(run.record);
        history::runs::keep_results(&run.folder, &report);
        self.history.apply(&mut report);
        report
    }

    /// Writes every report, even if one fails. Returns whether all were written.
    pub fn write(&self, report: &Report) -> bool {
        // The folder comes first: another report in it would make it look like the user's.
        let of_folder = self.output.iter().flat_map(|folder| output_folder::write(folder, report));
        let of_files = self.wanted().into_iter().filter_map(|(path, syntax, writer)| {
            write_as(syntax, path, |out| writer(report, out)).err()
        });
        let failures = of_folder.chain(of_files);
        failures.inspect(|error| say(&format!("error: {error:#}"))).count() == 0
    }

    /// Whether the controller has given all that is asked for: `--output` promises every log and artifact.
    pub fn can_be_whole(&self, fetched: Fetched) -> bool {
        self.output.is_none() || fetched == Fetched::All
    }

    /// Writes the reports and the closing summary, and gives the run's exit code.
    pub fn conclude(&self, report: &Report) -> ExitCode {
        let written = self.write(report);
        if let Err(error) = add_github_summary(report) {
            say(&format!("warning: cannot add to GITHUB_STEP_SUMMARY: {error}"));
        }
        terminal::summarize(report);
        exit_code(report, written)
    }
}

/// The run's own, but never green without its reports or before its end.
pub fn exit_code(report: &Report, written: bool) -> ExitCode {
    match report.exit_code {
        Some(code) if written || code != exit::PASSED => code.into(),
        _ => exit::INCONCLUSIVE.into(),
    }
}

fn add_github_summary(report: &Report) -> io::Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let file = File::options().append(true).create(true).open(path)?;
    write_buffered(file, |out| markdown::write(report, out))
}

/// Stdout, a pipe or a device: written to, where a file would be replaced.
fn is_stream(path: &Path) -> bool {
    path == Path::new("-")
        || path.starts_with("/dev/fd")
        || ["/dev/stdout", "/dev/stderr"].map(Path::new).contains(&path)
        || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// Where a file written to `path` would be, however that is spelled.
pub fn destination(path: &Path) -> PathBuf {
    let Some(path) = std::path::absolute(path).ok().filter(|_| !is_stream(path)) else {
        return path.to_owned();
    };
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.clone())
}

fn is_folder(path: &Path) -> bool {
    path != Path::new("-") && (path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/"))
}

pub fn check_writable(path: &Path) -> Result<(), Failure> {
    if is_stream(path) {
        return Ok(());
    }
    // Its folder is made only with the report, so that bad input leaves nothing.
    let is_absent = |it: &&Path| *it != "" && it.symlink_metadata().is_err();
    let topmost = path.ancestors().take_while(is_absent).last().filter(|_| !is_folder(path));
    draft_for(topmost.unwrap_or(path)).map(drop).map_err(|error| {
        Failure::bad_input(format!("cannot write {}: {error}; choose another path", path.display()))
    })
}

/// A reader sees the old file or the whole new one.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    write_as(Syntax::Text, path, write)
}

/// The same. `syntax` is how to keep a CI runner from finding commands in a stream.
fn write_as(
    syntax: Syntax,
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let written = if path == Path::new("-") {
        write_buffered(terminal::stdout(syntax), write)
    } else if is_stream(path) {
        let stream = File::options().append(true).open(path);
        stream.and_then(|stream| write_buffered(terminal::guarded(stream, syntax), write))
    } else {
        draft_for(path).and_then(|(draft, target)| {
            write_buffered(draft.as_file(), write)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(target).map(drop)?)
        })
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn write_buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    write(&mut out)?;
    out.flush()
}

/// A new file beside where `path` leads, and that place.
fn draft_for(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if is_folder(path) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    std::fs::create_dir_all(target.with_file_name(""))?;
    let mut draft = tempfile::Builder::new();
    draft.prefix(".testrig").permissions(Permissions::from_mode(0o666));
    let draft = draft.tempfile_in(target.with_file_name("")).map_err(|error| error.kind())?;
    Ok((draft, target))
}

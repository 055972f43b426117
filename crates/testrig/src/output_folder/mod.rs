//! The folder of `--output`: the reports and the evidence that they link to, fit to be published.

mod evidence;

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use testrig_report::model::Report;
use testrig_report::{ctrf, html, junit};

use crate::exit::Failure;
use crate::reports::{Writer, destination, write_atomically};

/// Marks a folder as made by `--output`: one to write again, but not to read or send.
pub const MARKER: &str = ".testrig-output";
const STEPS: &str = "steps";
const REPORTS: [(&str, Writer); 3] = [
    ("index.html", |report, out| html::write(report, out)),
    ("ctrf.json", |report, out| ctrf::write(report, out)),
    ("junit.xml", |report, out| junit::write(report, out)),
];

pub fn is_output_folder(path: &Path) -> bool {
    path.join(MARKER).is_file()
}

/// Whether writing the folder would replace what is at `path`.
pub fn would_replace(folder: &Path, path: &Path) -> bool {
    let (folder, path) = (destination(folder), destination(path));
    let mut own = REPORTS.iter().map(|(name, _)| *name).chain([STEPS, MARKER]);
    path == folder || own.any(|name| path.starts_with(folder.join(name)))
}

/// Refuses now what could otherwise fail only after the run. It leaves nothing behind.
pub fn check(folder: &Path) -> Result<(), Failure> {
    let try_out = || {
        ensure!(folder != Path::new("-"), "a folder cannot go to stdout");
        check_is_free(folder)?;
        let folder = std::path::absolute(folder)?;
        let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok());
        tempfile::tempfile_in(nearest.unwrap_or(&folder))?;
        Ok(())
    };
    try_out().map_err(|error: anyhow::Error| {
        let folder = folder.display();
        Failure::bad_input(format!("--output {folder}: {error:#}; choose a new or empty folder"))
    })
}

/// Marking a folder of the user's would hide its suites from `run` and its files from steps.
fn check_is_free(folder: &Path) -> anyhow::Result<()> {
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        Ok(Some(_)) if !is_output_folder(folder) => bail!("it has files that are not testrig's"),
        _ => Ok(()),
    }
}

/// Writes as much as it can, and returns what went wrong.
pub fn write(folder: &Path, report: &Report) -> Vec<anyhow::Error> {
    if let Err(error) = claim(folder) {
        let (folder, run) = (folder.display(), &report.run_id);
        return vec![anyhow::anyhow!(
            "cannot write {folder}: {error:#}; use `testrig report {run} --output` with another folder"
        )];
    }
    let mut report = Report { has_files_beside: true, ..report.clone() };
    let mut failures = report.steps.iter_mut().filter_map(|it| evidence::publish(it, folder).err());
    // One full disk need not be told for each step.
    let first = failures.next();
    failures.for_each(drop);
    let reports = REPORTS.iter().filter_map(|(name, writer)| {
        write_atomically(&folder.join(name), |out| writer(&report, out)).err()
    });
    first.into_iter().chain(reports).collect()
}

/// Leaves the folder marked, and without anything of an earlier run.
fn claim(folder: &Path) -> anyhow::Result<()> {
    check_is_free(folder)?;
    fs::create_dir_all(folder)?;
    if !is_output_folder(folder) {
        fs::write(folder.join(MARKER), "Made by `testrig --output`, which may write it again.\n")?;
    }
    let unless_absent = |removed: io::Result<()>| match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    for (name, _) in REPORTS {
        unless_absent(fs::remove_file(folder.join(name))).context(name)?;
    }
    unless_absent(fs::remove_dir_all(folder.join(STEPS))).context(STEPS)
}

//! History from CTRF files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Context;
use testrig_report::history::{Past, Snapshot};
use walkdir::{DirEntry, WalkDir};

use crate::terminal::say;

/// Past this, one folder of other JSON would bury the run's own output.
const MOST_WARNINGS: usize = 10;

pub fn read(path: &Path, past: &mut Past) -> anyhow::Result<Snapshot> {
    let mut read = || {
        let modified = path.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let (bytes, name) = (fs::read(path)?, path.to_string_lossy());
        anyhow::Ok(past.read_ctrf(&bytes, &name, modified.as_millis() as u64)?)
    };
    read().with_context(|| path.display().to_string())
}

/// Adds the finished runs in these files and folders. What cannot be read costs a warning.
pub fn add(paths: &[PathBuf], past: &mut Past) {
    // A folder of `--output` also has the reports that its tests handed back.
    let is_evidence = |it: &DirEntry| {
        it.depth() > 0
            && it.file_name() == "steps"
            && it.path().with_file_name("ctrf.json").exists()
    };
    let is_report = |it: &DirEntry| {
        let is_json = it.path().extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        if it.depth() == 0 { !it.path().is_dir() } else { is_json && it.path().is_file() }
    };
    let walk = |path| {
        WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|it| !is_evidence(it))
    };
    let mut unread = Vec::new();
    for entry in paths.iter().flat_map(walk).filter(|it| it.as_ref().map_or(true, is_report)) {
        let entry = entry.map_err(|error| match (error.path(), error.io_error()) {
            (Some(path), Some(cause)) => anyhow::anyhow!("{}: {cause}", path.display()),
            _ => error.into(),
        });
        match entry.and_then(|entry| read(entry.path(), past)) {
            Ok(run) if run.about.is_finished => past.add(run),
            Ok(_) => {}
            Err(error) => unread.push(error),
        }
    }
    for error in unread.iter().take(MOST_WARNINGS) {
        say(&format!("warning: history goes without {error:#}"));
    }
    if unread.len() > MOST_WARNINGS {
        say(&format!("warning: history goes without {} more files", unread.len() - MOST_WARNINGS));
    }
}

/// Several suites may share a folder. Where none is this one, it has been renamed.
pub fn keep_suite(past: &mut Past, title: &str) {
    let wanted = plain_title(title);
    let titles = BTreeSet::from_iter(past.runs().map(|run| plain_title(&run.title)));
    if titles.contains(&wanted) {
        past.retain(|run| plain_title(&run.title) == wanted);
    } else if titles.len() > 1 {
        say(&format!(
            "warning: history has runs of {} suites and none of `{title}`, so all of them count; \
             a `Suite` object gives a suite a name that lasts",
            titles.len()
        ));
    }
}

/// A suite with no name is called by its paths, and `./tests/` is `tests`.
fn plain_title(title: &str) -> Vec<PathBuf> {
    let plain = |path| Path::new(path).components().filter(|it| *it != Component::CurDir).collect();
    title.split([',', ' ']).map(plain).collect()
}

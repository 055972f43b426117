//! History from the state folder.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use testrig_core::names;
use testrig_core::record::Header;
use testrig_report::ctrf;
use testrig_report::history::{Past, Snapshot};
use testrig_report::model::Report;

use super::files;
use crate::assemble;
use crate::cli::Globals;
use crate::runs::Run;
use crate::state::{RunFolder, journal};
use crate::terminal::say;

const RUNS: usize = 20;
const DIGEST_LENGTH: usize = 11;

/// For [`Header::paths_digest`]: the same however the paths are spelled, and wherever from.
pub fn digest(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
    let resolve = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path));
    let mut paths = Vec::from_iter(paths.into_iter().flat_map(|path| resolve(path.as_ref())));
    paths.sort();
    let paths = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
    names::derive("", &paths.join("\0"), DIGEST_LENGTH)
}

/// The state folder's runs whose first line can be read, newest first.
pub fn headers(globals: &Globals) -> Vec<(Header, RunFolder)> {
    let folders =
        globals.state_folder().and_then(|state| state.unsorted_runs()).unwrap_or_default();
    let with_header = |run: RunFolder| Some((journal::read_header(&run.journal()).ok()?, run));
    let mut runs = Vec::from_iter(folders.into_iter().filter_map(with_header));
    runs.sort_by_key(|(header, _)| Reverse(header.started));
    runs
}

/// Adds the last finished runs of the same suite that started before the one with this `header`.
/// However many partial runs have followed it, the last whole one is among them.
pub fn add_before(globals: &Globals, header: &Header, past: &mut Past) {
    let is_earlier = |it: &Header| it.suite() == header.suite() && it.started < header.started;
    let mut has_whole_run = false;
    for (_, folder) in headers(globals).into_iter().filter(|(it, _)| is_earlier(it)) {
        if past.runs().len() >= RUNS && journal::is_partial(&folder.journal()) {
            continue;
        }
        match read(globals, folder, past) {
            Ok(Some(run)) if run.about.is_finished => {
                has_whole_run |= run.is_whole();
                if past.runs().len() < RUNS || has_whole_run {
                    past.add(run);
                }
            }
            Ok(_) => {}
            Err(error) => say(&format!("warning: history goes without a run: {error:#}")),
        }
        if past.runs().len() >= RUNS && has_whole_run {
            break;
        }
    }
}

fn read(globals: &Globals, folder: RunFolder, past: &mut Past) -> anyhow::Result<Option<Snapshot>> {
    if let Ok(kept) = files::read(&folder.results(), past) {
        return Ok(Some(kept));
    }
    let run = Run::load(folder)?;
    Ok(run.record.ended.map(|_| past.read_report(&assemble::report(globals, &run))))
}

/// Spares later runs reading this one's journal and evidence. They do without it if this fails.
pub fn keep_results(folder: &RunFolder, report: &Report) {
    let write = || {
        let mut out = BufWriter::new(File::create(folder.results())?);
        ctrf::write_results(report, &mut out)?;
        out.flush()
    };
    if report.is_finished() && write().is_err() {
        let _ = fs::remove_file(folder.results());
    }
}

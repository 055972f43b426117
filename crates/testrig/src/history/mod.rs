//! The earlier runs that a run is held against.

pub mod files;
pub mod runs;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use testrig_core::record::{Conclusion, Header};
use testrig_report::history::{Change, Past, Snapshot};
use testrig_report::model::Report;

use crate::cli::{Globals, On, Scope};
use crate::exit::{self, Failure};
use crate::remote::mirror::{self, Wanted};
use crate::terminal::say;

#[derive(clap::Args, Default)]
pub struct Sources {
    /// CTRF files of earlier runs, or folders of them [default: the suite's last 20 runs in the
    /// state folder] [env: TESTRIG_HISTORY]
    #[arg(long = "history", value_name = "PATH")]
    history: Vec<PathBuf>,
}

impl Sources {
    /// None if the state folder is meant.
    pub fn paths(&self) -> Vec<PathBuf> {
        let variable = std::env::var_os("TESTRIG_HISTORY").filter(|_| self.history.is_empty());
        let inherited = variable.iter().flat_map(std::env::split_paths).filter(|it| *it != *"");
        inherited.chain(self.history.iter().cloned()).collect()
    }
}

/// Which earlier runs count.
#[derive(clap::Args, Default)]
pub struct EarlierRuns {
    #[command(flatten)]
    sources: Sources,
    /// Use no earlier run
    #[arg(long, conflicts_with = "history")]
    no_history: bool,
}

impl EarlierRuns {
    /// Reads those before the run with this `header`.
    pub fn read(&self, globals: &Globals, header: &Header) -> Past {
        let (mut past, paths) = (Past::default(), self.sources.paths());
        if !self.no_history && paths.is_empty() {
            runs::add_before(globals, header, &mut past);
        } else if !self.no_history {
            files::add(&paths, &mut past);
            past.retain(|run| run.name != header.id && run.start < header.started);
            files::keep_suite(&mut past, &header.title);
        }
        past
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "History")]
pub struct HistoryArgs {
    #[command(flatten)]
    earlier: EarlierRuns,
    /// The run or CTRF file to compare with [default: the latest that has each test]
    #[arg(long, value_name = "RUN|FILE", conflicts_with = "no_history")]
    baseline: Option<String>,
    /// Exit 1 if a test or case that ran in the baseline is absent or skipped
    #[arg(long, conflicts_with = "no_history")]
    fail_on_missing: bool,
    #[arg(skip)]
    past: OnceLock<Past>,
}

impl HistoryArgs {
    /// Reads the runs before the one with this `header`, once. Only a bad `--baseline` is an error.
    pub async fn load(&self, globals: &Globals, header: &Header) -> Result<&Past, Failure> {
        if let Some(past) = self.past.get() {
            return Ok(past);
        }
        let mut past = self.earlier.read(globals, header);
        if let Some(name) = &self.baseline {
            let baseline = read(globals, Scope { on: On::Local }, name, &mut past).await?;
            past.add_baseline(baseline);
        }
        if self.fail_on_missing && past.runs().len() == 0 {
            say("warning: --fail-on-missing has no earlier run to compare with");
        }
        Ok(self.past.get_or_init(|| past))
    }

    /// Holds `report` against what [`HistoryArgs::load`] has read.
    pub fn apply(&self, report: &mut Report) {
        report.compare_with(self.past.get().cloned().unwrap_or_default());
        let missing = report.comparison.as_ref().map_or(0, |it| it.count(Change::Missing));
        if self.fail_on_missing && missing > 0 {
            report
                .problems
                .push(format!("{missing} that ran before did not run (--fail-on-missing)"));
            (report.conclusion, report.exit_code) = (Conclusion::Failed, Some(exit::FAILED));
        }
    }
}

/// The CTRF file or, if there is no such file, the run that `name` means.
pub async fn read(
    globals: &Globals,
    scope: Scope,
    name: &str,
    past: &mut Past,
) -> Result<Snapshot, Failure> {
    let path = Path::new(name);
    if name.contains(['.', '/']) || path.is_file() {
        let file = if path.is_dir() { path.join("ctrf.json") } else { path.into() };
        return files::read(&file, past).map_err(|error| Failure::bad_input(format!("{error:#}")));
    }
    let mut run = crate::runs::find_with_evidence(globals, scope, name).await?;
    mirror::fetch(globals, &mut run, Wanted { only: None, artifacts: false }).await;
    Ok(past.read_report(&crate::assemble::report(globals, &run)))
}

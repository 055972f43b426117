use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use testrig_core::outcome::Action;
use testrig_core::record::{History, StepRecord};
use testrig_report::text::count;
use testrig_step::store::StepFolder;

use crate::cli::{Globals, Scope};
use crate::exit::{Exit, INCONCLUSIVE};
use crate::remote::mirror::{self, Wanted};
use crate::runs;
use crate::terminal::say;

/// Copy a run's artifacts into a folder
///
/// Those of an object's last test attempt or create go to DIR/NAME, or to DIR itself if NAME is
/// given. Those of its other steps go beside them, in folders such as test-1 and destroy-1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig results latest conformance --output out")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    /// Only this Test or Resource
    name: Option<String>,
    /// The folder to copy to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    scope: Scope,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut run = runs::find_with_evidence(globals, args.scope, &args.run).await?;
    let only = args.name.as_deref().map(|name| run.find_object(name)).transpose()?;
    let fetched = mirror::fetch(globals, &mut run, Wanted { only, artifacts: true }).await;
    let is_whole = fetched == mirror::Fetched::All;
    fs::create_dir_all(&args.output)
        .with_context(|| format!("cannot create {}", args.output.display()))?;
    let mut copied = 0;
    for index in run.record.plan.indices().filter(|&index| only.is_none_or(|only| only == index)) {
        let (name, history) = (&run.record.plan.object(index).name, &run.record.histories[index]);
        let home = if only.is_some() { args.output.clone() } else { args.output.join(name) };
        for step in &history.steps {
            let folder = StepFolder::new(&run.folder.steps(), name, step.action, step.attempt);
            for artifact in folder.artifacts() {
                copy(artifact.path.as_ref(), &place(&home, history, step).join(artifact.name))?;
                copied += 1;
            }
        }
    }
    say(&format!("Copied {} to {}", count(copied, "artifact"), args.output.display()));
    Ok(if is_whole { ExitCode::SUCCESS } else { INCONCLUSIVE.into() })
}

fn place(home: &Path, history: &History, step: &StepRecord) -> PathBuf {
    match matches!(step.action, Action::Test | Action::Create)
        && step.attempt == history.state.attempts
    {
        true => home.to_owned(),
        false => home.join(format!("{}-{}", step.action, step.attempt)),
    }
}

fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let copied = to.parent().map(fs::create_dir_all).transpose().and_then(|_| fs::copy(from, to));
    copied.map(drop).with_context(|| format!("cannot write {}", to.display()))
}

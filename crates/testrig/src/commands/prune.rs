use std::process::ExitCode;

use anyhow::Context;
use testrig_core::duration::Period;
use testrig_report::text::count;
use testrig_step::clock::now;

use crate::cli::Globals;
use crate::exit::Exit;
use crate::runs::Run;
use crate::terminal::say;

/// Remove old runs from the state folder, but never one that still owes a destroy
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig prune --older-than 7d --keep 20")]
pub struct Args {
    /// Only runs that started at least this long ago
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    older_than: Period,
    /// Leave the newest N runs, however old
    #[arg(long, value_name = "N", default_value_t = 0)]
    keep: usize,
}

pub fn main(args: &Args, globals: &Globals) -> Exit {
    let mut folders = globals.state()?.runs()?;
    folders.truncate(folders.len().saturating_sub(args.keep));
    let newest = now().saturating_sub(args.older_than.0.as_millis() as u64);
    let mut removed = 0;
    for folder in folders {
        let Some(_lock) = folder.try_lock()? else { continue };
        match Run::load(folder) {
            Err(error) => say(&format!("warning: {error:#}")),
            Ok(run) if run.record.header.started > newest => {}
            Ok(run) if run.needs_deleting() => {
                say(&format!(
                    "Kept {}: it needs `{}` first",
                    run.id(),
                    run.command(globals, "delete")
                ));
            }
            Ok(run) => {
                let path = run.folder.path();
                std::fs::remove_dir_all(path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
                removed += 1;
            }
        }
    }
    say(&format!("Removed {}.", count(removed, "run")));
    Ok(ExitCode::SUCCESS)
}

//! The commands, a file each.

mod agent;
mod completions;
mod controller;
mod delete;
mod diff;
mod env;
mod exec;
mod extend;
mod history;
mod install;
mod logs;
mod plan;
mod prune;
mod reap;
mod report;
mod rerun;
mod results;
mod run;
mod schema;
mod secret;
mod snapshot;
mod status;
mod uninstall;
mod up;
mod validate;
mod validator;

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use testrig_helper::commands::{config, output};
use testrig_helper::{attend, launch, pod, probe};

use tracing_subscriber::filter::LevelFilter;

use crate::cli::Globals;
use crate::exit::{Exit, FAILED, Failure, PASSED};
use crate::logging;
use crate::terminal::say;

/// More would only cost memory: a driver mostly waits.
const MOST_WORKERS: usize = 4;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Args),
    Plan(plan::Args),
    Status(status::Args),
    Logs(logs::Args),
    Results(results::Args),
    Report(report::Args),
    Diff(diff::Args),
    History(history::Args),
    Rerun(rerun::Args),
    Up(up::Args),
    Exec(exec::Args),
    Env(env::Args),
    Extend(extend::Args),
    Delete(delete::Args),
    Reap(reap::Args),
    Prune(prune::Args),
    Validate(Box<validate::Args>),
    Snapshot(snapshot::Args),
    Install(install::Args),
    Uninstall(uninstall::Args),
    Controller(controller::Args),
    #[command(subcommand)]
    Secret(secret::Command),
    Config(config::Args),
    Output(output::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Agent(agent::Args),
    #[command(hide = true, name = testrig_controller::export::SUBCOMMAND)]
    Export(controller::ExportArgs),
    /// Write this build's programs for pods into a folder, as the release archive has them
    #[command(hide = true)]
    Programs {
        folder: std::path::PathBuf,
    },
    #[command(hide = true)]
    Validator(validator::Args),
    #[command(hide = true, subcommand)]
    Probe(probe::Command),
    #[command(hide = true, name = testrig_local::wrapper::SUBCOMMAND)]
    Wrap(testrig_local::wrapper::Args),
    #[command(hide = true, name = pod::SUBCOMMAND, subcommand)]
    Pod(pod::Command),
    #[command(hide = true, name = launch::SUBCOMMAND)]
    Launch(launch::Args),
    #[command(hide = true, name = attend::SUBCOMMAND)]
    Attend(attend::Args),
}

pub fn dispatch(command: Command, globals: &Globals) -> Exit {
    let is_server = matches!(command, Command::Controller(_));
    logging::start(if is_server { LevelFilter::INFO } else { LevelFilter::OFF })?;
    // A write beyond `ulimit -f` then fails like any other. Ignoring the signal would pass on to steps.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
    match command {
        Command::Run(args) => on_workers(run::main(args, globals)),
        Command::Plan(args) => on_this_thread(plan::main(&args, globals)),
        Command::Status(args) => on_this_thread(status::main(args, globals)),
        Command::Logs(args) => on_this_thread(logs::main(args, globals)),
        Command::Results(args) => on_this_thread(results::main(args, globals)),
        Command::Report(args) => on_this_thread(report::main(args, globals)),
        Command::Diff(args) => on_this_thread(diff::main(args, globals)),
        Command::History(args) => history::main(&args, globals),
        Command::Rerun(args) => on_workers(rerun::main(args, globals)),
        Command::Delete(args) => on_workers(delete::main(args, globals)),
        Command::Up(args) => on_workers(up::main(args, globals)),
        Command::Exec(args) => on_this_thread(exec::main(args, globals)),
        Command::Env(args) => on_this_thread(env::main(args, globals)),
        Command::Extend(args) => on_this_thread(extend::main(args, globals)),
        Command::Reap(args) => on_workers(reap::main(args, globals)),
        Command::Prune(args) => prune::main(&args, globals),
        Command::Validate(args) => on_workers(validate::main(*args, globals)),
        Command::Snapshot(args) => on_workers(snapshot::main(args, globals)),
        Command::Install(args) => on_this_thread(install::main(args, globals)),
        Command::Uninstall(args) => on_this_thread(uninstall::main(args, globals)),
        Command::Controller(args) => on_workers(controller::main(args, globals)),
        Command::Secret(command) => on_this_thread(secret::main(command, globals)),
        Command::Export(args) => controller::export(&args),
        Command::Config(args) => in_a_step(config::main(args)),
        Command::Output(args) => in_a_step(output::main(args)),
        Command::Programs { folder } => {
            Ok(crate::programs::export(&folder).map(|()| PASSED.into())?)
        }
        Command::Schema(_) => schema::main(),
        Command::Completions(args) => completions::main(&args),
        Command::Agent(args) => agent::main(&args),
        Command::Validator(args) => on_this_thread(validator::main(args)),
        Command::Probe(probe) => in_a_step(probe::main(probe)),
        Command::Wrap(args) => {
            on_this_thread(async { Ok(testrig_local::wrapper::main(args).await) })
        }
        Command::Launch(args) => Ok(launch::main(args)),
        Command::Attend(args) => in_a_step(attend::main(&args)),
        Command::Pod(part) => Ok(pod::main(part)),
    }
}

/// Under `sh -e` this exit code becomes the step's, so it is that of a plain failure.
fn in_a_step(outcome: anyhow::Result<()>) -> Exit {
    let code = outcome.map_err(|error| say(&format!("error: {error:#}")));
    Ok(if code.is_ok() { PASSED } else { FAILED }.into())
}

fn on_workers(command: impl Future<Output = Exit>) -> Exit {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // Each local step has a thread that waits for its process.
    builder
        .worker_threads(cores.clamp(2, MOST_WORKERS))
        .max_blocking_threads(usize::from(u16::MAX));
    block_on(builder, command)
}

fn on_this_thread(command: impl Future<Output = Exit>) -> Exit {
    block_on(tokio::runtime::Builder::new_current_thread(), command)
}

fn block_on(mut builder: tokio::runtime::Builder, command: impl Future<Output = Exit>) -> Exit {
    let runtime = builder.enable_all().build()?;
    let exit = runtime.block_on(command);
    // After a second interrupt, steps are still running and are not to be waited for.
    runtime.shutdown_background();
    exit
}

/// Goes on only if the user agrees to `action`, at a prompt or by `--yes`.
fn confirm(action: &str, yes: bool) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(Failure::bad_input(format!("this would {action}; pass --yes to go ahead")));
    }
    write!(std::io::stderr(), "This will {action}. Go ahead? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::bad_input("nothing was changed")),
    }
}

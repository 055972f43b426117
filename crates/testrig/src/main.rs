//! The testrig command.

mod assemble;
mod choice;
mod cli;
mod commands;
mod driver;
mod exit;
mod files;
mod history;
mod input;
mod interrupts;
mod lending;
mod logging;
mod manifest_files;
mod output_folder;
mod programs;
mod rehearsal;
mod remote;
mod reports;
mod runs;
mod secret_env;
mod site;
mod state;
mod takeover;
mod terminal;
mod validation;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let code = commands::dispatch(cli.command, &cli.globals).unwrap_or_else(exit::Failure::report);
    terminal::finish();
    code
}

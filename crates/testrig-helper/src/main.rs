//! The helper, which stands in for testrig in a pod.

use std::process::ExitCode;

use anyhow::anyhow;
use clap::Parser;
use testrig_helper::commands::{config, output};
use testrig_helper::{attend, launch, pod, probe};

/// The part of testrig that a step needs
#[derive(Parser)]
#[command(name = "testrig", version)]
enum Command {
    Config(config::Args),
    Output(output::Args),
    #[command(hide = true, subcommand)]
    Probe(probe::Command),
    #[command(hide = true, name = pod::SUBCOMMAND, subcommand)]
    Pod(pod::Command),
    #[command(hide = true, name = launch::SUBCOMMAND)]
    Launch(launch::Args),
    #[command(hide = true, name = attend::SUBCOMMAND)]
    Attend(attend::Args),
    #[command(external_subcommand)]
    Other(Vec<String>),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Pod(part) => return pod::main(part),
        Command::Launch(args) => return launch::main(args),
        Command::Attend(args) => attend::main(&args),
        Command::Config(args) => config::main(args),
        Command::Output(args) => output::main(args),
        Command::Probe(probe) => probe::main(probe),
        Command::Other(words) => Err(anyhow!(
            "this pod has only `testrig config` and `testrig output`; for `testrig {}`, start the \
             run with --testrig-image",
            words.first().map_or("", String::as_str)
        )),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(1, |()| 0).into()
}

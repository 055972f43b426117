//! What runs in testrig's image during a validation.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use testrig_builtins::snapshot::machine::{self, Kernel};
use testrig_builtins::validators::unpack::unpack;
use testrig_builtins::validators::{self, probe};

use crate::exit::Exit;

/// Run a built-in validator, inside its Job
#[derive(clap::Args)]
pub struct Args {
    name: String,
}

pub async fn main(args: Args) -> Exit {
    Ok(validators::main(&args.name).await.into())
}

/// The programs of the pods that validators and snapshots start
#[derive(clap::Subcommand)]
pub enum Probe {
    Serve,
    Reach {
        #[arg(long)]
        server: String,
        #[arg(long)]
        seconds: u64,
        hosts: Vec<String>,
    },
    Send {
        #[arg(long)]
        server: String,
        host: String,
    },
    Unpack {
        target: PathBuf,
        parts: Vec<PathBuf>,
    },
    Kernel,
    Print {
        file: PathBuf,
    },
}

pub fn probe(probe: Probe) -> Exit {
    match probe {
        Probe::Serve => probe::serve()?,
        Probe::Reach { server, seconds, hosts } => {
            probe::reach(&server, &hosts, Duration::from_secs(seconds))?;
        }
        Probe::Send { server, host } => probe::send(&server, &host)?,
        Probe::Unpack { target, parts } => unpack(&target, &parts)?,
        Probe::Kernel => println!("{}", serde_json::json!(Kernel::read())),
        Probe::Print { file } => print!("{}", machine::read(&file)?),
    }
    Ok(ExitCode::SUCCESS)
}

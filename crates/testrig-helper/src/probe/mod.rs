//! `testrig probe`: what runs in the pods of validators and snapshots.

pub mod machine;
pub mod network;
mod unpack;

use std::path::PathBuf;
use std::time::Duration;

/// The programs of the pods that validators and snapshots start
#[derive(clap::Subcommand)]
pub enum Command {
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

/// Runs one probe, in a pod that a validator or a snapshot has made.
pub fn main(probe: Command) -> anyhow::Result<()> {
    match probe {
        Command::Serve => network::serve()?,
        Command::Reach { server, seconds, hosts } => {
            network::reach(&server, &hosts, Duration::from_secs(seconds))?;
        }
        Command::Send { server, host } => network::send(&server, &host)?,
        Command::Unpack { target, parts } => unpack::unpack(&target, &parts)?,
        Command::Kernel => println!("{}", serde_json::json!(machine::Kernel::read())),
        Command::Print { file } => print!("{}", machine::read(&file)?),
    }
    Ok(())
}

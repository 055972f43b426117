use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use testrig_controller::{Config, NAME, export};
use testrig_core::names::is_dns_subdomain;
use testrig_core::record::Settings;
use testrig_kube::connection::Connection;

use crate::cli::{Globals, StepOptions};
use crate::exit::Exit;
use crate::interrupts::Interrupts;
use crate::state::new_run_id;

/// Run the controller for one namespace, in the cluster or outside it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig controller -n tests --listen 127.0.0.1:8080")]
pub struct Args {
    #[command(flatten)]
    policy: Policy,
    /// Where to keep logs and artifacts [default: in the state folder]
    #[arg(long, value_name = "DIR")]
    evidence_dir: Option<PathBuf>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// This replica's name in the lease [default: a random one]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    #[command(flatten)]
    steps: StepOptions,
}

/// What `install` hands to the controller.
#[derive(clap::Args)]
pub struct Policy {
    /// The image of steps that name none
    #[arg(long, env = "TESTRIG_DEFAULT_IMAGE", value_name = "IMAGE", default_value = Settings::DEFAULT_IMAGE)]
    pub default_image: String,
    /// Let steps use this ServiceAccount; repeat it for more
    #[arg(long = "allow-service-account", value_name = "NAME", value_delimiter = ',', value_parser = service_account)]
    pub service_accounts: Vec<String>,
}

fn service_account(name: &str) -> Result<String, &'static str> {
    match name {
        NAME => Err("steps may never use the controller's own ServiceAccount"),
        _ if is_dns_subdomain(name) => Ok(name.into()),
        _ => Err("a ServiceAccount's name has lower-case letters, digits, `-` and `.`"),
    }
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let connection = Connection::open(&globals.target()).await?;
    let config = Config {
        settings: Settings {
            default_image: args.policy.default_image,
            ..args.steps.settings(globals)
        },
        service_accounts: args.policy.service_accounts,
        evidence: match args.evidence_dir {
            Some(folder) => folder,
            None => globals.state()?.controller(connection.namespace()),
        },
        listen: args.listen,
        identity: args.identity.unwrap_or_else(new_run_id),
    };
    let interrupts = Interrupts::listen()?;
    testrig_controller::serve(connection, config, interrupts.first()).await?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct ExportArgs {
    evidence: PathBuf,
}

pub fn export(args: &ExportArgs) -> Exit {
    export::serve(&args.evidence, std::io::stdin().lock(), std::io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}

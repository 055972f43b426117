use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use testrig_controller::installation::{ANCHOR, POD_LABEL};
use testrig_controller::{Config, NAME, export};
use testrig_core::delivery::{Program, Programs};
use testrig_core::duration::Period;
use testrig_core::names::is_dns_subdomain;
use testrig_core::record::Settings;
use testrig_kube::connection::Connection;
use testrig_kube::ledger;
use testrig_kube::parcels::{Owner, Package};

use crate::cli::{Globals, StepOptions};
use crate::exit::{Exit, Failure};
use crate::interrupts::Interrupts;
use crate::programs;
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
    /// Reap a run `--on kubernetes` once its driver has been silent for this long
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    reap_after: Period,
    /// What `install` has sent, as JSON
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<Programs>(text))]
    programs: Option<Programs>,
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

/// Enters in `settings` what the controller and any step of it may need, and returns that.
pub async fn programs_of_controller(
    connection: Option<&Connection>,
    settings: &mut Settings,
) -> Result<Vec<Package>, Failure> {
    programs::for_pods(connection, settings, Program::Whole, &[&Default::default()]).await
}

/// Stores the programs until an upgrade or `uninstall` lets go of them.
pub async fn send(connection: &Connection, packages: &[Package]) -> anyhow::Result<Option<Owner>> {
    if packages.is_empty() {
        return Ok(None);
    }
    let owner = Owner::anchor(connection, ANCHOR, (POD_LABEL, NAME), Default::default()).await?;
    owner.send(packages).await.map(|()| Some(owner))
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let connection = Connection::open(&globals.target()).await?;
    let (default_image, programs) = (args.policy.default_image, args.programs);
    let mut settings = Settings { default_image, programs, ..args.steps.settings(globals) };
    if settings.programs.is_none() {
        let packages = programs_of_controller(Some(&connection), &mut settings).await?;
        send(&connection, &packages).await?;
    }
    let config = Config {
        settings,
        service_accounts: args.policy.service_accounts,
        evidence: match args.evidence_dir {
            Some(folder) => folder,
            None => globals.state()?.controller(connection.namespace()),
        },
        listen: args.listen,
        // A driver that lives is heard from within less.
        silence: args.reap_after.0.max(2 * ledger::HEARTBEAT),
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

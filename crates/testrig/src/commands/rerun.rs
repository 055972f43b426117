use std::collections::HashMap;
use std::num::NonZeroUsize;

use testrig_core::duration::Period;
use testrig_core::plan::Flaw;
use testrig_core::record::Header;
use testrig_kube::connection::Connection;
use testrig_step::perform::Earlier;

use super::run::{execute, fit_to_backend};
use crate::cli::{Globals, Scope};
use crate::exit::{Exit, Failure};
use crate::files::Files;
use crate::remote::mirror::{self, Wanted};
use crate::reports::ReportArgs;
use crate::runs::{self, Life};
use crate::secret_env::SecretEnvArgs;

/// Start a new run of the tests that did not pass, as they were defined then
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig rerun latest --junit report.xml")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    #[command(flatten)]
    scope: Scope,
    /// The most steps at once [default: as before]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Cancel what is left after this long [default: as before]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    #[command(flatten)]
    secret_env: SecretEnvArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut run = runs::find_with_evidence(globals, args.scope, &args.run).await?;
    mirror::fetch(globals, &mut run, Wanted { only: None, artifacts: false }).await;
    let (id, record) = (run.id(), &run.record);
    let refuse = |why: &str| Err(Failure::bad_input(format!("the run {id} {why}")));
    if run.life == Life::Running {
        return refuse("is still going; wait for it, or delete it");
    } else if record.header.validation {
        return refuse("is a validation; run `testrig validate` again");
    }
    let Some(plan) = record.rerun_plan() else { return refuse("has nothing to run again") };
    args.reports.check()?;

    let mut header = Header { rerun_of: Some(id.into()), ..record.header.clone() };
    header.options.jobs = args.jobs.map_or(header.options.jobs, usize::from);
    header.timeout = args.timeout.or(header.timeout);
    header.settings.testrig_image =
        globals.testrig_image.clone().unwrap_or(header.settings.testrig_image);
    args.secret_env.apply(&mut header.settings)?;
    let plan = fit_to_backend(&header, plan)?;
    let files = Files::select(&plan, globals).map_err(|flaws| {
        let describe = |flaw: &Flaw| {
            let object = plan.object(flaw.object);
            format!("{} `{}`: {}", object.kind(), object.name, flaw.message)
        };
        Failure::BadInput(flaws.iter().map(describe).collect())
    })?;
    let connection = match &header.cluster {
        Some(cluster) => Some(Connection::reopen(cluster, &globals.target()).await?),
        None => None,
    };
    let inherit = |index| {
        let name = &plan.object(index).name;
        let earlier =
            Earlier::of(&record.histories[record.plan.find(name)?], &run.folder.steps(), name)?;
        Some((index, earlier)).filter(|(_, earlier)| earlier.narrows())
    };
    let inherited = HashMap::from_iter(plan.indices().filter_map(inherit));
    execute(globals, header, (plan, files), connection, inherited, Some(&args.reports)).await
}

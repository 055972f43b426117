use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use testrig_builtins::agents;
use testrig_core::duration::Period;
use testrig_core::engine::Options;
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Backend, Header, Record, Settings};
use testrig_core::service;
use testrig_kube::connection::Connection;
use testrig_kube::rights;
use testrig_local::LocalExecutor;
use testrig_step::clock::now;
use testrig_step::perform::Earlier;

use crate::assemble;
use crate::cli::{Globals, On, StepOptions, jobs_or_default};
use crate::driver::Driver;
use crate::exit::{Exit, Failure};
use crate::files::Files;
use crate::input::{Loaded, SuiteArgs};
use crate::reports::ReportArgs;
use crate::secret_env::{self, SecretEnvArgs};
use crate::state::new_run_id;
use crate::state::source::Source;
use crate::{programs, remote};

/// Run a suite: create its resources, run its tests, report, and tear down
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  testrig run suite.yaml --on kubernetes -n tests --html report.html"
)]
pub struct Args {
    #[command(flatten)]
    suite: SuiteArgs,
    /// Where steps run
    #[arg(long, value_name = "BACKEND", default_value = "local")]
    on: On,
    /// The most steps at once [default: the CPUs but at least 4; 32 on a cluster]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    cleanup: Cleanup,
    /// Cancel what is left after this long; teardown is not counted
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    /// Submit to the controller, print the run's id and return
    #[arg(long, conflicts_with_all = ["ctrf", "junit", "html", "output"])]
    detach: bool,
    /// The image of steps that name none, on a cluster [default: a pinned busybox]
    #[arg(long, env = "TESTRIG_DEFAULT_IMAGE", value_name = "IMAGE")]
    default_image: Option<String>,
    /// Where local steps' Secrets are: DIR/NAME/KEY
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    #[command(flatten)]
    secret_env: SecretEnvArgs,
    /// Run local steps on the host even if they name an image
    #[arg(long)]
    no_containers: bool,
    /// Start each local process in a copy of its `files`, as a pod would
    #[arg(long)]
    isolate: bool,
    #[command(flatten)]
    steps: StepOptions,
    #[command(flatten)]
    reports: ReportArgs,
}

/// When a run stops, and what it leaves.
#[derive(clap::Args)]
pub(super) struct Cleanup {
    /// Stop at the first test that is failed or other
    #[arg(long)]
    fail_fast: bool,
    /// Keep Jobs and resources until `testrig delete`
    #[arg(long)]
    no_cleanup: bool,
    /// Tear down as usual, which a rerun of a run with --no-cleanup otherwise does not
    #[arg(long, conflicts_with = "no_cleanup")]
    cleanup: bool,
}

impl Cleanup {
    pub fn over(&self, before: Options) -> Options {
        Options {
            fail_fast: self.fail_fast || before.fail_fast,
            no_cleanup: self.no_cleanup || before.no_cleanup && !self.cleanup,
            ..before
        }
    }
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let backend = Backend::from(args.on);
    if args.detach && backend != Backend::Controller {
        return Err(Failure::bad_input(
            "--detach needs --on controller: nothing else would drive the run",
        ));
    }
    let Loaded { title, params, plan, files, source } = args.suite.load(globals)?;
    args.reports.check()?;
    let mut defaults = args.steps.settings(globals);
    if backend == Backend::Controller {
        defaults = remote::controllers_images(defaults);
    }
    let mut header = Header {
        title,
        params: params.values(false),
        backend,
        options: args
            .cleanup
            .over(Options { jobs: jobs_or_default(args.jobs, backend), ..Options::default() }),
        timeout: args.timeout,
        settings: Settings {
            default_image: args.default_image.unwrap_or(defaults.default_image),
            testrig_image: globals.testrig_image.clone().unwrap_or(defaults.testrig_image),
            secrets_dir: args.secrets_dir.map(std::path::absolute).transpose()?,
            no_containers: args.no_containers,
            isolate: args.isolate && backend == Backend::Local,
            ..defaults
        },
        ..Header::default()
    };
    secret_env::take_params(&mut header.settings, &plan, &params.values(true))?;
    args.secret_env.apply(&mut header.settings)?;
    let plan = fit_to_backend(&header, plan)?;
    let connection = match backend {
        Backend::Local => None,
        _ => Some(Connection::open(&globals.target()).await?),
    };
    execute(
        globals,
        header,
        (plan, files, Some(source)),
        connection,
        HashMap::new(),
        (!args.detach).then_some(&args.reports),
    )
    .await
}

/// Refuses what the backend is sure not to be able to run. Each object keeps its place.
pub(super) fn fit_to_backend(header: &Header, plan: Plan) -> Result<Plan, Failure> {
    let (settings, given) = (&header.settings, secret_env::given(&header.settings));
    let will_run = plan.needed_by(plan.indices().filter(|&it| plan.object(it).is_root()));
    let objection = |index| {
        let object = plan.object(index);
        let objection = match header.backend {
            Backend::Local => LocalExecutor::objection(settings, object).or_else(|| {
                LocalExecutor::missing_secret(settings, &given, object).filter(|_| will_run[index])
            }),
            _ => agents::objection_to_pods(object),
        };
        Some((index, objection?))
    };
    let mut objections = Vec::from_iter(plan.indices().filter_map(objection));
    let in_turns =
        service::taking_turns(plan.objects()).filter(|_| header.backend == Backend::Local);
    let (plan, flaws) = in_turns.map_or((plan, Vec::new()), Plan::new);
    let reason = "on one machine, services with the same `port` take turns";
    objections
        .extend(flaws.into_iter().map(|it| (it.object, format!("{} ({reason})", it.message))));
    let describe = |(index, objection): &(Index, String)| {
        format!("{} `{}`: {objection}", plan.object(*index).kind(), plan.object(*index).name)
    };
    let objections = Vec::from_iter(objections.iter().map(describe));
    if objections.is_empty() { Ok(plan) } else { Err(Failure::BadInput(objections)) }
}

/// Runs `plan` as a new run, which gets its id, its start and its cluster here.
/// Without `reports`, the controller's run is not followed.
pub(super) async fn execute(
    globals: &Globals,
    header: Header,
    (mut plan, files, source): (Plan, Files, Option<Source>),
    connection: Option<Connection>,
    inherited: HashMap<Index, Earlier>,
    reports: Option<&ReportArgs>,
) -> Exit {
    let cluster = connection.as_ref().map(|connection| connection.cluster.clone());
    let mut header = Header { id: new_run_id(), started: now(), cluster, ..header };
    let folder = globals.state()?.run(&header.id);
    // A run that never gets its journal leaves no copy of the files behind.
    let _unless_begun = folder.provisional();
    // If the folder cannot be written, the journal's error says so.
    let _ = source.map(|source| source.save(&folder));
    let mut packages = files.pack(&header, &mut plan, &folder.archives())?;
    match &connection {
        Some(connection) if header.backend == Backend::Controller => {
            let record = Record::new(header, Arc::new(plan));
            return remote::submit::run(globals, record, connection, packages, inherited, reports)
                .await;
        }
        Some(connection) => {
            rights::check(connection, rights::STEPS).await?;
            packages.extend(programs::for_plan(connection, &mut header.settings, &plan).await?);
        }
        None => {}
    }
    let record = Record::new(header, Arc::new(plan));
    let mut driver = Driver::begin(globals, &record, connection.as_ref(), packages).await?;
    driver.inherited = inherited;
    let run = driver.run(record).await;
    Ok(reports.unwrap_or(&ReportArgs::default()).conclude(&assemble::report(globals, &run)))
}

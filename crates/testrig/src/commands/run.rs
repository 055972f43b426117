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
use testrig_kube::{nodes, rights};
use testrig_local::LocalExecutor;
use testrig_step::clock::now;
use testrig_step::perform::Earlier;

use crate::cli::{Globals, On, Scope, StepOptions, WARM_PODS, Warm, jobs_or_default};
use crate::driver::Driver;
use crate::exit::{Exit, Failure};
use crate::files::Files;
use crate::input::{Loaded, SuiteArgs};
use crate::lending::{self, Reuse};
use crate::reports::ReportArgs;
use crate::secret_env::{self, SecretEnvArgs};
use crate::state::new_run_id;
use crate::state::source::Source;
use crate::{programs, remote, runs};

/// Run a suite: create its resources, run its tests, report, and tear down
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  testrig run suite.yaml --on kubernetes -n tests --html report.html"
)]
pub struct Args {
    #[command(flatten)]
    suite: SuiteArgs,
    #[command(flatten)]
    options: RunOptions,
}

/// How and where a suite is run.
#[derive(clap::Args)]
pub(super) struct RunOptions {
    /// Where steps run
    #[arg(long, value_name = "BACKEND", default_value = "local")]
    pub on: On,
    /// The most steps at once [default: the CPUs but at least 4; 32 on a cluster]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    warm: Warm,
    #[command(flatten)]
    pub cleanup: Cleanup,
    /// Borrow the resources that this run still has, rather than create them
    #[arg(long, value_name = "RUN")]
    reuse: Option<String>,
    /// Create these anew all the same, and whatever depends on them
    #[arg(long, value_name = "GLOB", requires = "reuse")]
    fresh: Vec<String>,
    /// Cancel what is left after this long; teardown is not counted
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    /// Submit to the controller, print the run's id and return
    #[arg(long, conflicts_with_all = ["ctrf", "junit", "html", "output", "baseline", "fail_on_missing"])]
    pub detach: bool,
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
    /// Keep the resources that are created until `testrig delete`, for --reuse
    #[arg(long)]
    pub keep: bool,
    /// Tear down as usual, which a rerun of a run with one of those two otherwise does not
    #[arg(long, conflicts_with_all = ["no_cleanup", "keep"])]
    cleanup: bool,
    /// Let `testrig reap` destroy each resource this long after its create began
    #[arg(long, value_name = "DURATION")]
    expire: Option<Period>,
}

impl Cleanup {
    /// Over what `header` has, which for a rerun is what the run before had.
    pub fn apply(&self, Header { options, expire, .. }: &mut Header) {
        options.fail_fast |= self.fail_fast;
        options.no_cleanup = self.no_cleanup || options.no_cleanup && !self.cleanup;
        options.keep = self.keep || options.keep && !self.cleanup;
        *expire = self.expire.or(*expire);
    }
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    start(globals, new_run_id(), args.suite.load(globals, args.options.on).await?, args.options)
        .await
}

pub(super) async fn start(globals: &Globals, id: String, suite: Loaded, args: RunOptions) -> Exit {
    let (backend, Loaded { title, paths_digest, params, plan, files, mut source }) =
        (Backend::from(args.on), suite);
    if args.detach && backend != Backend::Controller {
        return Err(Failure::bad_input(
            "--detach needs --on controller: nothing else would drive the run",
        ));
    }
    args.reports.check()?;
    let mut defaults = args.steps.settings(globals);
    if backend == Backend::Controller {
        defaults = remote::controllers_images(defaults);
    }
    let mut header = Header {
        id,
        title,
        paths_digest,
        params: params.values(false),
        backend,
        options: Options {
            jobs: jobs_or_default(args.jobs, backend),
            warm: args.warm.or(WARM_PODS, backend)?,
            ..Options::default()
        },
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
    args.cleanup.apply(&mut header);
    secret_env::take_params(&mut header.settings, &plan, &params.values(true))?;
    args.secret_env.apply(&mut header.settings)?;
    let mut plan = fit_to_backend(&header, plan)?;
    let connection = match backend {
        Backend::Local => None,
        _ => Some(Connection::open(&globals.target()).await?),
    };
    let mut reuse = None;
    if let Some(name) = &args.reuse {
        let scope = Scope { on: args.on };
        let lenders =
            lending::with_lenders(globals, scope, runs::find(globals, scope, name).await?).await;
        reuse = Some(Reuse { lenders, fresh: &args.fresh });
    }
    if plan.has_splits() {
        // A run that is not followed has no other use for its history.
        let upcoming = Header { started: now(), ..header.clone() };
        let past = args.reports.history.load(globals, &upcoming).await?;
        source.shares = plan.deal_by_duration(&past.of_split_files());
    }
    let (source, inherited) = (Some(source), HashMap::new());
    let launch = Launch { header, plan, files, source, connection, inherited, reuse };
    execute(globals, launch, (!args.detach).then_some(&args.reports)).await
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

/// A new run, which gets its start and its cluster when it is executed.
pub(super) struct Launch<'a> {
    pub header: Header,
    pub plan: Plan,
    pub files: Files,
    pub source: Option<Source>,
    pub connection: Option<Connection>,
    pub inherited: HashMap<Index, Earlier>,
    pub reuse: Option<Reuse<'a>>,
}

/// Without `reports`, the controller's run is not followed.
pub(super) async fn execute(
    globals: &Globals,
    launch: Launch<'_>,
    reports: Option<&ReportArgs>,
) -> Exit {
    let Launch { header, mut plan, files, source, connection, inherited, reuse } = launch;
    let cluster = connection.as_ref().map(|connection| connection.cluster.clone());
    if let Some(reports) = reports {
        let past =
            reports.history.load(globals, &Header { started: now(), ..header.clone() }).await?;
        plan.expect(&past.usual_durations());
    }
    let mut header = Header { started: now(), cluster, ..header };
    lending::arrange(&mut header, &mut plan, &files, reuse.as_ref())?;
    let folder = globals.state()?.run(&header.id);
    // A run that never gets its journal leaves no copy of the files behind.
    let _unless_begun = folder.provisional();
    // If the folder cannot be written, the journal's error says so.
    let _ = source.map(|source| source.save(&folder));
    let mut packages = files.pack(&header, &mut plan, &folder.archives())?;
    if let Some(connection) = connection.as_ref().filter(|_| plan.has_nodes()) {
        plan = plan.on_nodes(&nodes::survey(connection).await?, true);
    }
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
    let none = ReportArgs::default();
    let reports = reports.unwrap_or(&none);
    Ok(reports.conclude(&reports.assemble(globals, run)))
}

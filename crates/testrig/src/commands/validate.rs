use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgAction;
use serde_json::Value;
use testrig_builtins::{discovery, nodes};
use testrig_core::duration::Period;
use testrig_core::engine::Options;
use testrig_core::manifest::PullPolicy;
use testrig_core::plan::Plan;
use testrig_core::record::{Backend, Header, Record};
use testrig_core::yaml;
use testrig_kube::connection::Connection;
use testrig_kube::{rights, validation};
use testrig_report::model::{Conclusion, Report};
use testrig_step::clock::now;
use testrig_validation::contract::{DEFAULT_NAMESPACE, REPORT_KEY, env};
use testrig_validation::image::Overrides;
use testrig_validation::{
    Data, Entry, Forwarded, Kind, Placement, Selection, Snapshot, Toleration, Validation,
};
use tokio::time::Instant;

use crate::cli::{Globals, WARM_PODS, Warm};
use crate::driver::Driver;
use crate::exit::{self, Exit, Failure};
use crate::history;
use crate::programs;
use crate::reports::ReportArgs;
use crate::runs::Life;
use crate::state::new_run_id;
use crate::terminal::say;
use crate::validation::inputs::{InputArgs, Inputs};
use crate::validation::place::{ConfigMapName, Place};
use crate::validation::{LazyCluster, PodArgs, stored, strays, take};

/// Check that a cluster is fit for its workload [default namespace: aicr-validation]
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  testrig validate\n  testrig validate -r recipe.yaml -s snapshot.yaml --no-cluster",
    mut_arg("ctrf", |arg| arg.short('o').help("Write CTRF, also to cm://NAMESPACE/NAME")),
    mut_arg("output", |arg| arg.value_name("DIR/").help("Write a folder to upload: all three reports and whole logs. What neither ends in / nor is a folder is taken as for -o"))
)]
pub struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    /// Evaluate readiness only, and report the validators as skipped
    #[arg(long)]
    no_cluster: bool,
    /// Keep the Jobs, roles and data until `testrig delete`
    #[arg(long)]
    no_cleanup: bool,
    /// Run later phases even after one that did not pass
    #[arg(long)]
    keep_going: bool,
    /// The most validators at once
    #[arg(short, long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    #[command(flatten)]
    warm: Warm,
    /// Cancel what is left after this long; clean-up is not counted
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    /// Bind this ClusterRole instead of the run's own read-only one
    #[arg(long, value_name = "NAME")]
    cluster_role: Option<String>,
    /// For pods that validators create [default: their nodes' taints]
    #[arg(long, value_name = "KEY=VALUE:Effect", value_delimiter = ',')]
    toleration: Vec<Toleration>,
    /// For the images of --catalog: Always, IfNotPresent or Never
    #[arg(long, value_name = "POLICY", value_parser = pull_policy)]
    image_pull_policy: Option<PullPolicy>,
    /// With false, exit 0 whatever the verdicts
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value = "true")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    fail_on_error: bool,
    #[command(flatten)]
    pods: PodArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

fn pull_policy(text: &str) -> Result<PullPolicy, serde_json::Error> {
    serde_json::from_value(text.into())
}

pub async fn main(mut args: Args, globals: &Globals) -> Exit {
    let began = Instant::now();
    args.reports.read_output_as_ctrf_unless_a_folder()?;
    let report_config_map = take_config_map(&mut args.reports)?;
    args.reports.check()?;
    args.reports.history.load(globals, &header(&args, globals, None)).await?;
    let cluster = LazyCluster::new(globals);
    let mut inputs = args.inputs.load(&cluster).await?;

    let needs_cluster = inputs.snapshot.is_none() || !inputs.selection.validators.is_empty();
    let connection =
        if needs_cluster && !args.no_cluster { Some(cluster.connect().await?) } else { None };
    if let Some(connection) = connection {
        admit(connection, args.cluster_role.as_deref()).await?;
    }
    let snapshot = match (inputs.snapshot.take(), connection) {
        (Some(given), _) => given,
        (None, Some(connection)) => {
            let taken = take::from_cluster(globals, &args.pods, args.timeout, connection).await?;
            let Some(snapshot) = taken else { return Ok(exit::INTERRUPTED.into()) };
            let text = yaml::to_string(&snapshot).map_err(anyhow::Error::from)?;
            (snapshot, text.into_bytes())
        }
        (None, None) if inputs.selection.constraints.is_empty() => Default::default(),
        (None, None) => {
            return Err(Failure::bad_input(
                "--no-cluster cannot take a snapshot; give one with -s",
            ));
        }
    };

    let mut header = header(&args, globals, connection);
    header.options.warm = args.warm.or(WARM_PODS, header.backend)?;
    let survey = match connection.filter(|_| inputs.selection.to_run().next().is_some()) {
        Some(connection) => Survey::of(connection, &inputs.selection).await,
        None => Survey::default(),
    };
    let (plan, objects) = compile(&args, &mut header, &inputs, &snapshot, &survey)?;
    if let Some(connection) = connection.filter(|_| !header.owed_namespaces.is_empty()) {
        rights::check(connection, validation::BENCHMARK_RIGHTS).await?;
    }
    let packages = match connection.filter(|_| !objects.is_empty()) {
        Some(connection) => programs::for_plan(connection, &mut header.settings, &plan).await?,
        None => Vec::new(),
    };
    let record = Record::new(header, Arc::new(plan));
    let mut driver = Driver::begin(globals, &record, connection, packages).await?;
    driver.began = Some(began);
    if let Some(connection) = connection {
        driver.prepare(validation::apply(connection, &objects)).await;
    }
    let run = driver.run(record).await;

    let (life, started, is_deleted) = (run.life, run.record.header.started, run.record.deleted);
    let mut report = args.reports.assemble(globals, run);
    if let Some(connection) = connection.filter(|_| inputs.selection.to_run().any(Entry::is_aicrs))
    {
        report.leftovers.extend(strays::since(connection, started).await);
    }
    if life == Life::Ended {
        if let Some(connection) = connection.filter(|_| !is_deleted) {
            let stored = stored::store(connection, &report, &inputs.selection.phases()).await;
            note_failure(stored, &mut report);
        }
        if let Some(config_map) = report_config_map {
            let write = async {
                let text = stored::shortened(&report, None)?;
                config_map.write(cluster.connect().await?, REPORT_KEY, &text).await
            };
            note_failure(write.await, &mut report);
        }
    }
    Ok(conclude(&args, &inputs.selection, report))
}

/// Makes sure that the run can be set up, before anything is made but its namespace.
async fn admit(connection: &Connection, cluster_role: Option<&str>) -> Result<(), Failure> {
    rights::check(connection, &[rights::STEPS, validation::RIGHTS].concat()).await?;
    if let Some(role) = cluster_role
        && validation::lacks_cluster_role(connection, role).await
    {
        return Err(Failure::bad_input(format!(
            "--cluster-role: there is no ClusterRole `{role}`"
        )));
    }
    Ok(connection.ensure_namespace().await?)
}

fn conclude(args: &Args, selection: &Selection, report: Report) -> ExitCode {
    let idle = Vec::from_iter(selection.idle_phases.iter().map(|phase| phase.name()));
    if !idle.is_empty() {
        say(&format!("Nothing to run in: {}", idle.join(", ")));
    }
    args.reports.conclude(&report)
}

/// Takes `-o cm://…` out of the reports that go to files.
fn take_config_map(reports: &mut ReportArgs) -> Result<Option<ConfigMapName>, Failure> {
    match reports.ctrf.as_ref().and_then(|path| path.to_str()).map(str::parse) {
        None | Some(Ok(Place::File(_))) => Ok(None),
        Some(Ok(Place::ConfigMap(name))) => {
            reports.ctrf = None;
            Ok(Some(name))
        }
        Some(_) => Err(Failure::bad_input("-o takes a file, - or cm://NAMESPACE/NAME")),
    }
}

fn header(args: &Args, globals: &Globals, connection: Option<&Connection>) -> Header {
    let &Args { keep_going, no_cleanup, timeout, .. } = args;
    Header {
        id: new_run_id(),
        title: args.inputs.title(),
        started: now(),
        backend: if connection.is_some() { Backend::Kubernetes } else { Backend::Local },
        cluster: connection.map(|connection| connection.cluster.clone()),
        validation: true,
        paths_digest: history::runs::digest([args.inputs.title()]),
        phases_left_out: args.inputs.phases_left_out(),
        lenient: !args.fail_on_error,
        options: Options { jobs: args.jobs.get(), keep_going, no_cleanup, ..Options::default() },
        timeout,
        settings: args.pods.settings(globals),
        ..Header::default()
    }
}

/// What the validators' pods and roles are fitted to.
#[derive(Default)]
struct Survey {
    tolerations: Vec<Toleration>,
    plurals: BTreeMap<Kind, String>,
}

impl Survey {
    async fn of(connection: &Connection, selection: &Selection) -> Self {
        let (tolerations, plurals) = tokio::join!(
            nodes::tolerations_of_working(&connection.client),
            discovery::plurals(&connection.client, selection.kinds_read()),
        );
        let warn = |error: &_| say(&format!("warning: validators tolerate no taint: {error:#}"));
        Self { tolerations: tolerations.inspect_err(warn).unwrap_or_default(), plurals }
    }
}

/// The plan, and the objects that must exist before it starts. The `header` learns what it owes.
fn compile(
    args: &Args,
    header: &mut Header,
    inputs: &Inputs,
    (snapshot, snapshot_bytes): &(Snapshot, Vec<u8>),
    survey: &Survey,
) -> Result<(Plan, Vec<Value>), Failure> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let data = match header.cluster {
        Some(_) => Data::new(&inputs.recipe, &inputs.selection, snapshot_bytes)?,
        None => Data::default(),
    };
    let validation = Validation {
        selection: &inputs.selection,
        snapshot,
        data: &data,
        run_id: &header.id,
        namespace: header.cluster.as_ref().map_or(DEFAULT_NAMESPACE, |it| &it.namespace),
        no_cluster: args.no_cluster,
        cluster_role: args.cluster_role.as_deref(),
        pull_secrets: &args.pods.image_pull_secret,
        placement: &Placement::new(args.pods.node_selector.clone(), args.toleration.clone()),
        tolerations: &survey.tolerations,
        plurals: &survey.plurals,
        pull_policy: args.image_pull_policy,
        forwarded: &Forwarded::read(variable),
        overrides: &Overrides {
            tag: variable(env::IMAGE_TAG),
            registry: variable(env::IMAGE_REGISTRY),
        },
        testrig_image: Some(&*header.settings.testrig_image).filter(|image| !image.is_empty()),
        default_image: &header.settings.default_image,
        gpu_image: &args.pods.gpu_image,
    };
    let plan = validation.plan()?;
    let mut presets = plan.objects().iter().filter_map(|test| test.preset.as_ref());
    let is_unready = !args.keep_going && presets.any(|verdict| verdict.status.is_bad());
    if is_unready || inputs.selection.to_run().next().is_none() {
        return Ok((plan, Vec::new()));
    }
    let objects = [validation.access_objects(), validation.data_objects()].concat();
    if !args.no_cluster {
        header.owed_namespaces = validation.owed_namespaces();
    }
    Ok((plan, objects))
}

/// A report that was not stored keeps a run from being green.
fn note_failure(result: anyhow::Result<()>, report: &mut Report) {
    let Err(error) = result else { return };
    report.problems.push(format!("A report is not stored in the cluster: {error:#}"));
    if report.conclusion == Conclusion::Passed {
        report.conclusion = Conclusion::Inconclusive;
    }
    report.exit_code = exit::code_of(report.conclusion);
}

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;

use testrig_core::duration::Period;
use testrig_core::object::Object;
use testrig_core::plan::Flaw;
use testrig_core::record::{Header, Record, Settings};
use testrig_core::suite::{Loader, Request, Suite};
use testrig_core::template;
use testrig_kube::connection::Connection;
use testrig_step::perform::Earlier;

use super::run::{Cleanup, Launch, execute, fit_to_backend};
use crate::choice::Choice;
use crate::cli::{Globals, Scope, Warm};
use crate::exit::{Exit, Failure};
use crate::files::Files;
use crate::input;
use crate::lending::{self, Reuse};
use crate::remote::mirror::{self, Wanted};
use crate::reports::ReportArgs;
use crate::runs::{self, Life};
use crate::secret_env::{self, SecretEnvArgs};
use crate::state::new_run_id;
use crate::state::source::Source;
use crate::terminal::say;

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
    #[command(flatten)]
    warm: Warm,
    /// Cancel what is left after this long [default: as before]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    cleanup: Cleanup,
    /// Borrow the resources that the run still has, rather than create them
    #[arg(long)]
    reuse: bool,
    /// Create these anew all the same, and whatever depends on them
    #[arg(long, value_name = "GLOB", requires = "reuse")]
    fresh: Vec<String>,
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
    let Some(mut plan) = record.rerun_plan() else {
        let is_partial = record.plan.objects().iter().any(|object| object.preset.is_some());
        let first = record.header.rerun_of.as_ref().filter(|_| is_partial);
        let advice = first.map(|it| format!("; for what it left out, use `testrig rerun {it}`"));
        return refuse(&format!("has nothing to run again{}", advice.unwrap_or_default()));
    };
    args.reports.check()?;
    let mut header =
        Header { id: new_run_id(), rerun_of: Some(id.into()), ..record.header.clone() };
    let (Request { params: given, selection, .. }, mut source) =
        (args.choice.request()?, Source::of(&run.folder));
    for file in source.iter().flat_map(Source::changed) {
        say(&format!(
            "note: {file} has changed since the run {id}. This rerun uses it as it was then; for \
             the change, use `testrig run`"
        ));
    }

    // A secret's value is in no object, so giving it again changes none.
    let is_secret = |key: &String| match &source {
        Ok(source) => source.secret.contains(key),
        Err(_) => header
            .settings
            .secret_env
            .get(Settings::PARAMS_SECRET)
            .is_some_and(|it| it.contains_key(key)),
    };
    let is_redefined = !given.keys().all(is_secret);
    let needs_defaults = plan
        .objects()
        .iter()
        .flat_map(template::open_params)
        .any(|(_, it)| !given.contains_key(it.path));
    let mut secrets = given.clone();
    if is_redefined || needs_defaults && source.is_ok() {
        let unfit = |why| {
            Failure::bad_input(format!(
                "--param: the run {id} cannot take it: {why}; use `testrig run`"
            ))
        };
        let source = source.as_mut().map_err(|why| unfit(why.clone()))?;
        let suite = redefine(record, source.loader().map_err(unfit)?, (source, given), globals)?;
        (header.params, secrets) = (suite.params.values(false), suite.params.values(true));
        plan = record.rerun_plan_of(&suite.plan).unwrap_or(plan);
    }
    let plan = selection.apply(plan).map_err(|it| {
        Failure::bad_input(it.replace("the suite has no", "among what is to run again there is no"))
    })?;
    if plan.is_idle() {
        return refuse("has nothing to run again that these options leave in");
    }
    secret_env::take_params(&mut header.settings, &plan, &secrets)?;
    args.cleanup.apply(&mut header);
    header.options.jobs = args.jobs.map_or(header.options.jobs, usize::from);
    header.options.warm = args.warm.or(header.options.warm, header.backend)?;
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
        // What passed with other parameters has to pass again.
        Some((index, earlier)).filter(|(_, earlier)| earlier.narrows() && !is_redefined)
    };
    let inherited = HashMap::from_iter(plan.indices().filter_map(inherit));
    let mut reuse = None;
    if args.reuse {
        reuse = Some(Reuse {
            lenders: lending::with_lenders(globals, args.scope, run).await,
            fresh: &args.fresh,
        });
    }
    let launch = Launch { header, plan, files, source: source.ok(), connection, inherited, reuse };
    execute(globals, launch, Some(&args.reports)).await
}

/// The run's manifests as they were, with the `given` parameters over those that it had.
fn redefine(
    record: &Record,
    loader: Loader,
    (source, given): (&mut Source, BTreeMap<String, String>),
    globals: &Globals,
) -> Result<Suite, Failure> {
    let again = Vec::from_iter(record.to_run_again().into_iter().map(|it| record.plan.object(it)));
    let only = again.iter().map(|object| object.name.clone()).collect();
    let request = source.request(given, only);
    let suite = input::finish(loader, &request, globals)?;
    let has_other_files = |old: &&Object| {
        suite.plan.find(&old.name).is_none_or(|it| suite.plan.object(it).shard() != old.shard())
    };
    if let Some(Object { name, .. }) = again.into_iter().find(has_other_files) {
        let why = "is no longer the same shard, so some tests would not run; use `testrig run`";
        return Err(Failure::bad_input(format!("--param: `{name}` {why}")));
    }
    source.params = request.params;
    source.params.retain(|key, _| !source.secret.contains(key));
    Ok(suite)
}

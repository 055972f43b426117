//! One of a run's Tests, made ready on this machine for someone who runs it by hand.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use testrig_core::outcome::{Action, Status};
use testrig_core::plan::Plan;
use testrig_core::record::Settings;
use testrig_core::state::State;
use testrig_core::template;
use testrig_kube::watches::Watches;
use testrig_kube::{KubeExecutor, Removal, labels};
use testrig_local::LocalExecutor;
use testrig_step::executor::{Executor, Gate};
use testrig_step::freight::Supplies;
use testrig_step::mask::{MASK, Secrets};
use testrig_step::memory::Memory;
use testrig_step::perform::Assignment;
use testrig_step::prepare::rehearse;
use testrig_step::step::{Mode, Step};

use crate::choice::ParamArgs;
use crate::cli::{Globals, Scope};
use crate::exit::Failure;
use crate::remote::mirror::{self, Wanted};
use crate::runs::{self, Run};
use crate::secret_env::{self, SecretEnvArgs};
use crate::state::source::Source;
use crate::{input, lending};

#[derive(clap::Args)]
pub struct TestArgs {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    /// One of the Tests of its suite, whether or not it ran
    test: String,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    params: ParamArgs,
    #[command(flatten)]
    secret_env: SecretEnvArgs,
}

pub struct Rehearsal {
    pub run: Run,
    pub step: Step,
    pub secrets: Secrets,
    settings: Settings,
}

/// There is no driver to ask.
struct Open;

impl Gate for Open {
    fn go(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        self.confirm()
    }

    fn confirm(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

impl Rehearsal {
    pub async fn of(args: &TestArgs, globals: &Globals) -> Result<Self, Failure> {
        let mut run = runs::find_with_evidence(globals, args.scope, &args.run).await?;
        let (plan, secret_params) = definition(args, &run, globals)?;
        let index =
            plan.find(&args.test).filter(|&it| plan.object(it).is_test()).ok_or_else(|| {
                let instance = plan
                    .objects()
                    .iter()
                    .find(|it| it.is_test() && it.names().contains(&&*args.test));
                let advice = instance.map_or("name a Test".into(), |it| {
                    format!("name one instance, such as `{}`", it.name)
                });
                Failure::bad_input(format!("`{}` is not one Test; {advice}", args.test))
            })?;
        let mut object = plan.object(index).clone();
        let mut settings =
            Settings { no_containers: true, isolate: false, ..run.record.header.settings.clone() };
        secret_env::take_params(&mut settings, &Plan::new(vec![object.clone()]).0, &secret_params)?;
        settings.secret_env.retain(|name, _| {
            name == Settings::PARAMS_SECRET || object.agent().secrets.values().any(|it| it == name)
        });
        args.secret_env.apply(&mut settings)?;
        if !object.artifacts_from().is_empty() {
            mirror::fetch(globals, &mut run, Wanted::everything()).await;
        }
        let (connection, mut runs) =
            (run.connect(globals).await?, lending::with_lenders(globals, args.scope, run).await);
        let mut dependencies = BTreeMap::new();
        for below in plan.links(index).dependencies.iter().map(|&it| plan.object(it)) {
            let mut memory = below.is_test().then(|| outputs_of_test(&runs[0], &below.name));
            for run in &runs {
                if memory.is_none() {
                    memory = lending::memory(run, connection.as_ref(), &below.name).await?;
                }
            }
            let gone = format!(
                "the run {} does not have the Resource {}; make it with `testrig up`",
                runs[0].id(),
                below.name
            );
            dependencies.insert(
                below.name.clone(),
                Arc::new(memory.ok_or_else(|| Failure::bad_input(gone))?),
            );
        }
        let last_of = |source| {
            let name = &plan.object(source).name;
            let attempts =
                |run: &Run| Some(run.record.histories[run.record.plan.find(name)?].state.attempts);
            let maker =
                runs.iter().find(|run| run.record.to_lend(name).is_some()).unwrap_or(&runs[0]);
            (maker.folder.steps(), attempts(maker).unwrap_or(0))
        };
        let supplies = Supplies::of(&plan, index, Default::default(), last_of);
        let run = runs.swap_remove(0);
        let here = std::env::current_dir().ok().map(Into::into);
        object.folder = object.folder.filter(|it| it.is_dir()).or(here);
        object.files = None;
        let assignment = Assignment {
            run: run.id().into(),
            object,
            state: State::default().started(Action::Test),
            mode: Mode::Start,
            gate: Arc::new(Open),
            memory: Arc::default(),
            dependencies,
            sensitive_outputs: Vec::new(),
            earlier: Default::default(),
            failed_before: None,
            steps_folder: run.folder.steps(),
            supplies,
            given: Arc::new(secret_env::given(&settings)),
            services: Vec::new(),
            survivor: None,
        };
        // It is only asked for Secrets.
        let keeper: Box<dyn Executor> = match connection {
            Some(connection) => {
                let watches = Watches::start(&connection, &labels::steps_of(run.id()));
                Box::new(KubeExecutor::new(
                    connection,
                    watches,
                    run.id(),
                    settings.clone(),
                    Removal::Kept,
                ))
            }
            None => {
                Box::new(LocalExecutor::new(run.id(), &run.folder.private(), settings.clone())?)
            }
        };
        let secrets = Secrets::default();
        let step = rehearse(&assignment, &*keeper, &secrets).await;
        let step = step.map_err(|cause| Failure::bad_input(secrets.masker().mask_text(&cause)))?;
        Ok(Self { run, step, secrets, settings })
    }

    /// The step's command, whose files are written under `folder`.
    pub async fn command(&self, folder: &Path) -> anyhow::Result<std::process::Command> {
        LocalExecutor::new(self.run.id(), folder, self.settings.clone())?
            .foreground(&self.step)
            .await
    }
}

/// A plan with the Test, and the values of secret parameters. A run stores nothing of a Test that
/// it left out, so that one is read from the copy of its manifests.
fn definition(
    args: &TestArgs,
    run: &Run,
    globals: &Globals,
) -> Result<(Arc<Plan>, BTreeMap<String, String>), Failure> {
    let (plan, given) = (&run.record.plan, args.params.values()?);
    let stored = plan.find(&args.test).map(|it| plan.object(it)).filter(|it| it.preset.is_none());
    if stored.is_some_and(|it| given.is_empty() && template::open_params(it).is_empty()) {
        return Ok((plan.clone(), given));
    }
    match Source::of(&run.folder).and_then(|source| Ok((source.loader()?, source))) {
        Ok((loader, source)) => {
            let suite =
                input::finish(loader, &source.request(given, vec![args.test.clone()]), globals)?;
            Ok((Arc::new(suite.plan), suite.params.values(true)))
        }
        Err(_) if stored.is_some() => Ok((plan.clone(), given)),
        Err(why) => Err(Failure::bad_input(format!(
            "the run {} did not run `{}`, and {why}",
            run.id(),
            args.test
        ))),
    }
}

/// Those that are in the record, which has none that are secret.
fn outputs_of_test(run: &Run, name: &str) -> Memory {
    let history = run.record.plan.find(name).map(|index| &run.record.histories[index]);
    let outcome = history
        .and_then(|it| it.last_outcome(Action::Test))
        .filter(|it| it.verdict.status == Status::Passed);
    let outputs =
        outcome.into_iter().flat_map(|it| (*it.outputs).clone()).filter(|(_, value)| value != MASK);
    Memory { outputs: outputs.collect(), ..Memory::default() }
}

//! Runs steps as processes and containers. Internal to testrig, with no stable interface.

mod container;
mod foreground;
mod freight;
mod path;
mod ports;
mod process;
mod secrets;
mod workspaces;
pub mod wrapper;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use testrig_agent::contract;
use testrig_core::object::Object;
use testrig_core::outcome::{Action, Status};
use testrig_core::record::Settings;
use testrig_step::credentials::{self, Given};
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Executor, Exit};
use testrig_step::freight::Owner;
use testrig_step::memory::SecretData;
use testrig_step::service::{self, Surroundings};
use testrig_step::step::{Mode, Step};
use testrig_step::workspace::Workspace;
use tokio_util::sync::CancellationToken;

use container::{Container, Runtime};
use ports::{HOST, Ports};
use process::Watch;
use workspaces::Workspaces;

/// Runs the steps of one run on this machine.
pub struct LocalExecutor {
    settings: Settings,
    workspaces: Arc<Workspaces>,
    /// This program, which is also the wrapper and the built-in agents.
    testrig: PathBuf,
    runtime: Option<Runtime>,
    ports: Ports,
}

impl LocalExecutor {
    /// Steps get their files under `private`, which only the user may read.
    pub fn new(run: &str, private: &Path, settings: Settings) -> anyhow::Result<Self> {
        let testrig = std::env::current_exe().context("cannot find testrig's own file")?;
        let workspaces = Arc::new(Workspaces::new(run, private, &testrig));
        Ok(Self {
            settings,
            workspaces,
            testrig,
            runtime: Runtime::find(),
            ports: Ports::default(),
        })
    }

    /// Why this machine could not run `object`, if that is plain before anything starts.
    pub fn objection(settings: &Settings, object: &Object) -> Option<String> {
        let agent = object.agent();
        let needs_testrig = object.service().is_some()
            || agent.stop_signal.is_some()
            || !agent.path.is_empty()
            || agent.working_dir.is_some() && !agent.runs_entrypoint();
        match &agent.image {
            Some(_) if agent.uses.is_some() => None,
            Some(image) if settings.no_containers && agent.runs_entrypoint() => Some(format!(
                "it runs the entrypoint of {image}, which needs a container; drop --no-containers"
            )),
            Some(image) if !settings.no_containers && Runtime::find().is_none() => Some(format!(
                "its image {image} needs podman or docker; install one, or pass --no-containers"
            )),
            Some(_) if !settings.no_containers && needs_testrig && !cfg!(target_os = "linux") => {
                let fields = "`service`, `path`, `stopSignal` and `workingDir`";
                Some(format!(
                    "in a container, {fields} need testrig for Linux; pass --no-containers"
                ))
            }
            _ => None,
        }
    }

    /// Why a secret that `object` names cannot be given to it.
    pub fn missing_secret(settings: &Settings, given: &Given, object: &Object) -> Option<String> {
        let agent = object.agent();
        let check = |(role, name): (&String, &String)| {
            let stored = secrets::read(settings.secrets_dir.as_deref(), name);
            let data =
                credentials::joined(stored, given.get(name)).map_err(|it| format!("{it:#}"))?;
            agent.secret_env.iter().try_for_each(|(variable, source)| {
                let key = source.strip_prefix(role.as_str()).and_then(|it| it.strip_prefix('/'));
                key.map_or(Ok(()), |key| {
                    credentials::as_variable(&data, name, key, variable).map(drop)
                })
            })
        };
        let is_known = |name: &String| testrig_core::template::references(name).next().is_none();
        agent.secrets.iter().filter(|(_, name)| is_known(name)).try_for_each(check).err()
    }

    /// Whether a step of `object` may start in a copy of its `files`.
    pub fn may_need_a_copy(settings: &Settings, object: &Object) -> bool {
        let in_container = object.agent().image.is_some() && !settings.no_containers;
        settings.isolate || in_container || !object.is_test()
    }

    /// Built-in agents drive the tools of the host, so their image is only for Kubernetes.
    fn image<'a>(&self, step: &'a Step) -> Option<&'a str> {
        let on_host = self.settings.no_containers || step.agent.uses.is_some();
        step.agent.image.as_deref().filter(|_| !on_host)
    }

    fn container<'a>(&'a self, step: &'a Step) -> anyhow::Result<Option<(Container<'a>, &'a str)>> {
        let Some(image) = self.image(step) else { return Ok(None) };
        let runtime = self.runtime.as_ref().context("podman or docker is not installed")?;
        Ok(Some((runtime.container(step), image)))
    }

    async fn run_step(
        &self,
        step: &Step,
        evidence: &mut Evidence,
        cancel: &Cancel,
    ) -> anyhow::Result<Exit> {
        let container = self.container(step)?;
        let workspace = match step.mode {
            Mode::Start => self.workspaces.prepare(step, container.is_some())?,
            Mode::Resume { .. } => self.workspaces.find(&step.id),
        };
        if step.mode == Mode::Start {
            let in_copy = container.is_some() || self.starts_in_a_copy(step);
            let needed = if in_copy { step.freight.clone() } else { step.freight.without_files() };
            let owner = if container.is_some() { Owner::Anyone } else { Owner::ThisUser };
            freight::unpack(needed, workspace.root(), owner).await?;
        }
        if let Some(roster) = &step.roster {
            tokio::select! {
                peers = roster.meet(step.id.rank, HOST.to_string()) => {
                    if step.mode == Mode::Start {
                        workspace.write_peers(&peers)?;
                    }
                }
                () = cancel.requested() => {}
            }
        }
        let limit = self.settings.artifact_limit;
        let mut watch = Watch::new(step, &workspace, evidence, limit, &self.testrig);
        watch.is_in_container = container.is_some();
        let attend = || async {
            match &container {
                Some((container, _)) => container.exec(container.attendant()).await,
                None => {
                    container::output(self.host_command(
                        step,
                        &workspace,
                        &self.attendant(step, &workspace),
                    )?)
                    .await
                }
            }
        };
        let attending = service::attend(step, HOST, attend);
        let (exit, cancelled) = match (&step.mode, &container) {
            (Mode::Resume { handle }, _) => {
                let cancelled = std::time::SystemTime::now();
                (watch.stop_orphan(handle.as_deref()).await, Some(cancelled))
            }
            (Mode::Start, None) => {
                let words =
                    [step.command(workspace.root(), &self.testrig), step.agent.args.to_vec()];
                let command = self.host_command(step, &workspace, &words.concat())?;
                (watch.run(command, attending, cancel).await, None)
            }
            (Mode::Start, Some((container, image))) => {
                let (masker, patience) = (watch.evidence.masker(), self.settings.start_timeout);
                watch.evidence.waiting(&format!("a container of {image}"));
                let created = container.create(image, &workspace, &self.testrig, &masker);
                match container::within(patience, cancel, image, created).await {
                    Ok(()) => {
                        let running = watch.run(container.start(&workspace), attending, cancel);
                        container::noting_cancel(cancel, running).await
                    }
                    Err(exit) => (exit.unstarted(), None),
                }
            }
        };
        let exit = match &container {
            Some((container, _)) if step.service.is_none() => {
                container.remove((exit, cancelled), &workspace).await
            }
            _ => exit,
        };
        watch.finish().await;
        Ok(exit)
    }

    fn attendant(&self, step: &Step, workspace: &Workspace) -> Vec<String> {
        let (inputs, testrig) = (workspace.root(), &self.testrig);
        let around = Surroundings {
            inputs,
            workspace,
            testrig,
            host: HOST,
            started_flag: None,
            folder: None,
        };
        service::attendant(step, &around)
    }

    /// Whether a process starts in a copy of its `files`, rather than in the manifest's folder.
    fn starts_in_a_copy(&self, step: &Step) -> bool {
        // A debt must be payable after the checkout that made it has been removed.
        let is_gone = || !step.folder.as_ref().is_some_and(|folder| folder.is_dir());
        self.settings.isolate || step.id.action == Action::Destroy && is_gone()
    }

    fn host_command(
        &self,
        step: &Step,
        workspace: &Workspace,
        words: &[String],
    ) -> anyhow::Result<Command> {
        let (program, arguments) = words.split_first().context("The step has nothing to run")?;
        let path = step.agent.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        let path = self.workspaces.path_with_testrig(path);
        // Left to search a changed PATH itself, the standard library would fork this process.
        let mut command = Command::new(path::find(program, &path).unwrap_or(program.into()));
        // A step of an outer run may have started this one.
        for name in [
            contract::PORT,
            contract::EXPIRES,
            contract::FAILED,
            contract::FAILED_JSON,
            contract::INPUTS,
            contract::SHARD_INDEX,
            contract::SHARD_COUNT,
            contract::SHARD_FILES,
            contract::NODE,
            contract::RANK,
            contract::SIZE,
            contract::PEERS,
        ] {
            command.env_remove(name);
        }
        command.args(arguments).envs(&step.agent.env);
        let root = workspace.root();
        command.envs(step.contract(root, workspace, &freight::unpacked(root))).env("PATH", path);
        match &step.folder {
            _ if self.starts_in_a_copy(step) => {
                command.current_dir(freight::own_copy(&step.freight, root)?)
            }
            Some(folder) if folder.is_dir() => command.current_dir(folder),
            Some(folder) => anyhow::bail!("The manifest's folder {} is gone", folder.display()),
            None => command.current_dir(root),
        };
        Ok(command)
    }
}

impl Executor for LocalExecutor {
    fn secret<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<SecretData>> {
        Box::pin(async move { secrets::read(self.settings.secrets_dir.as_deref(), name) })
    }

    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit> {
        Box::pin(async move {
            self.run_step(step, evidence, cancel).await.unwrap_or_else(|error| {
                evidence.report_if_unwritable(&error);
                Exit { unstarted: step.mode == Mode::Start, ..Exit::fault(format!("{error:#}")) }
            })
        })
    }

    fn port(&self, step: &Step, fixed: Option<u16>) -> anyhow::Result<u16> {
        self.ports.take(&step.id, fixed)
    }

    fn creates_leave_processes(&self) -> bool {
        true
    }

    fn follow<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        stop: &'a Cancel,
        leave: &'a CancellationToken,
    ) -> BoxFuture<'a, Option<Exit>> {
        Box::pin(async move {
            let (workspace, limit) = (self.workspaces.find(&step.id), self.settings.artifact_limit);
            let mut watch = Watch::new(step, &workspace, evidence, limit, &self.testrig);
            watch.is_in_container = self.image(step).is_some();
            let (mut exit, stopped) =
                container::noting_cancel(stop, watch.follow(stop, leave)).await;
            if let Ok(Some((container, _))) = self.container(step)
                && let Some(ended) = exit.take()
            {
                exit = Some(container.remove((ended, stopped), &workspace).await);
            }
            // A service that is kept has its artifacts so far in the run's report.
            if step.service.is_some() && workspace.root().exists() {
                watch.finish().await;
            }
            exit
        })
    }

    fn lag(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn ask_again<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let workspace = self.workspaces.find(&step.id);
            // Another server may have its port by now.
            anyhow::ensure!(!process::has_ended(step, &workspace), "it has ended");
            let printed = match self.container(step)? {
                Some((container, _)) => {
                    container.exec(service::asking_again(container.attendant())).await
                }
                None => {
                    let words = service::asking_again(self.attendant(step, &workspace));
                    container::output(self.host_command(step, &workspace, &words)?).await
                }
            };
            service::answer(&printed?)
        })
    }

    fn remove_service<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            if let Some((container, _)) = self.container(step)? {
                container.ensure_gone().await?;
            }
            process::kill_marked(step, None).await.map_err(anyhow::Error::msg)
        })
    }

    fn release<'a>(&'a self, step: &'a Step, status: Status) -> BoxFuture<'a, ()> {
        let (workspaces, id) = (self.workspaces.clone(), step.id.clone());
        // Removing a folder may wait for the disk, and the next step must not wait with it.
        let release = move || workspaces.release(&id, status == Status::Passed);
        Box::pin(async { drop(tokio::task::spawn_blocking(release).await) })
    }

    fn close(&self, everything: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(async move {
            self.workspaces.close(everything);
            Ok(Vec::new())
        })
    }
}

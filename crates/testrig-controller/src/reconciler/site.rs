//! Where a group's steps run, and how what they leave is removed.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams};
use testrig_builtins::agents;
use testrig_core::machine::{Key, RunMachine};
use testrig_core::record::Settings;
use testrig_driver::{Neighbours, Place, Site, Vault};
use testrig_kube::parcels::Owner;
use testrig_kube::requests::{failed_to, patiently};
use testrig_kube::{KubeExecutor, Removal, labels};
use testrig_step::executor::Executor;
use testrig_step::freight::Supplies;
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use testrig_step::perform::Earlier;

use super::World;
use super::group::Group;
use super::loans::Loans;
use super::member::Member;
use crate::custom::{Custom, files_anchor, has_anchor};
use crate::guard::Guarded;
use crate::status::bounded_outputs;
use crate::vault::MemorySecret;
use crate::{excerpt, insist};

/// A file that marks a run's folder of evidence as the controller's to remove.
pub const OURS: &str = ".testrig";

impl World {
    pub fn executor(&self, run: &str, settings: Settings, removal: Removal) -> Guarded {
        let (connection, watches) = (self.connection.clone(), self.watches.clone());
        let executor =
            KubeExecutor::new(connection.clone(), watches, run, settings.clone(), removal);
        Guarded { executor, connection, config: self.config.clone(), run: run.into(), settings }
    }

    /// Deletes the Jobs and Secrets of an object's steps; a service's own only `with_server`.
    fn delete_steps(&self, custom: &Custom, with_server: bool) -> BoxFuture<'static, ()> {
        let (jobs, secrets) = (self.connection.api::<Job>(), self.connection.api::<Secret>());
        let (run, name) = (labels::steps_of(&custom.run_of_steps()), &custom.object.name);
        let spared = if with_server { String::new() } else { format!(",!{}", labels::SERVICE) };
        let steps = ListParams::default().labels(&format!("{run},{}={name}{spared}", labels::NAME));
        let params = DeleteParams::background();
        Box::pin(async move {
            let delete = || async {
                let deleted = patiently(|| jobs.delete_collection(&params, &steps)).await;
                deleted.map_err(failed_to("delete Jobs"))?;
                let deleted = patiently(|| secrets.delete_collection(&params, &steps)).await;
                deleted.map(drop).map_err(failed_to("delete Secrets"))
            };
            insist(delete).await;
        })
    }
}

impl Group {
    pub fn keeps_jobs_of(&self, member: &Member) -> bool {
        self.header.options.no_cleanup || member.custom.object.agent().keep_running
    }

    pub fn has_unwanted_jobs(&self, member: &Member) -> bool {
        let is_deleted = member.custom.is_deleted()
            || self.run.as_ref().is_some_and(|run| run.status.deletion.is_some());
        member.has_jobs && (is_deleted || !self.keeps_jobs_of(member))
    }
}

impl Site for Group {
    fn place(&mut self, machine: &RunMachine, key: Key) -> Place {
        let (member, world, keys) = (&self.members[&key], &self.world, machine.keys());
        let (run, steps_folder) =
            (member.custom.run_of_steps(), world.steps_folder(&member.custom));
        let mut guarded = match &self.run {
            Some(run) => run.executor.clone(),
            None => world.executor(&run, self.header.settings.clone(), Removal::AtOnce),
        };
        let first = keys.first().filter(|_| self.run.is_some()).map(|it| &self.members[it].custom);
        guarded.executor =
            guarded.executor.with_image(first.and_then(|it| it.asks_for_image.as_deref()));
        // A test's Job is made before it has a finalizer, if it gets one at all.
        if member.custom.object.is_test() {
            guarded.executor = guarded.executor.on_behalf_of(member.custom.as_owner());
        }
        let last_of = |index: usize| {
            let attempts = machine.record().histories[index].state.attempts;
            (world.steps_folder(&self.members[&keys[index]].custom), attempts)
        };
        let (plan, index) = (&machine.record().plan, machine.index(key).unwrap_or_default());
        let mut supplies = Supplies::of(plan, index, Default::default(), last_of);
        // Outside a run, an object that wants the artifacts may be applied at any time.
        supplies.is_source |= self.run.is_none();
        // Where this fails, the step reports that its evidence cannot be stored.
        let _ =
            std::fs::create_dir_all(&steps_folder).and(std::fs::write(steps_folder.join(OURS), ""));
        let inherited = member.custom.membership.as_ref().and_then(|it| it.inherited.as_ref());
        let inherited = inherited.and_then(|packed| excerpt::unpack(packed).ok());
        let place = Place {
            run,
            executor: Arc::new(guarded),
            steps_folder,
            supplies,
            sensitive_outputs: agents::sensitive_outputs(&member.custom.object),
            inherited: inherited.map(|cases| Earlier { cases, complete_report: true }),
            is_resumable: true,
            remembered: machine.remembers(key).then(|| member.memory.clone()),
        };
        let keeps_jobs = self.keeps_jobs_of(member);
        self.members.entry(key).and_modify(|member| member.has_jobs |= keeps_jobs);
        place
    }

    fn vault(&self, _: &RunMachine, key: Key) -> Arc<dyn Vault> {
        let (member, world) = (&self.members[&key], &self.world);
        let version = member.memory_version.clone();
        Arc::new(MemorySecret::of(&world.connection, &member.custom, version, world.term.clone()))
    }

    fn memory(&self, key: Key) -> Arc<Memory> {
        self.members[&key].memory.clone()
    }

    fn keep(&mut self, _: &RunMachine, key: Key, memory: Option<Memory>) -> bool {
        let Some(member) = self.members.get_mut(&key) else { return false };
        member.has_jobs |= memory.is_none();
        if let Some(memory) = memory {
            let sensitive = agents::sensitive_outputs(&member.custom.object);
            member.outputs = bounded_outputs(memory.public_outputs(&self.secrets, &sensitive));
            member.memory = Arc::new(memory);
        }
        member.memory.outputs != member.outputs
    }

    fn neighbours(&self) -> Arc<dyn Neighbours> {
        let (run, settings) = (self.header.id.clone(), self.header.settings.clone());
        Arc::new(Loans { world: self.world.clone(), run, settings })
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn release(&mut self, machine: &RunMachine, key: Key) -> BoxFuture<'static, ()> {
        let is_idle = machine.history(key).is_some_and(|it| it.state.running().is_none());
        let is_due = is_idle && self.has_unwanted_jobs(&self.members[&key]);
        let deletion = self.members.get_mut(&key).filter(|_| is_due).map(|member| {
            member.has_jobs = false;
            self.world.delete_steps(&member.custom, false)
        });
        OptionFuture::from(deletion).map(drop).boxed()
    }

    /// An object that had no finalizer, or lost it by force, may leave a step behind.
    fn dismiss(&mut self, key: Key, is_untidy: bool) -> BoxFuture<'static, ()> {
        let Some(member) = self.members.remove(&key) else { return Box::pin(async {}) };
        let has_jobs = is_untidy || member.basis.has_finalizer();
        let deletion =
            OptionFuture::from(has_jobs.then(|| self.world.delete_steps(&member.custom, true)));
        // A run's evidence stays while any of its objects does.
        let is_last = self.run.is_none() || self.members.is_empty();
        let steps = self.world.steps_folder(&member.custom);
        Box::pin(async move {
            deletion.await;
            if is_last && steps.join(OURS).exists() {
                let _ = tokio::fs::remove_dir_all(steps).await;
            }
        })
    }

    fn close(&self, machine: &RunMachine) -> BoxFuture<'static, anyhow::Result<Vec<String>>> {
        let (record, anchor) = (machine.record(), files_anchor(&self.header.id));
        // A Resource's files are part of its debt.
        let frees_files = has_anchor(record) && record.debts().is_empty();
        let (executor, everything) =
            (self.run.as_ref().map(|it| it.executor.clone()), record.deleted);
        Box::pin(async move {
            let Some(executor) = executor else { return Ok(Vec::new()) };
            let kept = executor.close(everything).await?;
            if frees_files && kept.is_empty() {
                Owner::dissolve(&executor.connection, &anchor).await?;
            }
            Ok(kept)
        })
    }
}

//! Acts on what has been recorded, and removes what is no longer needed.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams};
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::parcels::Holder;
use testrig_kube::requests::{RETRY_PAUSE, explain, patiently};
use testrig_step::clock::now;
use testrig_step::executor::Executor;

use super::World;
use super::group::Group;
use super::member::{Member, Uid};
use super::steps::{News, OURS};
use crate::custom::{Custom, files_anchor};
use crate::vault::Vault;

impl Group {
    pub fn act(&mut self, world: &mut World) {
        let is_ending = self.engine.running() == 0
            && self.run.as_ref().is_some_and(|run| !run.status.at_rest && !run.is_closing);
        if is_ending {
            self.active
                .extend(self.members.iter().filter(|it| it.1.has_vault).map(|it| it.0.clone()));
        }
        for uid in std::mem::take(&mut self.active) {
            let Some(member) = self.members.get(&uid) else { continue };
            if self.unrecorded.contains(&uid) || member.is_at_chores {
                self.active.insert(uid);
            } else if self.has_chores(member) {
                self.begin_chores(&uid, world);
            } else if member.is_running() && !member.is_attended {
                self.attend(&uid, world);
            }
        }
        let closes = is_ending && self.chores == 0 && self.unrecorded.is_empty();
        // A Resource's files are part of its debt.
        let frees_files =
            closes && self.plan.has_stored_files() && self.states_as_record().debts().is_empty();
        if let Some(run) = self.run.as_mut().filter(|_| closes) {
            run.is_closing = true;
            let (executor, everything) = (run.executor.clone(), run.status.deletion.is_some());
            let anchor = files_anchor(&self.header.id);
            let close = async move {
                let kept = executor.close(everything).await?;
                if frees_files && kept.is_empty() {
                    Holder::dissolve(&executor.connection, &anchor).await?;
                }
                Ok(kept)
            };
            world.spawn(&self.header.id, async move { News::Closed(close.await) });
        }
    }

    pub fn keeps_jobs_of(&self, member: &Member) -> bool {
        self.header.options.no_cleanup || member.custom.object.agent().keep_running
    }

    fn must_sweep(&self, member: &Member) -> bool {
        let is_deleted = member.custom.is_deleted()
            || self.run.as_ref().is_some_and(|run| run.status.deletion.is_some());
        member.has_jobs && !member.is_running() && (is_deleted || !self.keeps_jobs_of(member))
    }

    fn must_forget(&self, member: &Member) -> bool {
        member.has_vault && !self.needs_memory_of(member)
    }

    pub fn has_chores(&self, member: &Member) -> bool {
        member.ended.is_some() || self.must_sweep(member) || self.must_forget(member)
    }

    fn begin_chores(&mut self, uid: &str, world: &mut World) {
        let member = &self.members[uid];
        let jobs = self.must_sweep(member).then(|| steps_of(&member.custom));
        let vault = self.must_forget(member).then(|| Vault::of(&world.connection, &member.custom));
        let Some(member) = self.members.get_mut(uid) else { return };
        member.has_jobs &= jobs.is_none();
        member.has_vault &= vault.is_none();
        member.is_at_chores = true;
        self.chores += 1;
        let (ended, connection, uid) = (member.ended.take(), world.connection.clone(), uid.into());
        world.spawn(&self.header.id, async move {
            if let Some((executor, step, status)) = ended.map(|ended| *ended) {
                executor.release(&step, status).await;
            }
            if let Some(jobs) = jobs {
                insist("delete Jobs", || sweep(&connection, &jobs)).await;
            }
            if let Some(vault) = vault {
                insist("delete a Secret", || vault.forget()).await;
            }
            News::ChoresDone(uid)
        });
    }

    pub fn finish_chores(&mut self, uid: Uid) {
        if let Some(member) = self.members.get_mut(&uid) {
            member.is_at_chores = false;
            self.chores -= 1;
            self.unrecorded.insert(uid.clone());
            self.active.insert(uid);
        }
    }

    pub fn finish_closing(&mut self, closed: anyhow::Result<Vec<String>>) {
        self.rebuild();
        let owes = !self.states_as_record().debts().is_empty();
        let Some(run) = &mut self.run else { return };
        let status = &mut run.status;
        (run.is_closing, status.at_rest) = (false, true);
        status.ended.get_or_insert_with(now);
        status.leftover = closed.as_ref().err().map(|error| format!("{error:#}"));
        status.kept = closed.unwrap_or_default();
        status.released = status.deletion.is_some() && !owes;
        self.is_stale = true;
    }

    /// The object is gone. If it had no finalizer, or lost it by force, it may leave a step behind.
    pub fn dismiss(&mut self, uid: &str, world: &mut World) {
        let Some(member) = self.members.remove(uid) else { return };
        self.is_stale = true;
        self.unrecorded.remove(uid);
        self.chores -= usize::from(member.is_at_chores);
        member.cancel.request("Cancelled: it was deleted".into());
        let steps = world.steps_folder(&member.custom);
        // A run's evidence stays while any of its objects does, and until its last step has ended.
        let is_last = self.run.is_none() || self.members.is_empty();
        let writers = is_last.then(|| member.evidence_writers.clone());
        let jobs = (member.has_finalizer || member.is_running()).then(|| steps_of(&member.custom));
        let connection = world.connection.clone();
        world.tasks.spawn(async move {
            if let Some(jobs) = jobs {
                insist("delete Jobs", || sweep(&connection, &jobs)).await;
            }
            let Some(writers) = writers else { return };
            writers.closed().await;
            if steps.join(OURS).exists() {
                let _ = tokio::fs::remove_dir_all(steps).await;
            }
        });
    }
}

fn steps_of(custom: &Custom) -> ListParams {
    let steps = labels::steps_of(&custom.run_of_steps());
    ListParams::default().labels(&format!("{steps},{}={}", labels::NAME, custom.object.name))
}

async fn sweep(connection: &Connection, steps: &ListParams) -> kube::Result<()> {
    let (jobs, secrets) = (connection.api::<Job>(), connection.api::<Secret>());
    let params = DeleteParams::background();
    patiently(|| jobs.delete_collection(&params, steps)).await?;
    patiently(|| secrets.delete_collection(&params, steps)).await.map(drop)
}

async fn insist<F: Future<Output = kube::Result<()>>>(what: &str, request: impl Fn() -> F) {
    while let Err(error) = request().await {
        tracing::warn!("cannot {what}: {}", explain(&error));
        tokio::time::sleep(10 * RETRY_PAUSE).await;
    }
}

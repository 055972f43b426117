//! Has the controller pay a run's debts, and then removes the run's objects.

use anyhow::ensure;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use testrig_controller::custom::{ABANDON, APPLIED, Custom, DELETE, IMAGE, Kind};
use testrig_controller::query;
use testrig_controller::status::RunStatus;
use testrig_kube::connection::Connection;
use testrig_kube::requests::{failed_to, or_already, patiently};
use testrig_step::clock::now;

use super::mirror::{self, Fetched, Wanted};
use super::{follow, submit};
use crate::cli::Globals;
use crate::runs::{Life, Run};
use crate::state::new_run_id;
use crate::terminal::{Terminal, say};

/// Leaves `run` as the deletion left it. With `abandon`, what cannot be destroyed is given up.
pub async fn run(globals: &Globals, run: &mut Run, abandon: bool) -> anyhow::Result<()> {
    ensure!(run.id() != APPLIED, "these objects belong to no run; use `kubectl delete`");
    let connection = match super::reload(globals, run).await {
        Err(error) if abandon => {
            say(&format!("warning: {error:#}"));
            return give_up(globals, run).await;
        }
        reloaded => reloaded?,
    };
    let _ = std::fs::remove_file(run.folder.unfetched());
    let has_objects = run.remote.as_ref().is_some_and(|remote| !remote.customs.is_empty());
    // With nothing owed and nothing running, the controller need not even be there.
    if has_objects && run.life != Life::Abandoned && (run.needs_deleting() || has_finalizers(run)) {
        let namespace = connection.namespace();
        ensure!(
            submit::lease(&connection).await?.is_some(),
            "the namespace {namespace} has no controller; run `testrig install -n {namespace}`"
        );
        let terminal = Terminal::new(globals, run.record.plan.clone());
        let paid = pay(globals, run, &connection, &terminal, abandon).await;
        terminal.close();
        paid?;
    }
    let fetched = match has_objects {
        true => mirror::fetch(globals, run, Wanted::everything()).await,
        false => Fetched::All,
    };
    // No controller can pay for a Resource whose object is gone.
    let is_hopeless = |debts: Vec<_>| {
        !debts.is_empty() && debts.iter().all(|it| run.record.vanished.contains(it))
    };
    if run.life != Life::Abandoned
        && run.needs_deleting()
        && !(abandon && is_hopeless(run.record.debts()))
    {
        return Ok(());
    }
    // The copy is about to be all that is left.
    super::save(&globals.state_folder()?, run).await?;
    if fetched == Fetched::NotYet && !abandon {
        std::fs::write(run.folder.unfetched(), "")?;
        anyhow::bail!(
            "its debts are paid, but its objects stay, since its evidence could not be fetched; \
             try again when the controller runs, or add --abandon to give that up"
        );
    }
    remove_objects(&connection, run.id()).await?;
    give_up(globals, run).await
}

fn has_finalizers(run: &Run) -> bool {
    run.remote.iter().flat_map(|remote| remote.customs.values()).any(Custom::has_finalizer)
}

async fn pay(
    globals: &Globals,
    run: &mut Run,
    connection: &Connection,
    terminal: &Terminal,
    abandon: bool,
) -> anyhow::Result<()> {
    loop {
        let request = new_run_id();
        ask(connection, run.id(), json!({DELETE: request, IMAGE: globals.testrig_image})).await?;
        let is_done = |run: &RunStatus| run.at_rest && run.deletion.as_ref() == Some(&request);
        follow::until(globals, run, connection, terminal, is_done).await;
        let is_stuck = |custom: &&Custom| {
            custom.status.as_ref().is_some_and(|status| status.history.state.is_stuck())
        };
        let customs = run.remote.iter().flat_map(|remote| remote.customs.values());
        let stuck = Vec::from_iter(customs.filter(is_stuck));
        if !abandon || stuck.is_empty() {
            return Ok(());
        }
        for custom in stuck {
            annotate(connection, custom.kind, custom.name(), json!({ABANDON: "true"})).await?;
        }
    }
}

async fn give_up(globals: &Globals, run: &mut Run) -> anyhow::Result<()> {
    for event in run.record.giving_up(now()) {
        run.record.apply(&event);
    }
    run.life = Life::Ended;
    super::save(&globals.state_folder()?, run).await
}

/// Annotates the run's first object, which speaks for all.
pub async fn ask(connection: &Connection, run: &str, annotations: Value) -> anyhow::Result<()> {
    match super::customs(connection, &Kind::BOTH, &query::selector(run)).await?.first() {
        Some(first) => annotate(connection, first.kind, first.name(), annotations).await,
        None => Ok(()),
    }
}

pub async fn annotate(
    connection: &Connection,
    kind: Kind,
    name: &str,
    annotations: Value,
) -> anyhow::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let (api, params) = (kind.api(connection), PatchParams::default());
    or_already(patiently(|| api.patch_metadata(name, &params, &patch)).await, 404)
        .map_err(failed_to(format!("annotate the {} {name}", kind.name())))
}

pub async fn remove_objects(connection: &Connection, run: &str) -> anyhow::Result<()> {
    let (params, ours) =
        (DeleteParams::default(), ListParams::default().labels(&query::selector(run)));
    for kind in Kind::BOTH {
        let api = kind.api(connection);
        or_already(patiently(|| api.delete_collection(&params, &ours)).await, 404)
            .map_err(failed_to(format!("delete the run's {}", kind.plural())))?;
    }
    Ok(())
}

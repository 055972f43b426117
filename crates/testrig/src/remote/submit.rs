//! Hands a run to the controller.

use std::collections::HashMap;
use std::io::Write;
use std::process::ExitCode;

use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::Value;
use testrig_controller::custom::{self, Custom, GROUP, files_anchor};
use testrig_controller::{NAME, excerpt};
use testrig_core::plan::Index;
use testrig_core::record::{Record, format_version};
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::parcels::{self, Owner, Package};
use testrig_kube::requests::{code, failed_to, patiently};
use testrig_kube::rights::{self, Right};
use testrig_step::perform::Earlier;

use super::{delete, follow};
use crate::cli::Globals;
use crate::exit::{self, Exit, Failure};
use crate::interrupts::Interrupts;
use crate::reports::ReportArgs;
use crate::runs::{self, Life, Run};
use crate::secret_env;
use crate::state::vault::Vault;
use crate::terminal::say;

const AT_ONCE: usize = 16;
const OBJECT_VERBS: &[&str] = &["create", "list", "watch", "patch", "deletecollection"];
const RIGHTS: &[Right] = &[
    Right { group: GROUP, resource: "tests", verbs: OBJECT_VERBS },
    Right { group: GROUP, resource: "resources", verbs: OBJECT_VERBS },
    Right { group: "coordination.k8s.io", resource: "leases", verbs: &["get"] },
    Right { group: "", resource: "pods", verbs: &["list"] },
    Right { group: "", resource: "pods/exec", verbs: &["create", "get"] },
];

/// Submits a new run and follows it to its end, or without `reports` only prints its id.
pub async fn run(
    globals: &Globals,
    record: Record,
    connection: &Connection,
    files: Vec<Package>,
    inherited: HashMap<Index, Earlier>,
    reports: Option<&ReportArgs>,
) -> Exit {
    let for_files = if custom::has_anchor(&record) { parcels::RIGHTS } else { &[] };
    rights::check(connection, &[RIGHTS, for_files].concat()).await?;
    if lease(connection).await?.is_none() {
        let namespace = connection.namespace();
        return Err(Failure::Trouble(anyhow::anyhow!(
            "the namespace {namespace} has no controller; run `testrig install -n {namespace}`"
        )));
    }
    let state = globals.state()?;
    runs::mention_abandoned(globals, &state, None).await;
    let interrupts = Interrupts::listen()?;
    // While the journal is held, others know that objects are still to come.
    let (folder, journal) = state.create(&record, &[])?;
    let submitted = tokio::select! {
        submitted = submit(&record, connection, files, &inherited, &interrupts) => submitted,
        () = interrupts.second() => return Ok(exit::INTERRUPTED.into()),
    };
    if !matches!(submitted, Ok(true)) {
        // The controller starts nothing of a run that is not whole.
        delete::remove_objects(connection, &record.header.id).await?;
        super::free_files(connection, &record).await?;
        std::fs::remove_dir_all(folder.path())?;
        submitted?;
        say("Interrupted: nothing was started.");
        return Ok(exit::INTERRUPTED.into());
    }
    let _ = std::fs::remove_dir_all(folder.archives());
    // Its absence tells later commands that the run was submitted whole.
    Vault::of(&folder).clear();
    drop(journal);
    let Some(reports) = reports else {
        writeln!(std::io::stdout(), "{}", record.header.id)?;
        return Ok(ExitCode::SUCCESS);
    };
    let mut run = Run { record, folder, life: Life::Running, remote: None };
    let fetched = follow::to_the_end(globals, &mut run, connection, &interrupts).await;
    let code = reports.conclude(&reports.assemble(globals, run));
    let is_too_green = code == ExitCode::SUCCESS && !reports.can_be_whole(fetched);
    Ok(if is_too_green { exit::INCONCLUSIVE.into() } else { code })
}

pub(super) async fn lease(connection: &Connection) -> anyhow::Result<Option<Lease>> {
    let leases = connection.api::<Lease>();
    patiently(|| leases.get_opt(NAME)).await.map_err(failed_to("look for the controller"))
}

/// Returns false if it was interrupted.
async fn submit(
    record: &Record,
    connection: &Connection,
    files: Vec<Package>,
    inherited: &HashMap<Index, Earlier>,
    interrupts: &Interrupts,
) -> anyhow::Result<bool> {
    let run = &record.header.id;
    let mut owner = None;
    if custom::has_anchor(record) {
        let variables = secret_env::variables(&record.header.settings);
        let data = variables.map(|(name, value)| (name.clone(), ByteString(value))).collect();
        let anchor =
            Owner::anchor(connection, &files_anchor(run), (labels::RUN, run), data).await?;
        owner.insert(anchor).send(&files).await?;
    }
    drop(files);
    let resources = record.plan.objects().iter().filter(|object| !object.is_test()).count();
    let version = format_version(&record.header, record.plan.objects());
    let create = |index: Index| async move {
        // With too many cases to hand over, the test runs them all.
        let inherited = inherited.get(&index).and_then(|earlier| excerpt::pack(&earlier.cases));
        let (kind, object) = custom::submission(record, (version, resources), index, inherited)?;
        let (api, params) = (kind.api(connection), PostParams::default());
        let created = match patiently(|| api.create(&params, &object)).await {
            Err(error) if code(&error) == Some(409) => return Ok(None),
            created => created.map_err(failed_to(format!(
                "create the {} {}",
                kind.name(),
                object.name_any()
            )))?,
        };
        // The API server silently drops a field that its CRD lacks.
        if let Some(field) = dropped_field(&object.data["spec"], &created.data["spec"]) {
            anyhow::bail!(
                "the cluster's CRDs have no `{field}`; update them with `testrig install`"
            );
        }
        let (created, planned) = (Custom::read(kind, created), record.plan.object(index));
        // The files stay while the run's record does, and while any destroy may need them.
        Ok((index == 0 || !planned.is_test() && planned.files.is_some())
            .then(|| created.as_owner()))
    };
    let mut sent = 0;
    let indices =
        record.plan.indices().take_while(|_| !interrupts.has_come()).inspect(|_| sent += 1);
    // Each request is seen through, so that none arrives after the clean-up.
    let results: Vec<_> =
        stream::iter(indices).map(create).buffer_unordered(AT_ONCE).collect().await;
    let owners =
        results.into_iter().filter_map(Result::transpose).collect::<anyhow::Result<Vec<_>>>()?;
    if let Some(owner) = owner {
        owner.tie_to(&owners).await?;
    }
    Ok(sent == record.plan.objects().len())
}

/// A field of `spec` or of its agent that was `sent` and not `stored`.
fn dropped_field<'a>(sent: &'a Value, stored: &Value) -> Option<&'a String> {
    [(sent, stored), (&sent["agent"], &stored["agent"])].into_iter().find_map(|(sent, stored)| {
        let mut fields = sent.as_object()?.iter().filter(|(_, value)| !value.is_null());
        fields.find_map(|(field, _)| stored.get(field).is_none().then_some(field))
    })
}

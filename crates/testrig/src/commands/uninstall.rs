use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use testrig_controller::custom::{Custom, Kind};
use testrig_controller::installation::{
    ADMIN_ROLE, ANCHOR, POD_LABEL, REMOVED, admin_role, resource_of,
};
use testrig_controller::{NAME, crd};
use testrig_kube::connection::Connection;
use testrig_kube::parcels::Owner;
use testrig_kube::requests::{PATIENCE, code, failed_to, once, or_already, patiently};

use crate::cli::Globals;
use crate::exit::{Exit, Failure};
use crate::remote;
use crate::terminal::say;

const POLL: Duration = Duration::from_millis(200);
const NAMES_SHOWN: usize = 10;

/// Remove the controller from one namespace; refuses while resources exist or steps run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig uninstall -n tests")]
pub struct Args {
    /// Also remove the CRDs, if no namespace has a Test or Resource
    #[arg(long)]
    crds: bool,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let connection = Connection::open(&globals.target()).await?;
    let namespace = connection.namespace();
    let customs = remote::customs(&connection, &Kind::BOTH, "").await?;
    let needy = customs.iter().filter(|custom| custom.needs_controller()).take(NAMES_SHOWN);
    let describe = |custom: &Custom| format!("{} {}", custom.kind.name(), custom.name());
    let needy = Vec::from_iter(needy.map(describe)).join(", ");
    if !needy.is_empty() {
        return Err(Failure::bad_input(format!(
            "the controller still answers for {needy}; first run `testrig delete --all --on \
             controller -n {namespace}`, or `kubectl delete` them"
        )));
    }
    for (group, version, kind) in REMOVED {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::default_namespaced_with(connection.client.clone(), &resource);
        delete(&api, NAME).await.map_err(failed_to(format!("delete the {kind} {NAME}")))?;
        // A controller that still runs would make its lease again.
        tokio::time::timeout(PATIENCE, until_no_pods(&connection))
            .await
            .context("the controller's pods do not go away")??;
    }
    remove_programs(&connection).await?;
    say(&format!("The controller is removed from the namespace {namespace}."));
    if let Ok(Some(_)) = once(connection.api::<PersistentVolumeClaim>().get_opt(NAME)).await {
        say(&format!("Logs and artifacts stay until `kubectl -n {namespace} delete pvc {NAME}`."));
    }
    if args.crds {
        remove_definitions(&connection).await?;
        say("The CRDs are removed.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn remove_programs(connection: &Connection) -> anyhow::Result<()> {
    Owner::dissolve(connection, ANCHOR).await?;
    // Those that `install --dry-run` printed.
    let (secrets, printed) =
        (connection.api::<Secret>(), ListParams::default().labels(&format!("{POD_LABEL}={NAME}")));
    let params = DeleteParams::default();
    let deleted = patiently(|| secrets.delete_collection(&params, &printed)).await;
    deleted.map(drop).map_err(failed_to("delete the controller's Secrets"))
}

async fn delete(api: &Api<DynamicObject>, name: &str) -> kube::Result<()> {
    let params = DeleteParams::background();
    or_already(patiently(|| api.delete(name, &params)).await, 404)
}

async fn until_no_pods(connection: &Connection) -> anyhow::Result<()> {
    let (pods, ours) =
        (connection.api::<Pod>(), ListParams::default().labels(&format!("{POD_LABEL}={NAME}")));
    while !patiently(|| pods.list_metadata(&ours))
        .await
        .map_err(failed_to("list pods"))?
        .items
        .is_empty()
    {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

async fn remove_definitions(connection: &Connection) -> anyhow::Result<()> {
    let one = ListParams::default().limit(1);
    for kind in Kind::BOTH {
        let everywhere =
            Api::<DynamicObject>::all_with(connection.client.clone(), &kind.resource());
        let found = match patiently(|| everywhere.list_metadata(&one)).await {
            Err(error) if code(&error) == Some(404) => continue,
            listed => listed.map_err(failed_to(format!("list all {}", kind.plural())))?,
        };
        if let Some(object) = found.items.first() {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            return Err(anyhow!(
                "the CRDs are kept, because the namespace {namespace} has the {} {name}; see \
                 `kubectl get testrig --all-namespaces`",
                kind.name()
            ));
        }
    }
    for kind in Kind::BOTH {
        let api = Api::all_with(connection.client.clone(), &resource_of(&crd::definition(kind)));
        delete(&api, &crd::name(kind)).await.map_err(failed_to("delete the CRDs"))?;
    }
    let roles = Api::all_with(connection.client.clone(), &resource_of(&admin_role()));
    or_already(delete(&roles, ADMIN_ROLE).await, 403)
        .map_err(failed_to(format!("delete the ClusterRole {ADMIN_ROLE}")))
}

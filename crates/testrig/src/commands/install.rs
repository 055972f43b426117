use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Api;
use kube::api::{DynamicObject, ListParams, ObjectMeta, Patch, PatchParams};
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};
use testrig_controller::custom::Kind;
use testrig_controller::installation::{
    ADMIN_ROLE, ANCHOR, Installation, POD_LABEL, admin_role, resource_of,
};
use testrig_controller::{NAME, crd};
use testrig_core::duration::Period;
use testrig_core::quantity::Quantity;
use testrig_core::record::Settings;
use testrig_core::yaml;
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::parcels::{self, Owner, Package};
use testrig_kube::requests::{RETRY_PAUSE, code, failed_to, is_missing, once, patiently};
use testrig_kube::rights::{self, OPTIONAL};
use testrig_kube::tenancy::Tenancy;

use super::controller::{Policy, programs_of_controller, send};
use crate::cli::{Globals, PlatformOptions};
use crate::exit::Exit;
use crate::terminal::say;

const CRD_POLL: Duration = Duration::from_millis(100);

/// Install or update the controller in one namespace, and wait until it is ready
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig install -n tests --storage 20Gi")]
pub struct Args {
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    platform: PlatformOptions,
    /// Keep logs and artifacts on a PersistentVolumeClaim of this size
    #[arg(long, value_name = "SIZE")]
    storage: Option<Quantity>,
    /// The claim's StorageClass [default: the cluster's]
    #[arg(long, value_name = "NAME", requires = "storage")]
    storage_class: Option<String>,
    /// How many pods; one leads, and the others stand by
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    replicas: u16,
    /// How long to wait for it to be ready
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Period,
    /// Only the CRDs and a ClusterRole, so that the admins of namespaces can install into them
    #[arg(long)]
    crds_only: bool,
    /// Print the YAML, and contact no cluster
    #[arg(long)]
    dry_run: bool,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let connection =
        if args.dry_run { None } else { Some(Connection::open(&globals.target()).await?) };
    let mut settings =
        Settings { testrig_image: globals.testrig_image().into(), ..Settings::default() };
    let packages = match args.crds_only {
        true => Vec::new(),
        false => programs_of_controller(connection.as_ref(), &mut settings).await?,
    };
    let mut installation = Installation {
        namespace: globals.namespace.clone(),
        testrig_image: settings.testrig_image,
        programs: settings.programs,
        default_image: args.policy.default_image,
        service_accounts: args.policy.service_accounts,
        replicas: args.replicas,
        storage: args.storage,
        storage_class: args.storage_class,
        run_as_user: args.platform.run_as_user,
        job_labels: args.platform.job_labels,
        tenancy: Tenancy::default(),
    };
    let Some(connection) = connection else {
        return print((!args.crds_only).then_some(installation), packages);
    };
    let install = async {
        let [tests, resources] = Kind::BOTH.map(|kind| define(&connection, kind));
        tokio::try_join!(tests, resources)?;
        if args.crds_only {
            empower_admins(&connection).await?;
            return Ok("The CRDs are installed.".into());
        }
        connection.ensure_namespace().await?;
        let is_first = is_missing(&connection.api::<Secret>(), ANCHOR).await;
        let owner = send(&connection, &packages).await;
        if owner.is_err() && is_first {
            let _ = Owner::dissolve(&connection, ANCHOR).await;
        }
        let owner = owner?;
        // Nobody may grant a right that they lack.
        let mut optional = Vec::new();
        for &right in OPTIONAL.iter().chain(testrig_controller::installation::REAPING) {
            optional
                .extend(rights::missing(&connection, &[right]).await?.is_empty().then_some(right));
        }
        installation.tenancy = Tenancy::read(&connection.client, connection.namespace()).await;
        for object in installation.objects(&optional) {
            let api =
                Api::default_namespaced_with(connection.client.clone(), &resource_of(&object));
            let kind = resource_of(&object).kind;
            patiently(|| apply(&api, NAME, &object))
                .await
                .map_err(failed_to(format!("apply the {kind} {NAME}")))?;
        }
        while await_condition(connection.api(), NAME, is_rolled_out).await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        // No earlier controller is left to use what was sent for it.
        if !is_first {
            let current = Vec::from_iter(packages.iter().map(|package| &package.parcel));
            parcels::leave_to_jobs(&connection, &current).await?;
            match owner {
                Some(owner) => owner.release(&current).await?,
                None => Owner::dissolve(&connection, ANCHOR).await?,
            }
        }
        anyhow::Ok(format!("The controller is ready in the namespace {}.", connection.namespace()))
    };
    match tokio::time::timeout(args.timeout.0, install).await {
        Ok(installed) => say(&installed?),
        Err(_) => {
            let (limit, namespace) = (args.timeout, connection.namespace());
            let cause = hindrance(&connection).await.unwrap_or("no reason is given".into());
            let advice =
                format!("see `kubectl -n {namespace} describe pods -l {POD_LABEL}={NAME}`");
            return Err(
                anyhow!("the controller is not ready after {limit}: {cause}; {advice}").into()
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Without an `installation`, only the CRDs.
fn print(mut installation: Option<Installation>, mut packages: Vec<Package>) -> Exit {
    // Printed Secrets can name no owner, so runs must not take them for ones that they share.
    let programs = installation.iter_mut().flat_map(|it| &mut it.programs);
    let parcels = programs.flat_map(|it| it.helper.values_mut().chain(it.whole.values_mut()));
    for parcel in parcels.chain(packages.iter_mut().map(|package| &mut package.parcel)) {
        parcel.kind.insert_str(0, "installed-");
    }
    let mut objects = Vec::from(Kind::BOTH.map(crd::definition));
    objects.extend(installation.is_none().then(admin_role));
    if let Some(installation) = installation {
        let labels = [(labels::MANAGED_BY, labels::TESTRIG), (POD_LABEL, NAME)];
        let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
        let metadata =
            ObjectMeta { namespace: installation.namespace.clone(), labels, ..Default::default() };
        objects.extend(packages.iter().flat_map(|it| it.secrets(&metadata)).map(|it| json!(it)));
        objects.extend(installation.objects(&[]));
    }
    for object in objects {
        let text = yaml::to_string(&object).context("cannot write YAML")?;
        write!(std::io::stdout(), "---\n{text}")?;
    }
    if !packages.is_empty() {
        say("note: this holds testrig itself, so apply it with `kubectl apply --server-side`");
    }
    Ok(ExitCode::SUCCESS)
}

async fn apply(api: &Api<DynamicObject>, name: &str, object: &Value) -> kube::Result<()> {
    let params = PatchParams::apply(labels::TESTRIG).force();
    api.patch_metadata(name, &params, &Patch::Apply(object)).await.map(drop)
}

async fn empower_admins(connection: &Connection) -> anyhow::Result<()> {
    let role = admin_role();
    let roles = Api::all_with(connection.client.clone(), &resource_of(&role));
    match once(apply(&roles, ADMIN_ROLE, &role)).await {
        Err(error) if code(&error) == Some(403) => {
            say(&format!(
                "note: you may not apply the ClusterRole {ADMIN_ROLE}, so the admins of namespaces get no rights from it"
            ));
            Ok(())
        }
        applied => applied.map_err(failed_to(format!("apply the ClusterRole {ADMIN_ROLE}"))),
    }
}

/// Applies a CRD, and waits until its objects are served.
async fn define(connection: &Connection, kind: Kind) -> anyhow::Result<()> {
    let (definition, name) = (crd::definition(kind), crd::name(kind));
    let definitions = Api::all_with(connection.client.clone(), &resource_of(&definition));
    let (objects, one) = (kind.api(connection), ListParams::default().limit(1));
    let is_served = || async {
        once(objects.list_metadata(&one)).await.err().is_none_or(|it| code(&it) != Some(404))
    };
    match once(apply(&definitions, &name, &definition)).await {
        // The owner of a namespace can install into it once someone else has added the CRDs.
        Err(error) if code(&error) == Some(403) && is_served().await => {
            say(&format!("note: you may not update the CRD {name}, so it stays as it is"));
        }
        applied => applied.map_err(failed_to(format!("apply the CRD {name}")))?,
    }
    while !is_served().await {
        tokio::time::sleep(CRD_POLL).await;
    }
    Ok(())
}

fn is_rolled_out(deployment: Option<&Deployment>) -> bool {
    let Some(Deployment { metadata, spec: Some(spec), status: Some(status) }) = deployment else {
        return false;
    };
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    status.observed_generation >= metadata.generation && counts == [spec.replicas; 3]
}

/// What Kubernetes says is keeping the controller's pod from being ready.
async fn hindrance(connection: &Connection) -> Option<String> {
    let ours = ListParams::default().labels(&format!("{POD_LABEL}={NAME}"));
    let pods = once(connection.api::<Pod>().list(&ours)).await.ok()?;
    let of_pod = |pod: Pod| {
        let status = pod.status?;
        let of_container = [status.init_container_statuses, status.container_statuses]
            .into_iter()
            .flatten()
            .flatten()
            .find_map(|container| {
                let last_words = container.last_state.and_then(|state| state.terminated?.message);
                last_words.or(container.state?.waiting?.message)
            });
        of_container.or_else(|| status.conditions?.into_iter().find_map(|it| it.message))
    };
    if let Some(cause) = pods.into_iter().find_map(of_pod) {
        return Some(cause);
    }
    let deployment = once(connection.api::<Deployment>().get(NAME)).await.ok()?;
    deployment.status?.conditions?.into_iter().find(|it| it.type_ == "ReplicaFailure")?.message
}

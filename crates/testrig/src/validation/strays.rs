//! Namespaces that AICR's images made to try a GPU in, and did not remove.

use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use testrig_core::outcome::Millis;
use testrig_kube::connection::Connection;
use testrig_kube::requests::once;
use testrig_report::model::Leftover;
use testrig_validation::contract::GPU_TEST_LABEL;

/// Those made since `start`, as far as the user may see. Nothing ties one to a run, so they are
/// only named.
pub async fn since(connection: &Connection, start: Millis) -> Vec<Leftover> {
    let api = Api::<Namespace>::all(connection.client.clone());
    let labelled = once(api.list_metadata(&ListParams::default().labels(GPU_TEST_LABEL))).await;
    let strays = labelled.into_iter().flatten().filter(|it| {
        let created = it.creation_timestamp().map_or(0, |time| time.0.as_second());
        it.metadata.deletion_timestamp.is_none() && created >= (start / 1000) as i64
    });
    let reason = "it may hold a GPU, but may be another run's; if not, delete it with kubectl";
    strays
        .map(|it| Leftover { name: format!("Namespace {}", it.name_any()), reason: reason.into() })
        .collect()
}

//! Lists and watches Tests and Resources together.

use std::collections::HashSet;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::requests::{RETRY_PAUSE, patiently};

use crate::custom::{APPLIED, Custom, Kind};

/// Small pages keep memory low, since a status can be large.
const PAGE: u32 = 50;

/// The label selector for a run's objects.
pub fn selector(run: &str) -> String {
    if run == APPLIED { format!("!{}", labels::RUN) } else { format!("{}={run}", labels::RUN) }
}

/// The objects of these `kinds` that `selector` matches, in the order of their plans.
pub async fn list(
    connection: &Connection,
    kinds: &[Kind],
    selector: &str,
) -> kube::Result<Vec<Custom>> {
    let mut customs = Vec::new();
    for &kind in kinds {
        let api = kind.api(connection);
        let mut params = ListParams::default().labels(selector).limit(10 * PAGE);
        loop {
            let page = patiently(|| api.list(&params)).await?;
            customs.extend(page.items.into_iter().map(|item| Custom::read(kind, item)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    customs.sort_by_cached_key(Custom::place);
    Ok(customs)
}

/// News from [`watch`]. An object is named by its uid.
pub enum Change {
    Seen(Box<Custom>),
    Gone(String),
    /// These uids are all that there are of the kind.
    Listed(Kind, HashSet<String>),
    Failed(watcher::Error),
}

/// Every change to the objects that `selector` matches. It recovers from failures by itself.
pub fn watch(
    connection: &Connection,
    kinds: &[Kind],
    selector: &str,
) -> BoxStream<'static, Change> {
    let of_kind = |&kind: &Kind| {
        let config = watcher::Config::default().labels(selector).page_size(PAGE);
        let mut listed = HashSet::new();
        let events = watcher(kind.api(connection), config).backoff(Steady);
        let changes = events.filter_map(move |event| {
            let seen = |object| Some(Change::Seen(Box::new(Custom::read(kind, object))));
            std::future::ready(match event {
                Ok(watcher::Event::Init) => {
                    listed.clear();
                    None
                }
                Ok(watcher::Event::InitApply(object)) => {
                    listed.extend(object.metadata.uid.clone());
                    seen(object)
                }
                Ok(watcher::Event::InitDone) => {
                    Some(Change::Listed(kind, std::mem::take(&mut listed)))
                }
                Ok(watcher::Event::Apply(object)) => seen(object),
                Ok(watcher::Event::Delete(object)) => object.metadata.uid.map(Change::Gone),
                Err(error) => Some(Change::Failed(error)),
            })
        });
        changes.boxed()
    };
    stream::select_all(kinds.iter().map(of_kind)).boxed()
}

/// A growing pause would keep a run waiting long after the API server is back.
struct Steady;

impl Iterator for Steady {
    type Item = Duration;

    fn next(&mut self) -> Option<Self::Item> {
        Some(2 * RETRY_PAUSE)
    }
}

impl kube::runtime::utils::Backoff for Steady {
    fn reset(&mut self) {}
}

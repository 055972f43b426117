//! A run's debts, kept in its namespace so that another machine can pay them.
//!
//! One Secret says that the run exists and whether its driver lives. Each resource that may exist
//! has another, since its outputs alone can fill half of one.

mod drawer;
mod entry;
mod heartbeat;
mod loans;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use testrig_core::format::Format;
use testrig_core::names::{self, LABEL_LIMIT};
use testrig_core::object::Object;
use testrig_core::outcome::Millis;
use testrig_core::problem::excerpt;
use testrig_core::record::{Header, format_version};
use testrig_core::state::State;
use testrig_step::memory::Memory;
use testrig_step::{clock, processes};

use crate::connection::Connection;
use crate::labels;
use crate::packed::{pack, unpack};
use crate::parcels::Owner;
use crate::requests::{code, failed_to, once, or_already, patiently};
pub use drawer::Drawer;
pub use entry::{Entry, Illegible};
pub use heartbeat::Heartbeat;
pub use loans::Loans;

/// How often a driver calls [`Ledger::beat`].
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// A driver that has been silent for this long, by the API server's clock, is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(60);
const FORMAT: Format = Format { name: "ledger", newest: 2 };
const KEY: &str = "ledger.json.gz";
const VERSION: &str = "testrig.dev/format";
/// The driver's process, or nothing once it has ended.
const DRIVER: &str = "testrig.dev/driver";
const BEAT: &str = "testrig.dev/heartbeat";
const STOP: &str = "testrig.dev/stop";
static PATCH: LazyLock<PatchParams> = LazyLock::new(PatchParams::default);

/// All that it takes to destroy one resource. A stored format.
#[derive(Serialize, Deserialize)]
pub struct Debt {
    pub object: Object,
    pub state: State,
    pub memory: Memory,
}

/// What has become of a run's last driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Alive,
    Ended,
    Vanished,
}

/// What a heartbeat finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beat {
    Renewed,
    /// It is renewed, and someone waits to delete the run.
    AskedToStop,
    /// Another driver has the run, or has deleted it.
    TakenOver,
}

/// One run's Secrets. Every write is safe to repeat.
#[derive(Clone)]
pub struct Ledger {
    secrets: Api<Secret>,
    run: String,
    /// Of the run's format.
    version: u32,
    lenders: Vec<String>,
    /// The run as a user of parcels, once it is entered.
    owner: Option<Owner>,
}

impl Ledger {
    /// Makes no request; see [`Ledger::open`].
    pub fn new(connection: &Connection, run: &str) -> Self {
        Self {
            secrets: connection.api(),
            run: run.to_owned(),
            version: 1,
            lenders: Vec::new(),
            owner: None,
        }
    }

    /// Enters the run, with this process as its driver.
    pub async fn open(&mut self, header: &Header, objects: &[Object]) -> anyhow::Result<&Owner> {
        (self.version, self.lenders) = (format_version(header, objects), header.lenders.clone());
        let annotations = [(DRIVER, this_driver()), (STOP, String::new())];
        let entered = self.store(self.run_name(), "run", header, annotations).await?;
        Ok(self.owner.insert(Owner::new(self.secrets.clone(), &entered)))
    }

    /// Says that the driver lives, unless the ledger no longer names this process as the driver.
    pub async fn beat(&self) -> anyhow::Result<Beat> {
        let path = |key: &str| format!("/metadata/annotations/{}", key.replace('/', "~1"));
        let patch = Patch::<()>::Json(serde_json::from_value(json!([
            {"op": "test", "path": path(DRIVER), "value": this_driver()},
            {"op": "add", "path": path(BEAT), "value": Timestamp::now().to_string()},
        ]))?);
        let (name, params) = (self.run_name(), PatchParams::default());
        match patiently(|| self.secrets.patch_metadata(&name, &params, &patch)).await {
            Ok(secret) if secret.annotations().get(STOP).is_some_and(|it| !it.is_empty()) => {
                Ok(Beat::AskedToStop)
            }
            Ok(_) => Ok(Beat::Renewed),
            Err(error) if matches!(code(&error), Some(404 | 422)) => Ok(Beat::TakenOver),
            Err(error) => Err(failed_to(format!("renew the Secret {name}"))(error)),
        }
    }

    /// Makes this process the driver, so that the one before can start no further create.
    pub async fn take_over(&self) -> anyhow::Result<()> {
        let driver = this_driver();
        let taken = patiently(|| self.annotate(DRIVER, &driver)).await;
        or_already(taken, 404).map_err(failed_to("take the run over"))
    }

    /// The same, unless anything has happened to the run since `entry` was read. Returns whether it did.
    pub async fn claim(&self, entry: &Entry) -> anyhow::Result<bool> {
        let metadata =
            json!({"resourceVersion": entry.version, "annotations": {DRIVER: this_driver()}});
        let (name, patch) = (self.run_name(), Patch::Merge(json!({"metadata": metadata})));
        match patiently(|| self.secrets.patch_metadata(&name, &PATCH, &patch)).await {
            Err(error) if matches!(code(&error), Some(404 | 409)) => Ok(false),
            claimed => claimed.map(|_| true).map_err(failed_to("take the run over")),
        }
    }

    /// Moves the expiry of the debt that `state` counts. Later writes of the debt leave it so.
    pub async fn extend(&self, name: &str, state: State, then: Millis) -> anyhow::Result<()> {
        let patch = Patch::Merge(
            json!({"metadata": {"annotations": {labels::EXPIRES: clock::text(then)}}}),
        );
        let secret = self.debt_name(name, state);
        let extended = patiently(|| self.secrets.patch_metadata(&secret, &PATCH, &patch)).await;
        extended.map(drop).map_err(failed_to(format!("write the Secret {secret}")))
    }

    /// The driver hears of it with its next heartbeat.
    pub async fn ask_to_stop(&self) -> anyhow::Result<()> {
        let asked = patiently(|| self.annotate(STOP, "true")).await;
        or_already(asked, 404).map_err(failed_to("ask the run to stop"))
    }

    /// Enters a debt, or brings it up to date.
    pub async fn owe(&self, debt: &Debt) -> anyhow::Result<()> {
        self.store(self.debt_name(&debt.object.name, debt.state), "debt", debt, []).await.map(drop)
    }

    /// Strikes out the debt of the create that `state` counts.
    pub async fn settle(&self, name: &str, state: State) -> anyhow::Result<()> {
        let (name, params) = (self.debt_name(name, state), DeleteParams::default());
        let deleted = patiently(|| self.secrets.delete(&name, &params)).await;
        or_already(deleted, 404).map_err(failed_to(format!("delete the Secret {name}")))
    }

    /// The driver is done. With `anything_left` the run stays listed, for a later `delete`.
    pub async fn close(&self, anything_left: bool) -> anyhow::Result<()> {
        let closed = if anything_left {
            or_already(patiently(|| self.annotate(DRIVER, "")).await, 404)
        } else {
            if let Some(owner) = &self.owner {
                owner.release(&[]).await?;
            }
            let selector = format!("{}={},{}", labels::RUN, self.run, labels::LEDGER);
            let (all, params) = (ListParams::default().labels(&selector), DeleteParams::default());
            patiently(|| self.secrets.delete_collection(&params, &all)).await.map(drop)
        };
        closed.map_err(failed_to("update the run's Secrets"))
    }

    /// The runs in the namespace, oldest first, and those that cannot be read.
    pub async fn list(connection: &Connection) -> anyhow::Result<(Vec<Entry>, Vec<Illegible>)> {
        let (secrets, all) =
            (connection.api::<Secret>(), ListParams::default().labels(labels::LEDGER));
        let listed = patiently(|| secrets.list(&all)).await.map_err(failed_to("list Secrets"))?;
        if listed.items.is_empty() {
            return Ok(Default::default());
        }
        let now = server_time(connection).await?;
        let of_kind = |kind: &'static str| {
            listed
                .iter()
                .filter(move |it| it.labels().get(labels::LEDGER).is_some_and(|it| it == kind))
        };
        let run_of =
            |secret: &Secret| secret.labels().get(labels::RUN).cloned().unwrap_or_default();
        let debts_of = |run: String| {
            of_kind("debt").filter(move |it| it.labels().get(labels::RUN) == Some(&run))
        };
        let read = |secret: &Secret| {
            // Its driver may have reached this cluster by another address, as from inside it.
            let header = Header { cluster: Some(connection.cluster.clone()), ..decode(secret)? };
            check_names(secret, header.lenders.iter().chain([&header.id]))?;
            let debts = debts_of(header.id.clone()).map(debt).collect::<anyhow::Result<_>>()?;
            let (silence, version) = (silence(secret, now), secret.resource_version());
            anyhow::Ok(Entry { header, driver: driver(secret, silence), silence, debts, version })
        };
        let describe = |secret: &Secret, cause| {
            let debts = Vec::from_iter(debts_of(run_of(secret)));
            let is_newer = |it: &Secret| version(it).is_some_and(|it| it > FORMAT.newest);
            Illegible {
                run: run_of(secret),
                is_newer: is_newer(secret) || debts.iter().copied().any(is_newer),
                is_active: !debts.is_empty()
                    || driver(secret, silence(secret, now)) == Driver::Alive,
                cause,
            }
        };
        let (mut entries, mut unreadable) = (Vec::new(), Vec::new());
        for secret in of_kind("run") {
            match read(secret) {
                Ok(entry) => entries.push(entry),
                Err(cause) => unreadable.push(describe(secret, cause)),
            }
        }
        entries.sort_by_key(|entry| entry.header.started);
        Ok((entries, unreadable))
    }

    fn run_name(&self) -> String {
        format!("testrig-run-{}", self.run)
    }

    /// Of the Secret with the debt of the create that `state` counts.
    fn debt_name(&self, name: &str, state: State) -> String {
        let identity = format!("{}/{name}/{}", self.run, state.attempts);
        names::derive(&format!("testrig-debt-{name}"), &identity, LABEL_LIMIT)
    }

    async fn annotate(&self, key: &str, value: &str) -> kube::Result<Secret> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
        self.secrets.patch(&self.run_name(), &PatchParams::default(), &patch).await
    }

    async fn store<const N: usize>(
        &self,
        name: String,
        kind: &str,
        content: &impl Serialize,
        annotations: [(&str, String); N],
    ) -> anyhow::Result<Secret> {
        fn map<'a>(
            pairs: impl IntoIterator<Item = (&'a str, String)>,
        ) -> Option<BTreeMap<String, String>> {
            Some(pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
        }

        let own = [
            (labels::MANAGED_BY, labels::TESTRIG.into()),
            (labels::RUN, self.run.clone()),
            (labels::LEDGER, kind.into()),
        ];
        let lenders = Vec::from_iter(self.lenders.iter().map(|run| loans::label(run)));
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: map(own
                .into_iter()
                .chain(lenders.iter().map(|it| (it.as_str(), String::new())))),
            annotations: map(annotations.into_iter().chain([(VERSION, self.version.to_string())])),
            ..Default::default()
        };
        let data = Some([(KEY.to_owned(), ByteString(pack(content)?))].into());
        let patch = Patch::Apply(Secret { metadata, data, ..Default::default() });
        let params = PatchParams::apply(labels::TESTRIG).force();
        match patiently(|| self.secrets.patch(&name, &params, &patch)).await {
            Err(error) if code(&error) == Some(404) => {
                let namespace = self.secrets.namespace().unwrap_or_default();
                anyhow::bail!("the namespace {namespace} does not exist; create it, or pass -n")
            }
            stored => stored.map_err(failed_to(format!("write the Secret {name}"))),
        }
    }
}

fn version(secret: &Secret) -> Option<u32> {
    secret.annotations().get(VERSION)?.parse().ok()
}

/// Ids and names become paths, on a machine that did not choose them.
fn check_names<'a>(
    secret: &Secret,
    names: impl IntoIterator<Item = &'a String>,
) -> anyhow::Result<()> {
    let Some(name) = names.into_iter().find(|it| !names::is_dns_label(it)) else { return Ok(()) };
    anyhow::bail!("cannot read the Secret {}: `{}` is not a name", secret.name_any(), excerpt(name))
}

fn decode<T: DeserializeOwned>(secret: &Secret) -> anyhow::Result<T> {
    let read = || {
        FORMAT.check(version(secret).context("it has no version")?).map_err(anyhow::Error::msg)?;
        let packed = secret.data.as_ref().and_then(|data| data.get(KEY)).context("it is empty")?;
        anyhow::Ok(unpack(&packed.0)?)
    };
    read().with_context(|| format!("cannot read the Secret {}", secret.name_any()))
}

fn debt(secret: &Secret) -> anyhow::Result<Debt> {
    let mut debt: Debt = decode(secret)?;
    check_names(secret, [&debt.object.name])?;
    let moved = secret.annotations().get(labels::EXPIRES).and_then(|text| clock::parse(text));
    debt.state.expires = moved.or(debt.state.expires);
    Ok(debt)
}

fn silence(secret: &Secret, now: Timestamp) -> Duration {
    let written = secret.managed_fields().iter().filter_map(|it| Some(it.time.as_ref()?.0)).max();
    written.and_then(|it| now.duration_since(it).try_into().ok()).unwrap_or_default()
}

fn driver(secret: &Secret, silence: Duration) -> Driver {
    let Some((machine, process)) =
        secret.annotations().get(DRIVER).and_then(|it| it.rsplit_once('/'))
    else {
        return Driver::Ended;
    };
    let is_here = !machine.is_empty() && machine == this_machine();
    let is_dead = is_here && processes::from_handle(process).is_none();
    // A process that is there may be stopped, and would then keep a deletion waiting for ever.
    if is_dead || silence >= SILENCE { Driver::Vanished } else { Driver::Alive }
}

fn this_driver() -> String {
    format!("{}/{}", this_machine(), processes::handle(rustix::process::getpid()))
}

/// The same text for processes that can see each other, where the system tells.
fn this_machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let both = boot.and_then(|boot| Ok((boot, std::fs::read_link("/proc/self/ns/pid")?)));
    both.map(|both| names::derive("", &format!("{both:?}"), 0)).unwrap_or_default()
}

async fn server_time(connection: &Connection) -> anyhow::Result<Timestamp> {
    let request = http::Request::get("/version").body(kube::client::Body::empty())?;
    let response =
        once(connection.client.send(request)).await.map_err(failed_to("ask the time"))?;
    let date = response.headers().get(http::header::DATE).context("the server gave no time")?;
    Ok(jiff::fmt::rfc2822::parse(date.to_str()?)?.timestamp())
}

#[cfg(test)]
mod tests {
    use testrig_core::object::Spec;

    use super::*;

    #[test]
    fn a_debt_whose_name_would_lead_out_of_its_folder_is_refused() {
        for (name, is_read) in [("db", true), ("", false), ("../db", false), ("/db", false)] {
            let object = Object::new(name.to_owned(), Spec::Resource(Default::default()));
            let owed = Debt { object, state: State::default(), memory: Memory::default() };
            let data = Some([(KEY.to_owned(), ByteString(pack(&owed).unwrap()))].into());
            let mut secret = Secret { data, ..Secret::default() };
            secret.annotations_mut().insert(VERSION.into(), "1".into());
            assert_eq!(debt(&secret).is_ok(), is_read, "{name}");
        }
    }
}

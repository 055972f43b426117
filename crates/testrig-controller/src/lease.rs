//! Leader election. No two clocks are ever compared: each replica times what it sees itself.

use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use testrig_driver::Tenure;
use testrig_kube::connection::Connection;
use testrig_kube::requests::{code, explain, failed_to, once};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::NAME;

/// A lease that has not changed for this long is free.
pub const DURATION: Duration = Duration::from_secs(15);
/// A leader that could not renew for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// An annotation with the latest runs whose debts are all paid. It outlives their objects, by
/// which alone no one could tell a Resource that was destroyed from one that was removed by force.
const RECEIPTS: &str = "testrig.dev/paid";
const RECEIPTS_KEPT: usize = 500;

/// The replica that has the lease, if any does.
pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Whether a controller has seen all the debts of `run` paid.
pub fn has_receipt(lease: &Lease, run: &str) -> bool {
    receipts(lease).any(|paid| paid == run)
}

fn receipts(lease: &Lease) -> impl Iterator<Item = &str> {
    lease.annotations().get(RECEIPTS).into_iter().flat_map(|runs| runs.split_whitespace())
}

pub(crate) struct Election {
    leases: Api<Lease>,
    identity: String,
    /// The lease's last version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
}

/// One replica's time as the leader.
pub(crate) struct Term {
    leases: Api<Lease>,
    /// Tells the term from every other, also of the same replica.
    pub name: String,
    /// The lease as this term last wrote it. Should that be out of date, a renewal conflicts.
    written: Mutex<Lease>,
    tenure: Tenure,
}

impl Election {
    pub fn new(connection: &Connection, identity: &str) -> Self {
        Self { leases: connection.api(), identity: identity.to_owned(), seen: None }
    }

    /// Completes once this replica leads. `in_touch` is called whenever the API server answers.
    pub async fn win(&mut self, in_touch: impl Fn()) -> Term {
        loop {
            let tenure = Tenure::new(RENEW_DEADLINE);
            match once(self.claim()).await.inspect(|_| in_touch()) {
                Ok(Some(lease)) => {
                    let (leases, name) = (self.leases.clone(), term_of(&lease));
                    return Term { leases, name, written: lease.into(), tenure };
                }
                Ok(None) => {}
                Err(error) if code(&error) == Some(409) => {}
                Err(error) => tracing::warn!("cannot take the lease: {}", explain(&error)),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Spares the next leader the wait.
    pub async fn resign(&self) {
        let resign = async {
            let mut lease = self.leases.get(NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        let _ = timeout(RENEW_INTERVAL, resign).await;
    }

    /// Takes the lease, unless another replica has it.
    async fn claim(&mut self) -> kube::Result<Option<Lease>> {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: now.clone(),
            renew_time: now,
            ..Default::default()
        });
        let params = PostParams::default();
        Ok(Some(match self.leases.get_opt(NAME).await? {
            Some(lease) if self.is_taken(&lease) => return Ok(None),
            Some(lease) => self.leases.replace(NAME, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(NAME.into()), ..Default::default() };
                self.leases.create(&params, &Lease { metadata, spec }).await?
            }
        }))
    }

    fn is_taken(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert((version.clone(), Instant::now()));
        holder(lease).is_some_and(|holder| holder != self.identity) && since.elapsed() < DURATION
    }
}

fn term_of(lease: &Lease) -> String {
    let since = lease.spec.as_ref().and_then(|spec| spec.acquire_time.as_ref());
    let since = since.map(|time| time.0.to_string()).unwrap_or_default();
    format!("{} since {since}", holder(lease).unwrap_or_default())
}

impl Term {
    /// Renews the lease for as long as it can. Completes once this replica must stop leading.
    pub async fn last(&self) {
        let renewing = async {
            loop {
                sleep(RENEW_INTERVAL).await;
                let _ = testrig_driver::Lease::renew(self).await;
            }
        };
        let running_out = async {
            while self.tenure.is_fresh() {
                sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            () = self.tenure.lost() => {}
            () = running_out => {}
            () = renewing => {}
        }
    }

    /// Renews the lease, adding a receipt for the run that is `paid`.
    pub async fn write(&self, paid: Option<&str>) -> anyhow::Result<()> {
        let write = async {
            let mut written = self.written.lock().await;
            while term_of(&written) == self.name {
                let mut lease = written.clone();
                lease.spec.get_or_insert_default().renew_time =
                    Some(MicroTime(jiff::Timestamp::now()));
                if let Some(run) = paid.filter(|run| !has_receipt(&lease, run)) {
                    let runs = [run].into_iter().chain(receipts(&written)).take(RECEIPTS_KEPT);
                    lease.annotations_mut().insert(RECEIPTS.into(), Vec::from_iter(runs).join(" "));
                }
                match once(self.leases.replace(NAME, &PostParams::default(), &lease)).await {
                    Ok(lease) => {
                        *written = lease;
                        return Ok(true);
                    }
                    Err(error) if !matches!(code(&error), Some(404 | 409)) => return Err(error),
                    Err(_) => *written = once(self.leases.get_opt(NAME)).await?.unwrap_or_default(),
                }
            }
            Ok(false)
        };
        self.tenure.renew(async { write.await.map_err(failed_to("renew the lease")) }).await
    }
}

impl testrig_driver::Lease for Term {
    fn renew(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        // An outage must not end a step; if it lasts, it ends the term.
        Box::pin(async {
            while let Err(error) = self.write(None).await {
                if timeout(RETRY_INTERVAL, self.tenure.lost()).await.is_ok() {
                    return Err(error);
                }
            }
            Ok(())
        })
    }

    fn tenure(&self) -> &Tenure {
        &self.tenure
    }
}

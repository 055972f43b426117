//! Leader election. No two clocks are ever compared: each replica times what it sees itself.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use testrig_kube::connection::Connection;
use testrig_kube::requests::{code, explain, once};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::NAME;

/// A lease that has not changed for this long is free.
pub const DURATION: Duration = Duration::from_secs(15);
/// A leader that could not renew for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(crate) struct Election {
    leases: Api<Lease>,
    identity: String,
    /// The lease's last version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
    /// The lease as this replica last wrote it. Should that be out of date, a renewal conflicts.
    held: Option<Lease>,
    /// When the last renewal that succeeded was begun.
    renewed: Instant,
}

impl Election {
    pub fn new(connection: &Connection, identity: &str) -> Self {
        let (leases, identity) = (connection.api(), identity.to_owned());
        Self { leases, identity, seen: None, held: None, renewed: Instant::now() }
    }

    /// Completes once this replica leads. `in_touch` is called whenever the API server answers.
    pub async fn win(&mut self, in_touch: impl Fn()) {
        loop {
            match once(self.claim()).await.inspect(|_| in_touch()) {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) if code(&error) == Some(409) => {}
                Err(error) => tracing::warn!("cannot take the lease: {}", explain(&error)),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Completes once this replica must stop leading.
    pub async fn hold(&mut self) {
        let mut pause = RENEW_INTERVAL;
        loop {
            sleep(pause).await;
            pause = match timeout_at(self.renewed + RENEW_DEADLINE, self.claim()).await {
                Ok(Ok(true)) => RENEW_INTERVAL,
                Ok(Err(_)) if self.renewed.elapsed() < RENEW_DEADLINE => RETRY_INTERVAL,
                _ => return,
            };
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

    /// Takes or renews the lease, unless another replica has it.
    async fn claim(&mut self) -> kube::Result<bool> {
        let began = Instant::now();
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..Default::default()
        });
        let params = PostParams::default();
        let current = match self.held.take() {
            None => self.leases.get_opt(NAME).await?,
            held => held,
        };
        let written = match current {
            Some(lease) if self.is_taken(&lease) => return Ok(false),
            Some(lease) => self.leases.replace(NAME, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(NAME.into()), ..Default::default() };
                self.leases.create(&params, &Lease { metadata, spec }).await?
            }
        };
        (self.held, self.renewed) = (Some(written), began);
        Ok(true)
    }

    fn is_taken(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert((version.clone(), Instant::now()));
        holder(lease).is_some_and(|holder| holder != self.identity) && since.elapsed() < DURATION
    }
}

//! A client that outlives its certificate.
//!
//! The client library renews tokens by itself, but a certificate from an exec plugin is part of its
//! TLS settings. So the client is built again, which runs the plugin again.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config};
use tokio::sync::Mutex;

/// A plugin with a cache gives the same certificate again, and is not asked at every request.
const SHORTEST_USE: SignedDuration = SignedDuration::from_secs(1);

struct Issued {
    client: Client,
    renew_at: Timestamp,
}

impl Issued {
    fn new(client: Client) -> Self {
        let renew_at = renewal(Timestamp::now(), client.valid_until().unwrap_or(Timestamp::MAX));
        Self { client, renew_at }
    }
}

/// Half of the time that is left, so that a renewal that fails can be tried again.
fn renewal(now: Timestamp, valid_until: Timestamp) -> Timestamp {
    let pause = (valid_until.duration_since(now) / 2).max(SHORTEST_USE);
    now.checked_add(pause).unwrap_or(Timestamp::MAX)
}

pub(crate) fn client(config: Config) -> kube::Result<Client> {
    let first = Client::try_from(config.clone())?;
    if first.valid_until().is_none() {
        return Ok(first);
    }
    let namespace = config.default_namespace.clone();
    let shared = Arc::new((config, Mutex::new(Issued::new(first))));
    let service = tower::service_fn(move |request| {
        let shared = shared.clone();
        async move { current(&shared.0, &shared.1).await?.send(request).await }
    });
    Ok(Client::new(service, namespace))
}

async fn current(config: &Config, issued: &Mutex<Issued>) -> kube::Result<Client> {
    let mut issued = issued.lock().await;
    if issued.renew_at <= Timestamp::now() {
        let config = config.clone();
        let built = tokio::task::spawn_blocking(move || Client::try_from(config)).await;
        let has_expired = issued.client.valid_until().is_some_and(|it| it <= Timestamp::now());
        *issued = match built.map_err(|error| kube::Error::Service(error.into()))? {
            Ok(client) => Issued::new(client),
            Err(error) if has_expired => return Err(error),
            Err(_) => Issued::new(issued.client.clone()),
        };
    }
    Ok(issued.client.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_halfway_but_not_at_every_request() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let renewals = [160, 101, 50].map(|until| renewal(at(100), at(until)));
        assert_eq!(renewals, [at(130), at(101), at(101)]);
    }
}

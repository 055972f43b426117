//! Requests that outlast a restart of the API server.

use std::fmt::Debug;
use std::time::Duration;

use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use testrig_step::evidence::NoRoom;
use tokio::time::{Instant, sleep, timeout};

use crate::signs::{is_denial, is_quota};

/// Reads have no timeout of their own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// An API server that has just started refuses everyone until it has loaded its roles.
const FORBIDDEN_PATIENCE: Duration = Duration::from_secs(5);
/// How long [`patiently`] goes on trying.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Between its tries.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Repeats a request, which must be safe to repeat, while its failure looks passing.
pub async fn patiently<T, F: Future<Output = kube::Result<T>>>(
    request: impl Fn() -> F,
) -> kube::Result<T> {
    patiently_but_for(|_| false, request).await
}

/// As [`patiently`], but leaves failures with certain messages to the caller.
pub(crate) async fn patiently_but_for<T, F: Future<Output = kube::Result<T>>>(
    is_callers: fn(&str) -> bool,
    request: impl Fn() -> F,
) -> kube::Result<T> {
    let began = Instant::now();
    let mut forbidden_since = None;
    loop {
        let error = match once(request()).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let passing = match code(&error) {
            Some(401 | 403) => {
                forbidden_since.get_or_insert_with(Instant::now).elapsed() < FORBIDDEN_PATIENCE
            }
            Some(code) => code == 429 || code >= 500 && !is_denial(&explain(&error)),
            None => true,
        };
        if !passing || is_callers(&explain(&error)) || began.elapsed() > PATIENCE {
            return Err(error);
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// One try, with a time limit.
pub async fn once<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(REQUEST_TIMEOUT, request).await.map_err(|late| kube::Error::Service(late.into()))?
}

/// Whether an object is known not to exist. Who may not look at one may still be able to use it.
pub async fn is_missing<K: Resource + Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    name: &str,
) -> bool {
    once(api.get_metadata(name)).await.err().as_ref().and_then(code) == Some(404)
}

/// The HTTP status with which the API server refused.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Success, also where the object is already as the request would have it: `tolerated` is 404 for
/// a delete and 409 for a create.
pub fn or_already<T>(response: kube::Result<T>, tolerated: u16) -> kube::Result<()> {
    match response {
        Err(error) if code(&error) != Some(tolerated) => Err(error),
        _ => Ok(()),
    }
}

/// The cause of an error, without the layers of the client around it.
pub fn explain(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

/// For `map_err`: says what was being done, and why it failed.
pub fn failed_to(what: impl std::fmt::Display) -> impl FnOnce(kube::Error) -> anyhow::Error {
    move |error| {
        let message = format!("cannot {what}: {}", explain(&error));
        if is_quota(&message) { NoRoom(message).into() } else { anyhow::anyhow!(message) }
    }
}

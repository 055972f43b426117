//! Stores the artifacts that a create got, so that its destroy gets them from any machine.
//!
//! They are a parcel, whose owner is the Secret that has the resource's memory.

use std::io;

use anyhow::Context;
use flate2::Compression;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use testrig_core::delivery::{PART_KEY, Parcel};
use testrig_step::evidence::Kept;
use testrig_step::freight::{Freight, digest};

use crate::parcels::{Owner, Package, STORED_LIMIT};
use crate::requests::{failed_to, patiently};

async fn owner(secrets: &Api<Secret>, name: &str) -> anyhow::Result<Option<Owner>> {
    let found = patiently(|| secrets.get_opt(name)).await;
    let found = found.map_err(failed_to(format!("read the Secret {name}")))?;
    Ok(found.map(|secret| Owner::new(secrets.clone(), &secret)))
}

/// They stay until [`release`], or until the Secret named `memory` goes.
pub async fn keep(secrets: &Api<Secret>, memory: &str, inputs: Freight) -> anyhow::Result<Kept> {
    let pack = move || {
        let (reader, writer) = io::pipe()?;
        let writing = std::thread::spawn(move || inputs.write(writer));
        let package = Package::new("inputs", reader, Compression::default(), STORED_LIMIT)?;
        let written = writing.join().ok().context("testrig itself failed")?;
        // Beyond the limit the writer is cut off.
        package.map(|package| written.map(|()| package)).transpose()
    };
    let Some(package) = tokio::task::spawn_blocking(pack).await?? else {
        return Ok(Kept::TooLarge);
    };
    let owner =
        owner(secrets, memory).await?.with_context(|| format!("the Secret {memory} is gone"))?;
    owner.send(std::slice::from_ref(&package)).await?;
    Ok(Kept::In(package.parcel))
}

/// The parcel's bytes, as they are stored.
pub async fn load(secrets: &Api<Secret>, parcel: &Parcel) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for name in Vec::from_iter(parcel.secrets()) {
        let part = patiently(|| secrets.get(&name)).await?;
        bytes.extend(part.data.and_then(|mut data| data.remove(PART_KEY)).unwrap_or_default().0);
    }
    anyhow::ensure!(digest(&bytes) == parcel.digest, "its Secrets do not match their digest");
    Ok(bytes)
}

/// Call this before the Secret named `memory` is deleted.
pub async fn release(secrets: &Api<Secret>, memory: &str) -> anyhow::Result<()> {
    match owner(secrets, memory).await? {
        Some(owner) => owner.release(&[]).await,
        None => Ok(()),
    }
}

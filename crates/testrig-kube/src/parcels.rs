//! Stores [`Parcel`]s in a namespace, for as long as anyone uses them.
//!
//! Each user is an owner of the Secrets, and the last to let go deletes them. Should an owner be
//! deleted without letting go, Kubernetes's garbage collector does the same.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};

use anyhow::anyhow;
use flate2::Compression;
use flate2::read::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use testrig_core::delivery::{PART_KEY, PROGRAMS_VOLUME, Parcel};
use testrig_step::freight::digest;

use crate::connection::Connection;
use crate::labels;
use crate::requests::{code, failed_to, or_already, patiently};
use crate::rights::Right;

/// All that one Secret holds.
const PART: usize = 1 << 20;
/// The most MiB, after compression, that the cluster stores of a step's files or inputs.
pub const STORED_LIMIT: u8 = 16;
/// What sending and releasing parcels takes.
pub const RIGHTS: &[Right] = &[Right {
    group: "",
    resource: "secrets",
    verbs: &["create", "get", "list", "patch", "delete"],
}];

/// A parcel with its bytes, ready to be sent.
pub struct Package {
    pub parcel: Parcel,
    bytes: Vec<u8>,
}

impl Package {
    /// Nothing if `content` takes more than `most_parts` of 1 MiB, which is found out early.
    pub fn new(
        kind: &str,
        content: impl Read,
        effort: Compression,
        most_parts: u8,
    ) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        let limit = usize::from(most_parts) * PART;
        GzEncoder::new(content, effort).take(limit as u64 + 1).read_to_end(&mut bytes)?;
        let parts = bytes.len().div_ceil(PART) as u8;
        let parcel = || Parcel { kind: kind.into(), digest: digest(&bytes), parts };
        Ok((bytes.len() <= limit).then(parcel).map(|parcel| Self { parcel, bytes }))
    }

    /// Its Secrets, each with `metadata` and a name.
    pub fn secrets<'a>(&'a self, metadata: &'a ObjectMeta) -> impl Iterator<Item = Secret> + 'a {
        self.parcel.secrets().zip(self.bytes.chunks(PART)).map(|(name, part)| Secret {
            metadata: ObjectMeta { name: Some(name), ..metadata.clone() },
            immutable: Some(true),
            data: Some([(PART_KEY.into(), ByteString(part.into()))].into()),
            ..Default::default()
        })
    }
}

/// One user of parcels: a run, an installation or a Job.
#[derive(Clone)]
pub struct Owner {
    secrets: Api<Secret>,
    reference: OwnerReference,
}

impl Owner {
    /// Stands for `owner`, which must exist in the cluster.
    pub fn new(secrets: Api<Secret>, owner: &impl Resource<DynamicType = ()>) -> Self {
        Self { secrets, reference: owner.owner_ref(&()).unwrap_or_default() }
    }

    /// Makes a Secret, with this `data`, to stand for a user that has no object of its own yet.
    pub async fn anchor(
        connection: &Connection,
        name: &str,
        (label, value): (&str, &str),
        data: BTreeMap<String, ByteString>,
    ) -> anyhow::Result<Self> {
        let metadata =
            json!({"name": name, "labels": {labels::MANAGED_BY: labels::TESTRIG, label: value}});
        let patch = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
        );
        let (secrets, params) =
            (connection.api::<Secret>(), PatchParams::apply(labels::TESTRIG).force());
        let anchor = patiently(|| secrets.patch(name, &params, &patch)).await;
        Ok(Self::new(
            secrets.clone(),
            &anchor.map_err(failed_to(format!("write the Secret {name}")))?,
        ))
    }

    /// Lets an anchor go when the last of `owners` does.
    pub async fn tie_to(&self, owners: &[OwnerReference]) -> anyhow::Result<()> {
        or_already(self.add_owners(&self.reference.name, owners).await, 404)
            .map_err(failed_to(format!("update the Secret {}", self.reference.name)))
    }

    /// Lets go of all that the anchor with this name owns, and deletes it.
    pub async fn dissolve(connection: &Connection, name: &str) -> anyhow::Result<()> {
        let (secrets, params) = (connection.api::<Secret>(), DeleteParams::default());
        let failed = || failed_to(format!("delete the Secret {name}"));
        if let Some(anchor) = patiently(|| secrets.get_opt(name)).await.map_err(failed())? {
            Self::new(secrets.clone(), &anchor).release(&[]).await?;
            or_already(patiently(|| secrets.delete(name, &params)).await, 404).map_err(failed())?;
        }
        Ok(())
    }

    /// Becomes a user of `packages`, sending only the parts that the namespace lacks.
    pub async fn send(&self, packages: &[Package]) -> anyhow::Result<()> {
        for package in packages {
            let kind = &package.parcel.kind;
            let labels = [(labels::MANAGED_BY, labels::TESTRIG), (labels::PARCEL, kind)];
            let metadata = ObjectMeta {
                labels: Some(BTreeMap::from(labels.map(|(key, value)| (key.into(), value.into())))),
                owner_references: Some(vec![self.reference.clone()]),
                ..Default::default()
            };
            // One at a time: each request has a time limit, which several would miss on a slow link.
            for secret in package.secrets(&metadata) {
                self.share_or_create(secret).await.map_err(|error| not_sent(package, error))?;
            }
        }
        Ok(())
    }

    async fn share_or_create(&self, secret: Secret) -> kube::Result<()> {
        let (name, params) = (secret.name_any(), PostParams::default());
        loop {
            match self.add_owners(&name, std::slice::from_ref(&self.reference)).await {
                Err(error) if code(&error) == Some(404) => {}
                shared => return shared,
            }
            match patiently(|| self.secrets.create(&params, &secret)).await {
                // Another user was quicker, or both counted against a quota at once.
                Err(error) if code(&error) == Some(409) => {}
                created => return created.map(drop),
            }
        }
    }

    async fn add_owners(&self, name: &str, owners: &[OwnerReference]) -> kube::Result<()> {
        let patch = Patch::Strategic(json!({"metadata": {"ownerReferences": owners}}));
        let params = PatchParams::default();
        patiently(|| self.secrets.patch_metadata(name, &params, &patch)).await.map(drop)
    }

    /// Lets go of every parcel but those in `kept`.
    pub async fn release(&self, kept: &[&Parcel]) -> anyhow::Result<()> {
        let kept = HashSet::<String>::from_iter(kept.iter().flat_map(|parcel| parcel.secrets()));
        for part in stored(&self.secrets).await? {
            let name = part.name.clone().unwrap_or_default();
            if !kept.contains(&name) {
                or_already(self.let_go(&name, part).await, 404)
                    .map_err(failed_to(format!("delete the Secret {name}")))?;
            }
        }
        Ok(())
    }

    /// Both writes fail if the owners have changed meanwhile, so no new user loses the part.
    async fn let_go(&self, name: &str, mut part: ObjectMeta) -> kube::Result<()> {
        loop {
            let owners = part.owner_references.unwrap_or_default().into_iter();
            let (own, others): (Vec<_>, Vec<_>) =
                owners.partition(|it| it.uid == self.reference.uid);
            let written = if own.is_empty() {
                Ok(())
            } else if others.is_empty() {
                let unchanged =
                    Preconditions { resource_version: part.resource_version, uid: None };
                let params = DeleteParams::default().preconditions(unchanged);
                patiently(|| self.secrets.delete(name, &params)).await.map(drop)
            } else {
                let metadata =
                    json!({"resourceVersion": part.resource_version, "ownerReferences": others});
                let (patch, params) =
                    (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
                patiently(|| self.secrets.patch_metadata(name, &params, &patch)).await.map(drop)
            };
            match written {
                Err(error) if code(&error) == Some(409) => {
                    part = patiently(|| self.secrets.get_metadata(name)).await?.metadata;
                }
                written => return written,
            }
        }
    }
}

fn not_sent(package: &Package, error: kube::Error) -> anyhow::Error {
    let Parcel { kind, parts, .. } = &package.parcel;
    let error = failed_to(format!("store testrig's {kind} in {parts} Secret(s)"))(error);
    let other_way = if kind == "files" || kind == "inputs" {
        "send fewer files"
    } else {
        "pass --testrig-image"
    };
    anyhow!("{error}; make room in the namespace, or {other_way}")
}

async fn stored(secrets: &Api<Secret>) -> anyhow::Result<Vec<ObjectMeta>> {
    let all = ListParams::default().labels(labels::PARCEL);
    let listed =
        patiently(|| secrets.list_metadata(&all)).await.map_err(failed_to("list Secrets"))?;
    Ok(listed.items.into_iter().map(|part| part.metadata).collect())
}

/// Whether the namespace has every part of `parcels`.
pub async fn are_stored(
    connection: &Connection,
    parcels: impl Iterator<Item = &Parcel>,
) -> anyhow::Result<bool> {
    let stored = stored(&connection.api()).await?;
    let names = HashSet::<String>::from_iter(stored.into_iter().filter_map(|part| part.name));
    Ok(parcels.flat_map(Parcel::secrets).all(|name| names.contains(&name)))
}

/// Makes each step's Job a user of the program that it mounts, unless that is among `current`.
/// A pod that has yet to start then survives the upgrade of its controller.
pub async fn leave_to_jobs(connection: &Connection, current: &[&Parcel]) -> anyhow::Result<()> {
    let current = HashSet::<String>::from_iter(current.iter().flat_map(|parcel| parcel.secrets()));
    let (jobs, steps) = (connection.api::<Job>(), ListParams::default().labels(labels::STEP));
    for job in patiently(|| jobs.list(&steps)).await.map_err(failed_to("list Jobs"))? {
        let owner = Owner::new(connection.api(), &job);
        let volumes = job.spec.and_then(|it| it.template.spec?.volumes).unwrap_or_default();
        let programs = volumes.into_iter().find(|volume| volume.name == PROGRAMS_VOLUME);
        let sources = programs.and_then(|volume| volume.projected?.sources).unwrap_or_default();
        let names = sources.into_iter().filter_map(|source| Some(source.secret?.name));
        for name in names.filter(|name| !current.contains(name)) {
            or_already(owner.add_owners(&name, std::slice::from_ref(&owner.reference)).await, 404)
                .map_err(failed_to(format!("update the Secret {name}")))?;
        }
    }
    Ok(())
}

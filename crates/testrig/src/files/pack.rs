//! Packs each selection once, so that an edit during the run changes no step's copy.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use flate2::Compression;
use testrig_core::delivery::FileSet;
use testrig_core::object::Object;
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Backend, Header, Record};
use testrig_kube::connection::Connection;
use testrig_kube::parcels::{self, Package, STORED_LIMIT};
use testrig_local::LocalExecutor;
use testrig_step::freight::{FILES, PIECE, add_file, add_folder, add_link, archive_path};

use super::select::Item;
use super::{Files, Selection};
use crate::exit::Failure;

impl Files {
    /// Writes archives into the folder `archives`, and tells `plan` of them. Returns what is to be
    /// stored in the cluster.
    pub fn pack(
        self,
        header: &Header,
        plan: &mut Plan,
        archives: &Path,
    ) -> Result<Vec<Package>, Failure> {
        let mut users = vec![Vec::<Index>::new(); self.selections.len()];
        for (&index, &number) in &self.of_object {
            let needs_copy = LocalExecutor::may_need_a_copy(&header.settings, plan.object(index));
            users[number].extend((needs_copy || header.backend != Backend::Local).then_some(index));
        }
        let mut packages = Vec::new();
        for (number, (selection, users)) in self.selections.into_iter().zip(users).enumerate() {
            let objects = Vec::from_iter(users.iter().map(|&index| plan.object(index)));
            if objects.is_empty() {
                continue;
            }
            let path = archive_path(archives, number);
            let archive = selection.write(&path)?;
            if objects.iter().any(|object| !object.is_test()) {
                // It is part of a debt.
                archive.sync_all().and_then(|()| File::open(archives)?.sync_all())?;
            }
            let package = selection.package(&path, header.backend, &objects)?;
            let set = FileSet {
                number,
                bytes: archive.metadata()?.len(),
                working_folder: selection.working_folder,
                parcel: package.as_ref().map(|package| package.parcel.clone()),
            };
            users.into_iter().for_each(|index| plan.set_files(index, set.clone()));
            packages.extend(package);
        }
        Ok(packages)
    }
}

/// Returns what `record`'s debts need and their namespace no longer has, as after a deletion from
/// another machine. A later release may compress it differently, so the plan is told its new name.
pub async fn missing(
    record: &mut Record,
    archives: &Path,
    connection: &Connection,
) -> anyhow::Result<Vec<Package>> {
    let mut packages = Vec::new();
    for index in record.debts() {
        let Some(set) = record.plan.object(index).files.clone() else { continue };
        let archive = archive_path(archives, set.number);
        if archive.exists() && !parcels::are_stored(connection, set.parcel.iter()).await? {
            let package = compress(&archive)?;
            let parcel = package.as_ref().map(|package| package.parcel.clone());
            Arc::make_mut(&mut record.plan).set_files(index, FileSet { parcel, ..*set });
            packages.extend(package);
        }
    }
    Ok(packages)
}

/// Nothing if it is more than the cluster stores.
fn compress(archive: &Path) -> io::Result<Option<Package>> {
    let content = BufReader::with_capacity(PIECE, File::open(archive)?);
    Package::new("files", content, Compression::default(), STORED_LIMIT)
}

impl Selection {
    fn write(&self, path: &Path) -> anyhow::Result<File> {
        let cannot_write =
            || format!("cannot write {}; free some space, or pass --state-dir", path.display());
        let folder = DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""));
        let file = folder.and_then(|()| File::create(path)).with_context(cannot_write)?;
        let mut archive = tar::Builder::new(BufWriter::with_capacity(PIECE, file));
        for (place, item) in &self.items {
            let (name, source) = (Path::new(FILES).join(place), self.root.join(place));
            let added = match item {
                Item::Folder => add_folder(&mut archive, &name),
                Item::File { .. } => add_file(&mut archive, &name, &source),
                Item::Link { target, .. } => add_link(&mut archive, &name, target),
            };
            added.with_context(|| {
                format!("cannot copy {} to {}", source.display(), path.display())
            })?;
        }
        archive.into_inner().and_then(|it| Ok(it.into_inner()?)).with_context(cannot_write)
    }

    /// The archive as the cluster is to store it, if it must, or if that spares sending it again.
    fn package(
        &self,
        archive: &Path,
        backend: Backend,
        users: &[&Object],
    ) -> Result<Option<Package>, Failure> {
        let outlives_this_command =
            |object: &&&Object| backend == Backend::Controller || !object.is_test();
        let must = users.iter().find(outlives_this_command);
        if backend == Backend::Local || must.is_none() && users.len() == 1 {
            return Ok(None);
        }
        match (compress(archive)?, must) {
            (None, Some(object)) => {
                let whose =
                    if object.is_test() { "the controller" } else { "a Resource's destroy" };
                let limit = format!(
                    "the {STORED_LIMIT} MiB, compressed, that the cluster stores for {whose}"
                );
                let (kind, name) = (object.kind(), &object.name);
                Err(Failure::bad_input(format!("{kind} `{name}`: {}", self.too_large(&limit))))
            }
            (package, _) => Ok(package),
        }
    }
}

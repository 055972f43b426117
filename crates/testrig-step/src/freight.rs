//! The driver's side of a step's freight: its `files`, and the artifacts of its `artifactsFrom`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use flate2::read::GzDecoder;
use tar::{Builder, EntryType, Header};
use testrig_core::delivery::{FileSet, Parcel};
use testrig_core::names::is_dns_label;
use testrig_core::object::Object;
use testrig_core::outcome::Action;
use testrig_core::plan::{Index, Plan};
pub use testrig_helper::freight::{FILES, INPUTS, Owner, PIECE, digest, piece, unpack};

use crate::fingerprint::Fingerprint;
use crate::store::StepFolder;

/// The year 2000: fixed, so that equal files give an equal archive, and late enough for ZIP.
const FOLDER_TIME: u64 = 946_684_800;

/// The size of each artifact of a step, by name, as the step left them.
type Inventory = BTreeMap<String, u64>;

/// Where a driver has what one object's steps are to be given.
#[derive(Clone, Default)]
pub struct Supplies {
    /// The folder with the run's packed `files`.
    pub archives: PathBuf,
    /// The last attempt or create of each object in `artifactsFrom`.
    pub sources: Vec<(String, StepFolder)>,
    /// By its name as it was written, each source that is the only instance of that.
    pub aliases: BTreeMap<String, String>,
    /// Whether another object may ask for this one's artifacts.
    pub is_source: bool,
}

impl Supplies {
    /// `last_of` gives an object's folder of steps, and how many attempts or creates it has had.
    pub fn of(
        plan: &Plan,
        index: Index,
        archives: PathBuf,
        last_of: impl Fn(Index) -> (PathBuf, u32),
    ) -> Self {
        let object = plan.object(index);
        let source = |name: &String| {
            let source = plan.find(name)?;
            let action = if plan.object(source).is_test() { Action::Test } else { Action::Create };
            let (steps, attempt) = last_of(source);
            Some((name.clone(), StepFolder::new(&steps, name, action, attempt)))
        };
        let mut dependents = plan.links(index).dependents.iter();
        let mut families = BTreeMap::<_, BTreeSet<_>>::new();
        for source in
            object.artifacts_from().iter().filter_map(|name| Some(plan.object(plan.find(name)?)))
        {
            families.entry(source.written_name()).or_default().insert(&source.name);
        }
        let alias = |(written, mut names): (&str, BTreeSet<&String>)| {
            let is_free = is_dns_label(written) && plan.find(written).is_none();
            Some((
                written.into(),
                names.pop_first().filter(|_| names.is_empty() && is_free)?.clone(),
            ))
        };
        Self {
            archives,
            sources: object.artifacts_from().iter().filter_map(source).collect(),
            aliases: families.into_iter().filter_map(alias).collect(),
            is_source: dependents
                .any(|&it| plan.object(it).artifacts_from().contains(&object.name)),
        }
    }

    pub(crate) fn freight(&self, object: &Object) -> Freight {
        Freight {
            files: object.files.clone().map(|set| (archive_path(&self.archives, set.number), *set)),
            sources: self.sources.clone(),
            aliases: self.aliases.clone(),
            stored_inputs: None,
        }
    }
}

/// Where the set of files with this `number` is packed.
pub fn archive_path(archives: &Path, number: usize) -> PathBuf {
    archives.join(format!("{number}.tar"))
}

/// All that is unpacked beside one step.
#[derive(Clone, Default)]
pub struct Freight {
    files: Option<(PathBuf, FileSet)>,
    sources: Vec<(String, StepFolder)>,
    aliases: BTreeMap<String, String>,
    /// Or else what those once came to, in gzip.
    stored_inputs: Option<Arc<[u8]>>,
}

impl Freight {
    /// Whether it has the artifacts of other steps.
    pub fn has_inputs(&self) -> bool {
        !self.sources.is_empty() || self.stored_inputs.is_some()
    }

    /// Whether it has the whole artifacts of each of these.
    pub(crate) fn has_all(&self, wanted: &[String]) -> bool {
        self.sources.len() == wanted.len() && self.check().is_ok()
    }

    pub(crate) fn replace_inputs(&mut self, stored: Option<Vec<u8>>) {
        (self.sources, self.aliases) = Default::default();
        self.stored_inputs = stored.map(Arc::from);
    }

    /// Where the step starts, if it has `files` and they are unpacked in `root`.
    pub fn working_folder(&self, root: &Path) -> Option<PathBuf> {
        let (_, set) = self.files.as_ref()?;
        Some(root.join(FILES).join(&set.working_folder).components().collect())
    }

    /// The files, if the cluster has them.
    pub fn parcel(&self) -> Option<&Parcel> {
        self.files.as_ref()?.1.parcel.as_ref()
    }

    /// Whether [`Self::write`] has anything to write.
    pub fn is_streamed(&self) -> bool {
        self.has_inputs() || self.files.is_some() && self.parcel().is_none()
    }

    /// Only those artifacts.
    #[must_use]
    pub fn without_files(&self) -> Self {
        Self { files: None, ..self.clone() }
    }

    /// Fails unless every source still has the artifacts that it left.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        self.sources.iter().try_for_each(|(name, folder)| whole_inventory(name, folder).map(drop))
    }

    /// For each source, a digest of its artifacts' names and content.
    pub(crate) async fn digests(&self) -> Result<BTreeMap<String, String>, String> {
        let sources = self.sources.clone();
        let of_source = |(name, folder): (String, StepFolder)| {
            let mut all = Fingerprint::default();
            for artifact in whole_inventory(&name, &folder)?.keys() {
                all.add(artifact.as_bytes());
                all.add_file(&folder.results().join(artifact))?;
            }
            anyhow::Ok((name, all.finish()))
        };
        if sources.is_empty() {
            return Ok(BTreeMap::new());
        }
        let hashing =
            tokio::task::spawn_blocking(move || sources.into_iter().map(of_source).collect());
        let digests: anyhow::Result<_> = hashing.await.unwrap_or_else(|error| Err(error.into()));
        digests.map_err(|error| format!("{error:#}"))
    }

    /// Writes the archives of all that is in no parcel.
    pub fn write(&self, mut out: impl Write) -> anyhow::Result<()> {
        if let Some((path, set)) = self.files.as_ref().filter(|(_, set)| set.parcel.is_none()) {
            let lost = || format!("The copy of its files, {}, is lost", path.display());
            let archive = File::open(path).with_context(lost)?;
            ensure!(archive.metadata()?.len() == set.bytes, lost());
            io::copy(&mut BufReader::with_capacity(PIECE, archive), &mut out)?;
        }
        if let Some(stored) = &self.stored_inputs {
            io::copy(&mut GzDecoder::new(&**stored), &mut out)?;
        }
        let mut archive = Builder::new(out);
        for (name, folder) in &self.sources {
            let home = Path::new(INPUTS).join(name);
            add_folder(&mut archive, &home)?;
            for artifact in whole_inventory(name, folder)?.keys() {
                add_file(&mut archive, &home.join(artifact), &folder.results().join(artifact))
                    .with_context(|| format!("Cannot hand on the artifact {artifact} of {name}"))?;
            }
        }
        for (alias, name) in &self.aliases {
            add_link(&mut archive, &Path::new(INPUTS).join(alias), name.as_ref())?;
        }
        Ok(archive.into_inner()?.flush()?)
    }
}

fn inventory_file(folder: &StepFolder) -> PathBuf {
    folder.path().join("artifacts.json")
}

fn inventory(folder: &StepFolder) -> Inventory {
    folder.artifacts().into_iter().map(|artifact| (artifact.name, artifact.size)).collect()
}

/// Notes what a step has left, so that a later loss can be told from a step that left nothing.
pub(crate) fn take_inventory(folder: &StepFolder) -> io::Result<()> {
    fs::create_dir_all(folder.path())?;
    fs::write(inventory_file(folder), serde_json::to_vec(&inventory(folder))?)
}

fn whole_inventory(name: &str, folder: &StepFolder) -> anyhow::Result<Inventory> {
    let noted = fs::read(inventory_file(folder)).ok();
    let noted = noted.and_then(|bytes| serde_json::from_slice::<Inventory>(&bytes).ok());
    noted.filter(|noted| *noted == inventory(folder)).with_context(|| {
        format!("The artifacts of {name} were lost or cut after it ended; run it again")
    })
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(0);
    header.set_mtime(FOLDER_TIME);
    header
}

/// Adds a folder by itself, without what is in it.
pub fn add_folder(archive: &mut Builder<impl Write>, name: &Path) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Directory, 0o755), name, io::empty())
}

/// Adds a symbolic link.
pub fn add_link(archive: &mut Builder<impl Write>, name: &Path, target: &Path) -> io::Result<()> {
    archive.append_link(&mut header(EntryType::Symlink, 0o777), name, target)
}

/// Keeps the run bit, and the time, by which `make` and its like tell what is up to date.
pub fn add_file(archive: &mut Builder<impl Write>, name: &Path, path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    let found = file.metadata()?;
    let mode = if found.permissions().mode() & 0o100 != 0 { 0o755 } else { 0o644 };
    let mut header = header(EntryType::Regular, mode);
    header.set_size(found.len());
    header.set_mtime(found.mtime().try_into().unwrap_or(0));
    let mut content = BufReader::with_capacity(PIECE, file).take(found.len());
    archive.append_data(&mut header, name, &mut content)?;
    match content.limit() {
        0 => Ok(()),
        _ => Err(io::Error::other("it got shorter while it was read")),
    }
}

//! An agent's `files`: which they are, and the one copy of them that a run's steps get.

mod digest;
mod links;
mod pack;
mod select;

use std::collections::BTreeMap;
use std::path::PathBuf;

use testrig_core::plan::{Flaw, Index, Plan};
use testrig_report::text::count;

use crate::cli::Globals;
pub use pack::missing;
pub use select::matching;
use select::{Item, Refusal};

const SIZE_LIMIT: u64 = 1 << 30;
const LARGEST_NAMED: usize = 5;

/// What one list of entries comes to.
pub struct Selection {
    /// The folder that the copy stands for: the manifest's, or as far above it as `..` leads.
    root: PathBuf,
    /// The manifest's folder, under `root`.
    working_folder: PathBuf,
    /// By path under `root`, so a folder comes before what is in it.
    items: BTreeMap<PathBuf, Item>,
}

/// The files of a whole plan. Objects with the same entries and folder share a selection.
#[derive(Default)]
pub struct Files {
    selections: Vec<Selection>,
    of_object: BTreeMap<Index, usize>,
}

/// Where it really is, so that no walk takes it along.
pub fn state_folder(globals: &Globals) -> Option<PathBuf> {
    globals.state_folder().ok()?.path().canonicalize().ok()
}

impl Files {
    /// Looks at the file system, and changes nothing.
    pub fn select(plan: &Plan, globals: &Globals) -> Result<Self, Vec<Flaw>> {
        let state = state_folder(globals);
        let (mut files, mut flaws) = (Self::default(), Vec::new());
        let mut known = BTreeMap::new();
        for (index, object) in plan.objects().iter().enumerate() {
            let entries = &*object.agent().files;
            if entries.is_empty() {
                continue;
            }
            let selected = known.entry((&object.folder, entries)).or_insert_with(|| {
                let selection =
                    select::select(object.folder.as_deref(), entries, state.as_deref())?;
                selection.check_size()?;
                files.selections.push(selection);
                Ok::<_, Vec<Refusal>>(files.selections.len() - 1)
            });
            match selected {
                Ok(number) => files.of_object.extend([(index, *number)]),
                Err(refusals) => flaws.extend(refusals.iter().map(|Refusal { entry, message }| {
                    entry.iter().fold(Flaw::new(index, "spec.agent.files", message), Flaw::under)
                })),
            }
        }
        if flaws.is_empty() { Ok(files) } else { Err(flaws) }
    }

    pub fn of(&self, index: Index) -> Option<&Selection> {
        self.selections.get(*self.of_object.get(&index)?)
    }
}

impl Selection {
    /// Files and links.
    pub fn count(&self) -> usize {
        self.items.values().filter(|item| **item != Item::Folder).count()
    }

    pub fn bytes(&self) -> u64 {
        self.sizes().map(|(size, _)| size).sum()
    }

    pub fn describe(&self) -> String {
        format!("{} of {}", count(self.count(), "file"), size(self.bytes()))
    }

    fn sizes(&self) -> impl Iterator<Item = (u64, &PathBuf)> {
        self.items.iter().filter_map(|(path, item)| match item {
            Item::File { size } => Some((*size, path)),
            Item::Folder | Item::Link { .. } => None,
        })
    }

    fn check_size(&self) -> Result<(), Vec<Refusal>> {
        let refusal =
            || vec![Refusal { entry: None, message: self.too_large("the limit of 1 GiB") }];
        if self.bytes() <= SIZE_LIMIT { Ok(()) } else { Err(refusal()) }
    }

    fn too_large(&self, limit: &str) -> String {
        let mut sizes = Vec::from_iter(self.sizes());
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let name =
            |&(bytes, path): &(u64, &PathBuf)| format!("{} ({})", path.display(), size(bytes));
        let largest = Vec::from_iter(sizes.iter().take(LARGEST_NAMED).map(name)).join(", ");
        format!(
            "`files` has {}, over {limit}; the largest are {largest}. Leave some out with \
             .testrigignore, or put them in the image",
            self.describe()
        )
    }
}

fn size(bytes: u64) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0)
    {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => count(bytes as usize, "byte"),
    }
}

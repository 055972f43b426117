//! Finds the links that would lead nowhere in a step's copy.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Component, Path, PathBuf};

use super::select::{Item, Refusal};

/// As many as Linux follows in one path.
const MOST_LINKS: u32 = 40;

type Items = BTreeMap<PathBuf, Item>;

pub(super) fn refusals(items: &Items) -> impl Iterator<Item = Refusal> {
    items.iter().filter_map(|(path, item)| {
        let Item::Link { target, entry } = item else { return None };
        let next = items.range::<PathBuf, _>((Excluded(path), Unbounded)).next();
        let cause = if next.is_some_and(|(next, _)| next.starts_with(path)) {
            "is sent, and so are files by way of it; name them by their own paths".into()
        } else if target.is_absolute() {
            format!(
                "leads to {} by an absolute path, which a copy does not have; make the link \
                 relative, or leave it out with .testrigignore",
                target.display()
            )
        } else if resolve(items, PathBuf::new(), path, &mut 0).is_none() {
            format!(
                "leads to {}, which is not sent; add that, or leave the link out with \
                 .testrigignore",
                target.display()
            )
        } else {
            return None;
        };
        let message = format!("`files`: the link {} {cause}", path.display());
        Some(Refusal { entry: Some(*entry), message })
    })
}

/// Where `path` leads from `place`, if every step of the way is among `items`.
fn resolve(items: &Items, mut place: PathBuf, path: &Path, followed: &mut u32) -> Option<PathBuf> {
    for component in path.components() {
        place = match component {
            Component::CurDir => place,
            Component::ParentDir => place.parent()?.to_owned(),
            Component::Normal(name) => match items.get(&place.join(name))? {
                Item::Link { .. } if *followed == MOST_LINKS => return None,
                Item::Link { target, .. } => {
                    *followed += 1;
                    resolve(items, place, target, followed)?
                }
                Item::Folder | Item::File { .. } => place.join(name),
            },
            Component::RootDir | Component::Prefix(_) => return None,
        };
    }
    Some(place)
}

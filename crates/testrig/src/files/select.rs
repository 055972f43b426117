//! From the entries of `files` to the files, folders and links that they name.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use globset::{GlobBuilder, GlobMatcher};
use ignore::{IncrementalIgnore, WalkBuilder};
use testrig_core::problem::excerpt;
use walkdir::{DirEntry, WalkDir};

use super::{Selection, links};
use crate::output_folder::is_output_folder;

/// A name that no pattern is meant for, so whatever excludes it excludes a folder's whole content.
const ANY_NAME: &str = "\u{1}";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Item {
    Folder,
    File { size: u64 },
    Link { target: PathBuf, entry: usize },
}

pub(super) struct Refusal {
    /// Its place in `files`.
    pub entry: Option<usize>,
    pub message: String,
}

/// `folder` is the manifest's. Neither it nor `state` has a link in its path.
pub(super) fn select(
    folder: Option<&Path>,
    entries: &[String],
    state: Option<&Path>,
) -> Result<Selection, Vec<Refusal>> {
    let Some(folder) = folder else {
        let message = "only the state folder that started the run knows where its `files` are; do this with that folder, or use `testrig run`".into();
        return Err(vec![Refusal { entry: None, message }]);
    };
    let (mut root, mut found, mut refusals) = (folder, BTreeMap::new(), Vec::new());
    for (entry, text) in entries.iter().enumerate() {
        let added = Entry::parse(folder, text).and_then(|parsed| {
            root = root.min(parsed.top);
            parsed.walk(entry, state, &mut found)
        });
        refusals.extend(added.err().map(|cause| Refusal {
            entry: Some(entry),
            message: format!("`files`: `{}` {cause}", excerpt(text)),
        }));
    }
    let under_root = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    let mut items =
        BTreeMap::from_iter(found.into_iter().map(|(path, it)| (under_root(&path), it)));
    let working_folder = under_root(folder);
    let parents =
        items.keys().flat_map(|path| path.ancestors().skip(1)).chain(working_folder.ancestors());
    let parents = Vec::from_iter(parents.filter(|it| !items.contains_key(*it)).map(Path::to_owned));
    items.extend(parents.into_iter().map(|parent| (parent, Item::Folder)));
    refusals.extend(links::refusals(&items));
    let selection = Selection { root: root.to_owned(), working_folder, items };
    if refusals.is_empty() { Ok(selection) } else { Err(refusals) }
}

/// The files that one entry names, by their paths from `folder`, as a command line can take them.
pub fn matching(folder: &Path, text: &str, state: Option<&Path>) -> Result<Vec<String>, String> {
    let absent = |_| format!("matches nothing, since there is no folder {}", folder.display());
    let (folder, mut found) = (folder.canonicalize().map_err(absent)?, BTreeMap::new());
    Entry::parse(&folder, text)?.walk(0, state, &mut found)?;
    let spell = |path: PathBuf| {
        let mut above = folder.ancestors().enumerate();
        let (height, below) = above.find_map(|(at, it)| Some((at, path.strip_prefix(it).ok()?)))?;
        let below = below.to_str().filter(|below| !below.contains('\n'))?;
        let start = if height == 0 && below.starts_with('-') { "./" } else { "" };
        Some(format!("{start}{}{below}", "../".repeat(height)))
    };
    let unfit =
        |path: &Path| format!("matches {path:?}, which cannot be a line of text; rename it");
    let files = found.into_keys().filter(|path| path.is_file());
    files.map(|path| spell(path.clone()).ok_or_else(|| unfit(&path))).collect()
}

struct Entry<'a> {
    /// The highest folder that its path passes through.
    top: &'a Path,
    /// What it names outright: all of it, or what stands before its first wildcard.
    named: PathBuf,
    glob: Option<GlobMatcher>,
    /// How far under `named` the glob can match.
    depth: usize,
}

impl<'a> Entry<'a> {
    fn parse(folder: &'a Path, text: &str) -> Result<Self, String> {
        if text.is_empty() || Path::new(text).is_absolute() {
            return Err("is not a path relative to the manifest".into());
        }
        let (mut top, mut named) = (folder, folder.to_owned());
        let mut components = Path::new(text).components();
        // A name such as `[id].tsx` is no pattern if that file exists.
        let is_literal = folder.join(text).symlink_metadata().is_ok();
        if text.starts_with('!') && !is_literal {
            return Err("excludes nothing; list what to leave out in .testrigignore".into());
        }
        loop {
            let rest = components.as_path().to_string_lossy();
            match components.next() {
                None => return Ok(Self { top, named, glob: None, depth: usize::MAX }),
                Some(Component::ParentDir) if named == top => {
                    top = top.parent().ok_or("leads above the root folder")?;
                    named.pop();
                }
                Some(Component::ParentDir) => _ = named.pop(),
                Some(Component::Normal(name)) => {
                    if !is_literal && name.to_string_lossy().contains(['*', '?', '[', '{']) {
                        let glob = GlobBuilder::new(&rest).literal_separator(true).build();
                        let glob = glob.map_err(|error| format!("is no glob: {}", error.kind()))?;
                        let depth =
                            if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
                        return Ok(Self { top, named, glob: Some(glob.compile_matcher()), depth });
                    }
                    named.push(name);
                }
                Some(_) => {}
            }
        }
    }

    fn walk(
        &self,
        entry: usize,
        state: Option<&Path>,
        found: &mut BTreeMap<PathBuf, Item>,
    ) -> Result<(), String> {
        let is_own = |path: &Path| {
            state.is_some_and(|state| path == state || path == state.join("runs"))
                || is_output_folder(path)
        };
        if self.named.ancestors().take_while(|it| *it != self.top).any(is_own) {
            return Err("is in the state folder or an --output folder, which are never sent".into());
        }
        let mut rules = self.ignore_rules();
        let mut has_ignored = false;
        let is_wanted = |it: &DirEntry| {
            let is_folder = it.file_type().is_dir();
            if it.depth() == 0 {
                return true;
            } else if it.file_name() == ".git"
                || is_folder && is_own(it.path())
                || it.depth() >= self.depth && !self.matches(it.path())
            {
                return false;
            }
            let is_ignored =
                rules.as_mut().is_some_and(|rules| ignores(rules, it.path(), is_folder));
            has_ignored |= is_ignored;
            !is_ignored
        };
        let (mut is_matched, mut has_files) = (false, false);
        let walk = WalkDir::new(&self.named).follow_root_links(self.glob.is_some());
        for seen in walk.into_iter().filter_entry(is_wanted) {
            let item = seen.map_err(io::Error::from).and_then(|seen| {
                let item = if self.matches(seen.path()) { item(&seen, entry)? } else { None };
                Ok(item.map(|item| (seen.into_path(), item)))
            });
            match item {
                Ok(item) => {
                    is_matched |= item.is_some();
                    has_files |= item.as_ref().is_some_and(|(_, item)| *item != Item::Folder);
                    found.extend(item);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(format!("cannot be read: {error}")),
            }
        }
        // A folder that ignore rules have emptied would let a loop over its files pass.
        if has_ignored && !has_files {
            Err("matches no file that is not ignored; name such files outright".into())
        } else if is_matched {
            Ok(())
        } else {
            Err(format!("matches nothing; it is looked for in {}", self.top.display()))
        }
    }

    /// A folder that matches brings what is in it.
    fn matches(&self, path: &Path) -> bool {
        let Some(glob) = &self.glob else { return true };
        let below = path.strip_prefix(&self.named).unwrap_or(path);
        below.ancestors().any(|it| it != "" && glob.is_match(it))
    }

    /// The ignore files from the top of the repository down, or else from the root folder. Those
    /// that would exclude all of a folder that is named outright do not count for it.
    fn ignore_rules(&self) -> Option<IncrementalIgnore> {
        let repository = self.named.ancestors().find(|it| it.join(".git").exists());
        let rules_from = |root: &Path| {
            let mut rules = WalkBuilder::new(root);
            rules.standard_filters(false).git_ignore(true).require_git(false);
            rules.add_custom_ignore_filename(".testrigignore").build_matchers().pop()
        };
        let all =
            [repository.unwrap_or(Path::new("/")), &self.named].into_iter().filter_map(rules_from);
        let leaves_some =
            |mut rules| (!ignores(&mut rules, &self.named.join(ANY_NAME), false)).then_some(rules);
        // `.` names no folder, so its own ignore file counts even if it lists only what to keep.
        all.filter_map(leaves_some)
            .next()
            .or_else(|| rules_from(self.top).filter(|_| self.named == self.top))
    }
}

fn ignores(rules: &mut IncrementalIgnore, path: &Path, is_folder: bool) -> bool {
    path.strip_prefix(rules.root()).is_ok_and(|path| rules.matched(path, is_folder).is_ignore())
}

/// Nothing for a socket or its like, which git leaves out too.
fn item(seen: &DirEntry, entry: usize) -> io::Result<Option<Item>> {
    let kind = seen.file_type();
    Ok(if kind.is_dir() {
        Some(Item::Folder)
    } else if kind.is_symlink() {
        Some(Item::Link { target: fs::read_link(seen.path())?, entry })
    } else if kind.is_file() {
        Some(Item::File { size: seen.metadata()?.len() })
    } else {
        None
    })
}

#[cfg(test)]
mod tests;

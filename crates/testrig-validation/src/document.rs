//! What recipes, snapshots and catalogs have in common: one document, with an optional header.

use testrig_core::problem::{Problem, excerpt};
use testrig_core::yaml::{self, Content, Node};

pub(crate) struct Format {
    /// What users call it.
    pub noun: &'static str,
    pub kinds: &'static [&'static str],
    pub groups: &'static [&'static str],
}

pub(crate) const AICR_GROUPS: &[&str] = &["aicr.nvidia.com", "aicr.run"];

impl Format {
    pub fn open(&self, file: &str, bytes: &[u8]) -> Result<Node, Problem> {
        let noun = self.noun;
        let refuse = |node: &Node, message| Err(Problem::new(file, node.position, message));
        let mut documents = yaml::parse(file, bytes)?.into_iter();
        let Some(root) = documents.next() else {
            return Err(Problem::in_file(file, format!("this is empty; a {noun} was expected")));
        };
        if let Some(second) = documents.next() {
            return refuse(&second, format!("a {noun} is one document, and this is a second"));
        }
        if !matches!(root.content, Content::Map(_)) {
            return refuse(&root, format!("this is not a {noun}, which is a map of `key: value`"));
        }
        let header = |key| {
            let node = root.get(key).filter(|node| !node.is_null())?;
            Some((node, node.text().unwrap_or("?"))).filter(|(_, text)| !text.is_empty())
        };
        if let Some((node, kind)) = header("kind")
            && !self.kinds.iter().any(|known| known.eq_ignore_ascii_case(kind))
        {
            let (kind, expected) = (excerpt(kind), self.kinds[0]);
            return refuse(node, format!("the kind is `{kind}`, and a {noun}'s is `{expected}`"));
        }
        if let Some((node, version)) = header("apiVersion")
            && !version.split_once('/').is_some_and(|(group, _)| self.groups.contains(&group))
        {
            let (version, groups) = (excerpt(version), self.groups.join("/* or "));
            return refuse(node, format!("the apiVersion is `{version}`; a {noun} has {groups}/*"));
        }
        Ok(root)
    }
}

/// The items of the list at `path`, or none.
pub(crate) fn items<'a>(root: &'a Node, path: &[&str]) -> &'a [Node] {
    match path.iter().try_fold(root, |node, key| node.get(key)).map(|node| &node.content) {
        Some(Content::List(items)) => items,
        _ => &[],
    }
}

/// The keys and values of a map, or none.
pub(crate) fn entries(node: Option<&Node>) -> &[(Node, Node)] {
    match node.map(|node| &node.content) {
        Some(Content::Map(entries)) => entries,
        _ => &[],
    }
}

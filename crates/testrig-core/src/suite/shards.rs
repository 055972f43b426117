//! A Test's `shards`.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::Path;

use serde::Deserialize;

use super::Surroundings;
use super::document::Document;
use crate::problem::{Problem, excerpt};
use crate::yaml::Node;

#[derive(Deserialize)]
pub(super) struct Shards {
    pub count: NonZeroU32,
    split: Option<Vec<String>>,
}

impl Shards {
    pub fn read(document: &Document, node: &Node, problems: &mut Vec<Problem>) -> Option<Self> {
        if node.text().is_none() {
            return node.read_strictly(&document.file, problems);
        }
        let count = node.read(&document.file).map_err(|_| {
            let message = "`shards` is a number above 0, or `{count: N, split: [GLOB, …]}`";
            problems.push(document.problem(node.position, message));
        });
        Some(Self { count: count.ok()?, split: None })
    }

    /// The files of each shard. With `split`, there are no more shards than files.
    pub fn deal(
        &self,
        (document, node): (&Document, &Node),
        folder: &Path,
        surroundings: &dyn Surroundings,
    ) -> Result<Vec<Vec<String>>, Problem> {
        let count = self.count.get() as usize;
        let Some(globs) = &self.split else { return Ok(vec![Vec::new(); count]) };
        let mut files = BTreeSet::new();
        for (place, glob) in globs.iter().enumerate() {
            files.extend(surroundings.files(folder, glob).map_err(|cause| {
                let position = node.locate(&["split", &place.to_string()]);
                document.problem(position, format!("`split`: `{}` {cause}", excerpt(glob)))
            })?);
        }
        if files.is_empty() {
            let message = "`split` matches no file; give it a glob that does, or remove it";
            return Err(document.problem(node.locate(&["split"]), message));
        }
        let mut shares = vec![Vec::new(); count.min(files.len())];
        files.into_iter().enumerate().for_each(|(number, file)| shares[number % count].push(file));
        Ok(shares)
    }
}

//! What tells a later run whether a resource's files, and those of its builds, are the same.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;

use anyhow::Context;
use testrig_core::loan::silent_tests;
use testrig_core::plan::{Index, Plan};
use testrig_step::fingerprint::Fingerprint;

use super::select::Item;
use super::{Files, Selection};

impl Files {
    /// As [`testrig_core::loan::arrange`] takes them.
    pub fn digests(&self, plan: &Plan) -> anyhow::Result<BTreeMap<Index, String>> {
        let resources = plan.indices().filter(|&index| !plan.object(index).is_test());
        let wanted =
            resources.flat_map(|index| silent_tests(plan, index).into_iter().chain([index]));
        let (mut digests, mut of_selections) = (BTreeMap::new(), HashMap::new());
        for index in BTreeSet::from_iter(wanted) {
            let (object, number) = (plan.object(index), self.of_object.get(&index));
            if let Some(&number) = number.filter(|number| !of_selections.contains_key(*number)) {
                of_selections.insert(number, self.selections[number].digest()?);
            }
            let files = number.and_then(|number| of_selections.get(number));
            if object.is_test() {
                let mut both = Fingerprint::default();
                both.add(&serde_json::to_vec(&(object.agent(), files))?);
                digests.insert(index, both.finish());
            } else {
                digests.extend(files.map(|files| (index, files.clone())));
            }
        }
        Ok(digests)
    }
}

impl Selection {
    fn digest(&self) -> anyhow::Result<String> {
        let mut all = Fingerprint::default();
        for (place, item) in &self.items {
            all.add(place.as_os_str().as_bytes());
            let path = self.root.join(place);
            match item {
                Item::Folder => all.add(&[]),
                Item::Link { target, .. } => all.add(target.as_os_str().as_bytes()),
                Item::File { .. } => all
                    .add_file(&path)
                    .with_context(|| format!("cannot read {}", path.display()))?,
            }
        }
        Ok(all.finish())
    }
}

//! Where each object of a suite was written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::document::Document;
use crate::plan::{Flaw, Index, Plan};
use crate::problem::{Problem, excerpt};

/// Locating a flaw takes a search of its document, so a huge one with many would take too long.
const FLAWS_PER_OBJECT: usize = 100;

/// The document of each object, by name. Only a flawed suite repeats a name.
#[derive(Default)]
pub struct Origins {
    documents: BTreeMap<String, Vec<(Index, Arc<Document>)>>,
    defaults_file: String,
}

impl Origins {
    pub(super) fn add(&mut self, name: &str, index: Index, document: Arc<Document>) {
        self.documents.entry(name.into()).or_default().push((index, document));
    }

    pub(super) fn with_defaults_in(self, file: &str) -> Self {
        Self { defaults_file: file.into(), ..self }
    }

    /// Points flaws at what was written. Of the objects that have one from the same place, as the
    /// instances of a matrix do, only the first is named. `plan` may have been narrowed.
    pub fn locate_all(&self, plan: &Plan, flaws: &[Flaw]) -> Vec<Problem> {
        let (mut shown, mut firsts) = (vec![0; plan.objects().len()], BTreeMap::new());
        let mut problems = BTreeSet::new();
        for flaw in flaws {
            shown[flaw.object] += 1;
            if shown[flaw.object] <= FLAWS_PER_OBJECT {
                let problem = self.locate(plan, flaw);
                let place = (problem.file.clone(), problem.position);
                if *firsts.entry(place).or_insert(flaw.object) == flaw.object {
                    problems.insert(problem);
                }
            }
        }
        problems.into_iter().collect()
    }

    fn locate(&self, plan: &Plan, flaw: &Flaw) -> Problem {
        let object = plan.object(flaw.object);
        let origins = self.documents.get(&object.name).map_or(&[][..], Vec::as_slice);
        let name = excerpt(&object.name);
        let mut message = format!("{} `{name}`: {}", object.kind(), flaw.message);
        let own = origins.binary_search_by_key(&flaw.object, |origin| origin.0).unwrap_or(0);
        if let Some((_, first)) = origins.first().filter(|_| own > 0) {
            let line = first.node.locate(&["metadata", "name"]).line;
            message += &format!(" (the first `{name}` is at {}:{line})", first.file);
        }
        let Some((_, document)) = origins.get(own) else {
            return Problem::in_file("the suite", message);
        };
        let position = document.node.locate(&flaw.path);
        let file = if position.in_defaults { &self.defaults_file } else { &document.file };
        Problem::new(file, position, message)
    }
}

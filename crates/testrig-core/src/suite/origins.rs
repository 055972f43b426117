//! Where each object of a suite was written.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::document::Document;
use crate::object::Object;
use crate::plan::{Flaw, Index, Plan};
use crate::problem::{Position, Problem, excerpt};

/// Locating a flaw takes a search of its document, so a huge one with many would take too long.
const FLAWS_PER_OBJECT: usize = 100;

/// The name and document of each object.
#[derive(Default)]
pub struct Origins {
    documents: Vec<(Box<str>, Arc<Document>)>,
    defaults_file: String,
}

impl Origins {
    /// Of the next object.
    pub(super) fn add(&mut self, name: &str, document: Arc<Document>) {
        self.documents.push((name.into(), document));
    }

    pub(super) fn with_defaults_in(self, file: &str) -> Self {
        Self { defaults_file: file.into(), ..self }
    }

    /// Points flaws at what was written. Of the objects that have one from the same place, as the
    /// instances of a matrix do, only the first is named. `plan` may have been narrowed.
    pub fn locate_all(&self, plan: &Plan, flaws: &[Flaw]) -> Vec<Problem> {
        let mut by_object = BTreeMap::<Index, Vec<&Flaw>>::new();
        flaws.iter().for_each(|flaw| by_object.entry(flaw.object).or_default().push(flaw));
        let by_name = LazyCell::new(|| {
            HashMap::<_, _>::from_iter(self.documents.iter().rev().map(|(name, it)| (&**name, it)))
        });
        let (mut problems, mut firsts) = (BTreeSet::new(), BTreeMap::new());
        for (index, flaws) in by_object {
            let object = plan.object(index);
            let first = by_name.get(&*object.name).copied();
            // Only a flawed suite repeats a name, and that is never narrowed.
            let own = self.documents.get(index).filter(|it| *it.0 == object.name).map(|it| &it.1);
            let namesake = first.filter(|_| plan.find(&object.name) != Some(index));
            let document = own.or(first).map(|it| (it, it.tree.unpack()));
            for flaw in flaws.into_iter().take(FLAWS_PER_OBJECT) {
                let message = describe(object, flaw, namesake.map(Arc::as_ref));
                let problem = match &document {
                    Some((document, tree)) => self.at(document, tree.locate(&flaw.path), message),
                    None => Problem::in_file("the suite", message),
                };
                let place = (problem.file.clone(), problem.position);
                if *firsts.entry(place).or_insert(index) == index {
                    problems.insert(problem);
                }
            }
        }
        problems.into_iter().collect()
    }

    fn at(&self, document: &Document, position: Position, message: String) -> Problem {
        let file = if position.in_defaults { &*self.defaults_file } else { &document.file };
        Problem::new(file, position, message)
    }
}

fn describe(object: &Object, flaw: &Flaw, namesake: Option<&Document>) -> String {
    let name = excerpt(&object.name);
    let first =
        namesake.map(|it| format!(" (the first `{name}` is at {}:{})", it.file, it.named_at.line));
    format!("{} `{name}`: {}{}", object.kind(), flaw.message, first.unwrap_or_default())
}

//! Finds objects by name, without a second copy of the names.

use super::Index;
use crate::object::Object;

/// The places of a plan's objects, in the order of their names.
#[derive(Clone, Debug, Default)]
pub(super) struct Directory(Vec<Index>);

impl Directory {
    pub fn of(objects: &[Object]) -> Self {
        let mut places = Vec::from_iter(0..objects.len());
        places.sort_by_key(|&place| &objects[place].name);
        Self(places)
    }

    /// The first of that name, among the same `objects`.
    pub fn find(&self, objects: &[Object], name: &str) -> Option<Index> {
        let start = self.0.partition_point(|&place| objects[place].name.as_str() < name);
        self.0.get(start).copied().filter(|&place| objects[place].name == name)
    }
}

//! The names of instances.

use std::collections::HashSet;

use crate::names::{self, LABEL_LIMIT};

/// Hands out names. Written ones are taken from the start, and then the first to ask has its way.
#[derive(Default)]
pub(super) struct Namer(HashSet<String>);

impl Namer {
    pub fn reserve(&mut self, name: &str) {
        self.0.insert(name.into());
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// `BASE-PART-PART` as a DNS label. The hash of one that is too long or taken depends on
    /// nothing but its own parts.
    pub fn name(&mut self, base: &str, parts: &[&str]) -> String {
        let words = parts.iter().flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
        let words = [base].into_iter().chain(words.filter(|word| !word.is_empty()));
        let mut name = Vec::from_iter(words).join("-").to_ascii_lowercase();
        if name.len() > LABEL_LIMIT || self.has(&name) {
            name = names::derive(&name, &format!("{base}{parts:?}"), LABEL_LIMIT);
        }
        self.reserve(&name);
        name
    }
}

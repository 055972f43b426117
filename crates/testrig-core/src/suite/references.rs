//! What a name means when its object has become several.

use std::collections::{BTreeMap, HashMap};

use crate::instance::Coordinate;
use crate::object::Object;
use crate::plan::{Flaw, Index};
use crate::selection::{Narrowing, admits};
use crate::template::Reference;

/// Two matrices with no axis in common have a link for every pair of instances.
const LINK_LIMIT: usize = 2_000_000;

struct Relative {
    name: String,
    coordinates: Vec<Coordinate>,
    /// Whether `--matrix` leaves it in.
    is_admitted: bool,
}

/// The instances of each name that has been expanded.
pub(super) struct Relatives(HashMap<String, Vec<Relative>>);

/// Instances by their values on some of their axes.
type ByValues<'a> = HashMap<Vec<String>, Vec<&'a Relative>>;

/// Resolves names, in time that does not grow with the size of a matrix.
pub(super) struct Linker<'a> {
    relatives: &'a Relatives,
    by_axes: HashMap<(&'a str, Vec<usize>), ByValues<'a>>,
    links: usize,
}

impl Relatives {
    pub fn new<'a>(instances: impl Iterator<Item = &'a Object>, narrowing: &Narrowing) -> Self {
        let mut all = HashMap::<_, Vec<_>>::new();
        for object in instances {
            let mut names = object.names().to_vec();
            names.dedup();
            for &shared in &names[1..] {
                let (name, coordinates) = (object.name.clone(), object.coordinates().to_vec());
                let is_admitted = admits(narrowing, &coordinates);
                all.entry(shared.into()).or_default().push(Relative {
                    name,
                    coordinates,
                    is_admitted,
                });
            }
        }
        Self(all)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn linker(&self) -> Linker<'_> {
        Linker { relatives: self, by_axes: HashMap::new(), links: 0 }
    }
}

impl<'a> Linker<'a> {
    /// The instances of `name` that agree with `own` on the axes that both have, unless `name` is plain.
    fn agreeing(
        &mut self,
        name: &str,
        own: &[Coordinate],
    ) -> Option<Result<&[&'a Relative], String>> {
        let (name, all) = self.relatives.0.get_key_value(name)?;
        let axes = all.first()?.coordinates.iter().enumerate();
        let shared = BTreeMap::from_iter(axes.filter_map(|(place, theirs)| {
            Some((place, own.iter().find(|it| it.axis == theirs.axis)?))
        }));
        let places = Vec::from_iter(shared.keys().copied());
        let by_values = self.by_axes.entry((name, places)).or_insert_with(|| {
            let mut by_values = ByValues::new();
            for relative in all {
                let values = shared.keys().filter_map(|&it| relative.coordinates.get(it));
                by_values
                    .entry(values.map(|it| it.value.clone()).collect())
                    .or_default()
                    .push(relative);
            }
            by_values
        });
        let found = by_values.get(&Vec::from_iter(shared.values().map(|it| it.value.clone())));
        Some(found.map(Vec::as_slice).ok_or_else(|| {
            let wanted =
                Vec::from_iter(shared.values().map(|it| format!("{}={}", it.axis, it.value)));
            format!(
                "`{name}` has no instance with {}; add it there, or exclude it here",
                wanted.join(" and ")
            )
        }))
    }

    /// Each written name keeps its place in its list, so that a flaw is still found by that.
    pub fn expand_lists(&mut self, index: Index, object: &mut Object, flaws: &mut Vec<Flaw>) {
        let own = object.coordinates().to_vec();
        for (field, names) in object.lists_mut().into_iter().filter(|it| !it.1.is_empty()) {
            let (mut further, mut without_rivals) = (Vec::new(), Vec::new());
            for (place, name) in names.iter_mut().enumerate() {
                let flaw = |message| Flaw::new(index, "spec", message).under(field).under(place);
                let room = LINK_LIMIT.saturating_sub(self.links + further.len());
                match self.agreeing(name, &own) {
                    None => {}
                    Some(Err(_)) if field == "conflictsWith" => without_rivals.push(name.clone()),
                    Some(Err(message)) => flaws.push(flaw(message)),
                    Some(Ok(found)) if found.len() > room => flaws.push(flaw(format!(
                        "with every instance of `{name}` here, the suite is over the limit of \
                         2,000,000 links; give both the same axes, or put one Test between them"
                    ))),
                    Some(Ok(found)) => {
                        // What is left out is still needed if nothing else would do, and still conflicts.
                        let takes_all =
                            field == "conflictsWith" || !found.iter().any(|it| it.is_admitted);
                        let taken = found.iter().filter(|it| takes_all || it.is_admitted);
                        let mut taken = taken.map(|it| it.name.clone());
                        *name = taken.next().unwrap_or_default();
                        further.extend(taken);
                    }
                }
            }
            self.links += further.len();
            names.retain(|name| !without_rivals.contains(name));
            names.append(&mut further);
        }
    }

    /// The one instance that a template means, unless it names a plain object.
    pub fn one(
        &mut self,
        object: &Object,
        reference: Reference,
    ) -> Result<Option<&'a str>, String> {
        let (found, name) = (self.agreeing(reference.name, object.coordinates()), reference.name);
        let found = found.transpose().map_err(|message| format!("{reference}: {message}"))?;
        let Some(&[first, ref others @ ..]) = found else { return Ok(None) };
        let differing = |other: &&'a Relative| {
            first
                .coordinates
                .iter()
                .zip(&other.coordinates)
                .find(|(a, b)| a != b)
                .map(|it| &it.0.axis)
        };
        let cause = match others.last().and_then(differing) {
            _ if others.is_empty() => return Ok(Some(&first.name)),
            Some(axis) => {
                format!("has an instance for each `{axis}`; give this object that axis too, or")
            }
            None => "has several shards;".into(),
        };
        Err(format!(
            "{reference} must come to one value, but `{name}` {cause} name one, such as `{}`",
            first.name
        ))
    }
}

//! Which part of a suite a command line asks for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use globset::Glob;

use crate::instance::Coordinate;
use crate::object::Object;
use crate::outcome::Verdict;
use crate::plan::{Index, Plan};
use crate::problem::{choose_from, excerpt, nearest};
use crate::selector::Selector;

/// What `--only`, `--skip`, `-l` and `--matrix` say. An object has to get past all of them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub only: Vec<String>,
    pub skip: Vec<String>,
    pub selectors: Vec<Selector>,
    pub matrix: Narrowing,
    /// Chooses Resources, all unless `only` names some, and only the Tests that they need.
    pub resources: bool,
}

/// The values that remain of each axis that is named.
pub type Narrowing = BTreeMap<String, BTreeSet<String>>;

/// Whether an instance with these coordinates remains.
pub(crate) fn admits(narrowing: &Narrowing, coordinates: &[Coordinate]) -> bool {
    coordinates.iter().all(|it| narrowing.get(&it.axis).is_none_or(|all| all.contains(&it.value)))
}

impl Selection {
    /// Whether it asks for everything.
    pub fn is_empty(&self) -> bool {
        self.only.is_empty()
            && self.skip.is_empty()
            && self.selectors.is_empty()
            && self.matrix.is_empty()
            && !self.resources
    }

    /// What is chosen and what that needs. The other tests stay, as skipped.
    pub fn apply(&self, mut plan: Plan) -> Result<Plan, String> {
        if self.is_empty() {
            return Ok(plan);
        }
        self.check_axes(&plan)?;
        let mut named = matching(&plan, if self.resources { "up" } else { "--only" }, &self.only)?;
        for (named, object) in named.iter_mut().zip(plan.objects()).filter(|_| self.resources) {
            *named = (*named || self.only.is_empty()) && !object.is_test();
        }
        let mut skipped = matching(&plan, "--skip", &self.skip)?;
        for &index in plan.order() {
            skipped[index] |= plan.links(index).dependencies.iter().any(|&it| skipped[it]);
        }
        let is_selected = |object: &Object| {
            object.is_test() && self.selectors.iter().all(|it| it.matches(&object.labels))
        };
        if !self.selectors.is_empty() && !plan.objects().iter().any(is_selected) {
            let all = Vec::from_iter(self.selectors.iter().map(Selector::to_string)).join(",");
            return Err(format!("-l: no Test has labels that match `{all}`; see `testrig plan`"));
        }
        let left_out_by = |index: Index| {
            let object = plan.object(index);
            let is_requested = named[index] && !object.is_test();
            [
                ("`testrig up`", self.resources && !named[index]),
                ("--only", !self.only.is_empty() && !named[index]),
                ("-l", !self.selectors.is_empty() && !is_selected(object) && !is_requested),
                ("--matrix", !admits(&self.matrix, object.coordinates())),
                ("--skip", skipped[index]),
            ]
            .into_iter()
            .find_map(|(flag, applies)| applies.then_some(flag))
        };
        let flags = Vec::from_iter(plan.indices().map(left_out_by));
        let is_root = |&it: &Index| flags[it].is_none() && (named[it] || plan.object(it).is_root());
        let roots = Vec::from_iter(plan.indices().filter(is_root));
        roots.iter().filter(|&&index| named[index]).for_each(|&index| plan.request(index));
        Ok(plan
            .narrowed(&roots, |it| Some(Verdict::skipped(format!("Left out by {}", flags[it]?)))))
    }

    fn check_axes(&self, plan: &Plan) -> Result<(), String> {
        let mut axes = BTreeMap::<&str, BTreeSet<&str>>::new();
        for Coordinate { axis, value } in plan.objects().iter().flat_map(Object::coordinates) {
            axes.entry(axis).or_default().insert(value);
        }
        for (axis, wanted) in &self.matrix {
            let Some(values) = axes.get(axis.as_str()) else {
                let advice = match axes.is_empty() {
                    true => "the suite has no matrix".into(),
                    false => choose_from(axis, &Vec::from_iter(axes.keys().copied())),
                };
                return Err(format!("--matrix: there is no axis `{}`; {advice}", excerpt(axis)));
            };
            if let Some(value) = wanted.iter().find(|it| !values.contains(it.as_str())) {
                let known = excerpt(&Vec::from_iter(values.iter().copied()).join(", "));
                return Err(format!("--matrix: `{axis}` has no value `{value}`; it has: {known}"));
            }
        }
        Ok(())
    }
}

/// For each object, whether one of the `globs` matches a name that it goes by.
pub fn matching(plan: &Plan, flag: &str, globs: &[String]) -> Result<Vec<bool>, String> {
    let mut matched = vec![false; plan.objects().len()];
    let mut by_name = HashMap::<&str, Vec<Index>>::new();
    for index in plan.indices().filter(|_| !globs.is_empty()) {
        plan.object(index)
            .names()
            .into_iter()
            .for_each(|it| by_name.entry(it).or_default().push(index));
    }
    for text in globs {
        let mut found = by_name.get(text.as_str()).cloned().unwrap_or_default();
        if found.is_empty() {
            let glob =
                Glob::new(text).map_err(|error| format!("{flag}: {error}"))?.compile_matcher();
            found
                .extend(by_name.iter().filter(|(name, _)| glob.is_match(name)).flat_map(|it| it.1));
        }
        if found.is_empty() {
            let near = nearest(text, plan.objects().iter().flat_map(Object::names));
            let advice =
                near.map_or("see `testrig plan`".into(), |it| format!("did you mean `{it}`?"));
            return Err(format!("{flag}: the suite has no `{text}`; {advice}"));
        }
        found.into_iter().for_each(|index| matched[index] = true);
    }
    Ok(matched)
}

//! Which of a run's resources are borrowed from earlier runs, and when that is refused.
//!
//! What is known before the run starts is compared here. The outputs and artifacts that a resource
//! is given are compared by the step that borrows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::object::Object;
use crate::outcome::Action;
use crate::plan::{Index, Plan};
use crate::record::Record;
use crate::template;

/// These say when a resource comes and goes, and nothing of what it is.
const NO_PART_OF_IT: [&str; 6] = [
    "/destructionPolicy",
    "/expiresAfter",
    "/retries",
    "/conflictsWith",
    "/instance",
    "/agent/diagnose",
];
const MOST_NAMED: usize = 5;

/// Where a borrowed resource comes from. The debt stays there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub run: String,
    /// Which of that run's creates made it.
    pub generation: u32,
    /// Of that create.
    pub handle: Option<String>,
}

/// What went into a resource beside its definition: `files`, `test/NAME` and `resource/NAME`, each
/// with text that changes when that does.
pub type Ingredients = BTreeMap<String, String>;

/// The tests on which a resource depends without being handed anything, so that only their
/// definition and files tell what they have built.
pub fn silent_tests(plan: &Plan, index: Index) -> Vec<Index> {
    let object = plan.object(index);
    let mut heard = Vec::from_iter(object.artifacts_from().iter().map(String::as_str));
    template::for_each_reference(object, |_, _, reference| heard.push(reference.name));
    let is_silent =
        |it: &Index| plan.object(*it).is_test() && !heard.contains(&&*plan.object(*it).name);
    plan.links(index).dependencies.iter().copied().filter(is_silent).collect()
}

/// Notes each resource's ingredients for the run `own`, and its loan if one of the `lenders` has it
/// and it is not to be `fresh`. `digests` stand for the files of resources, and for the files and
/// definition of [`silent_tests`]. The error says why the lenders' resources will not do.
pub fn arrange(
    plan: &mut Plan,
    (own, lenders): (&str, &[&Record]),
    mut fresh: Vec<bool>,
    digests: &BTreeMap<Index, String>,
) -> Result<(), Vec<String>> {
    let needed = plan.needed_by(plan.indices().filter(|&it| plan.object(it).is_root()));
    let mut refusals = Vec::new();
    for index in plan.order().to_vec() {
        let dependencies = &plan.links(index).dependencies;
        fresh[index] |= dependencies.iter().any(|&it| fresh[it]);
        let object = plan.object(index);
        if object.is_test() {
            continue;
        }
        let mut ingredients =
            Ingredients::from_iter(digests.get(&index).cloned().map(|it| ("files".into(), it)));
        for test in silent_tests(plan, index) {
            ingredients.extend(
                digests
                    .get(&test)
                    .cloned()
                    .map(|it| (format!("test/{}", plan.object(test).name), it)),
            );
        }
        for below in dependencies.iter().map(|&it| plan.object(it)).filter(|it| !it.is_test()) {
            let owner = below.loan.as_ref().map_or(own, |loan| &loan.run);
            ingredients.insert(format!("resource/{}", below.name), owner.into());
        }
        let (name, mut loan) = (&object.name, None);
        let held = lenders.iter().find_map(|lender| lender.to_lend(name));
        match held.filter(|_| needed[index] && !fresh[index]) {
            Some((theirs, offer)) => {
                let differences = differences(object, &ingredients, theirs);
                refusals.extend(
                    (!differences.is_empty()).then(|| refusal(name, &offer.run, &differences)),
                );
                loan = Some(offer);
            }
            None if needed[index] => refusals.extend(rival_of(object, lenders)),
            None => {}
        }
        plan.set_origin(index, ingredients, loan);
    }
    if refusals.is_empty() { Ok(()) } else { Err(refusals) }
}

/// Why the resource `name` is not borrowed from `run`.
pub fn refusal(name: &str, run: &str, differences: &[String]) -> String {
    let more = if differences.len() > MOST_NAMED { " and more" } else { "" };
    let named = differences[..differences.len().min(MOST_NAMED)].join(", ");
    format!(
        "Resource `{name}` differs from that of the run {run} in {named}{more}; pass `--fresh {name}` \
         to create it anew"
    )
}

fn rival_of(object: &Object, lenders: &[&Record]) -> Option<String> {
    let objects_to =
        |a: &Object, b: &Object| a.resource().is_some_and(|it| it.conflicts_with.contains(&b.name));
    lenders.iter().find_map(|lender| {
        let existing = lender.plan.objects().iter().zip(&lender.histories).filter(|it| it.1.state.exists());
        let rival = existing.map(|it| it.0).find(|it| objects_to(object, it) || objects_to(it, object))?;
        Some(format!(
            "Resource `{}` conflicts with `{}`, which the run {} still has; leave it out, or delete that run",
            object.name, rival.name, lender.header.id
        ))
    })
}

fn differences(ours: &Object, ingredients: &Ingredients, theirs: &Object) -> Vec<String> {
    let mut found = Vec::new();
    compare(&json!(ours.resource()), &json!(theirs.resource()), "", &mut found);
    let mut keys = Vec::from_iter(ingredients.keys().chain(theirs.ingredients.keys()));
    keys.sort();
    keys.dedup();
    for key in keys.into_iter().filter(|&key| ingredients.get(key) != theirs.ingredients.get(key)) {
        found.push(match key.split_once('/') {
            Some(("test", name)) => format!("the Test {name}, which comes before it"),
            Some((_, name)) => format!("the Resource {name}, which it stands on"),
            None => "the content of its `files`".into(),
        });
    }
    found
}

/// Names fields and never values, which may be private.
fn compare(ours: &Value, theirs: &Value, pointer: &str, found: &mut Vec<String>) {
    if ours == theirs || NO_PART_OF_IT.contains(&pointer) {
        return;
    }
    let Some((a, b)) = ours.as_object().zip(theirs.as_object()) else {
        return found.push(format!("`spec{}`", pointer.replace('/', ".")));
    };
    for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
        compare(&ours[key], &theirs[key], &format!("{pointer}/{key}"), found);
    }
}

impl Record {
    /// Its own resource of this name, if that stands whole.
    pub fn to_lend(&self, name: &str) -> Option<(&Object, Loan)> {
        let index = self.plan.find(name)?;
        let (object, history) = (self.plan.object(index), &self.histories[index]);
        let create = history.steps.iter().rfind(|step| step.action == Action::Create);
        let (run, generation) = (self.header.id.clone(), history.state.attempts);
        let loan = Loan { run, generation, handle: create.and_then(|step| step.handle.clone()) };
        (history.state.is_ready() && !history.state.expired && object.loan.is_none())
            .then_some((object, loan))
    }

    /// Whether the run `lender` must keep its resources for this one: while this is `live`, and
    /// then for as long as it owes something that may stand on them.
    pub fn borrows_from(&self, lender: &str, live: bool) -> bool {
        let is_lent = |object: &Object| object.loan.as_ref().is_some_and(|loan| loan.run == lender);
        let mut objects = self.plan.objects().iter().zip(&self.histories);
        self.header.lenders.iter().any(|it| it == lender)
            && (live
                || objects.any(|(it, past)| is_lent(it) && past.state.exists())
                    && !self.debts().is_empty())
    }
}

//! Resolves the names by which objects refer to each other.

use super::{Directory, Flaw, Index, Links};
use crate::object::{Object, Spec};
use crate::problem::{excerpt, nearest};
use crate::template::{self, Field, PARAMS, SELF};

/// Each suggestion compares with every name, so unbounded they would take quadratic time.
const SUGGESTION_LIMIT: usize = 20;
const EITHER: &str = "Test or Resource";

/// Everything but `dependents`, which are known only once cycles are cut.
pub(super) fn resolve(
    objects: &[Object],
    by_name: &Directory,
    flaws: &mut Vec<Flaw>,
) -> Vec<Links> {
    let mut resolver = Resolver { objects, by_name, flaws, suggestions: 0 };
    let mut links = vec![Links::default(); objects.len()];
    for (index, object) in objects.iter().enumerate() {
        let mut dependencies = resolver.templates(index);
        dependencies.extend(resolver.list(index, "artifactsFrom", object.artifacts_from(), EITHER));
        resolver.artifacts_of_services(index);
        match &object.spec {
            Spec::Test(test) => {
                dependencies.extend(resolver.list(index, "resources", &test.resources, "Resource"));
                dependencies.extend(resolver.list(index, "dependsOn", &test.depends_on, "Test"));
            }
            Spec::Resource(it) => {
                dependencies.extend(resolver.list(index, "dependsOn", &it.depends_on, EITHER));
                for other in resolver.list(index, "conflictsWith", &it.conflicts_with, "Resource") {
                    if other == index {
                        let message = "a Resource cannot conflict with itself";
                        resolver.flaws.push(Flaw::new(index, "spec.conflictsWith", message));
                    } else {
                        links[index].conflicts.push(other);
                        links[other].conflicts.push(index);
                    }
                }
            }
        }
        links[index].dependencies = dependencies.into();
    }
    let lists = links.iter_mut().flat_map(|it| [&mut it.dependencies, &mut it.conflicts]);
    for list in lists.filter(|list| !list.is_empty()) {
        list.sort_unstable();
        list.dedup();
    }
    links
}

/// The field through which `object` depends on `name`.
pub(super) fn field_naming(object: &Object, name: &str) -> &'static str {
    let (depends_on, resources) = match &object.spec {
        Spec::Test(test) => (&test.depends_on, test.resources.as_slice()),
        Spec::Resource(resource) => (&resource.depends_on, [].as_slice()),
    };
    match (depends_on.iter().any(|it| it == name), resources.iter().any(|it| it == name)) {
        (true, _) => "spec.dependsOn",
        (_, true) => "spec.resources",
        _ if object.artifacts_from().iter().any(|it| it == name) => "spec.artifactsFrom",
        _ => "spec.agent",
    }
}

struct Resolver<'a> {
    objects: &'a [Object],
    by_name: &'a Directory,
    flaws: &'a mut Vec<Flaw>,
    suggestions: usize,
}

impl Resolver<'_> {
    fn find(&self, name: &str) -> Option<Index> {
        self.by_name.find(self.objects, name)
    }

    fn list(&mut self, index: Index, field: &str, names: &[String], kind: &str) -> Vec<Index> {
        let mut found = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let flaw = |message| Flaw::new(index, "spec", message).under(field).under(position);
            match self.find(name) {
                Some(target) if [self.objects[target].kind(), EITHER].contains(&kind) => {
                    found.push(target)
                }
                Some(target) => {
                    let advice = match (self.objects[index].is_test(), field) {
                        (true, "dependsOn") => "list it under `resources`",
                        (true, _) => "list it under `dependsOn`",
                        (false, _) => "only Resources can stand here",
                    };
                    let actual = self.objects[target].kind();
                    self.flaws
                        .push(flaw(format!("`{field}` names the {actual} `{name}`; {advice}")));
                }
                None => self.unknown(flaw(format!("`{field}`")), name, kind),
            }
        }
        found
    }

    fn artifacts_of_services(&mut self, index: Index) {
        for (position, name) in self.objects[index].artifacts_from().iter().enumerate() {
            if self.find(name).is_some_and(|it| self.objects[it].service().is_some()) {
                let message = format!(
                    "`{name}` is a service, whose artifacts are whole only once it has stopped; \
                     use its outputs"
                );
                self.flaws.push(Flaw::new(index, "spec.artifactsFrom", message).under(position));
            }
        }
    }

    fn templates(&mut self, index: Index) -> Vec<Index> {
        let object = &self.objects[index];
        let mut found = Vec::new();
        template::for_each_reference(object, |path, field, reference| {
            let flaw = |message: String| {
                path.iter().fold(Flaw::new(index, "spec.agent", message), Flaw::under)
            };
            match (reference.name, self.find(reference.name)) {
                // Whoever makes the plan knows which are secret, and so still to be filled in.
                (PARAMS, _) => {}
                (SELF, _) if object.is_test() => self.flaws.push(flaw(format!(
                    "{reference} is for Resources, where it stands for what `create` wrote"
                ))),
                (SELF, _) if field != Field::Value => self.flaws.push(flaw(format!(
                    "{reference} is empty during create; put it in `env`, `args` or `configuration`"
                ))),
                (SELF, _) => {}
                (_, Some(target)) => {
                    let source = self.objects[target].resource();
                    let mut secret = source.into_iter().flat_map(|it| &it.sensitive_outputs);
                    if field != Field::Value && secret.any(|key| key == reference.path) {
                        self.flaws.push(flaw(template::not_for_pods(reference)));
                    }
                    found.push(target);
                }
                (name, None) => self.unknown(flaw(reference.to_string()), name, EITHER),
            }
        });
        found
    }

    /// Completes a flaw whose message so far is the place where `name` stands.
    fn unknown(&mut self, flaw: Flaw, name: &str, kind: &str) {
        self.suggestions += 1;
        let names = self.objects.iter().flat_map(Object::names);
        let others = names.filter(|other| !self.objects[flaw.object].names().contains(other));
        let near = (self.suggestions <= SUGGESTION_LIMIT).then(|| nearest(name, others)).flatten();
        let advice = match near {
            Some(near) => format!("did you mean `{near}`?"),
            None if name == template::MATRIX => {
                "only an object with a `matrix` has its values".into()
            }
            None => "define it, or add the file that does".into(),
        };
        let message = format!("{}: no {kind} is named `{}`; {advice}", flaw.message, excerpt(name));
        self.flaws.push(Flaw { message, missing: Some(name.to_owned()), ..flaw });
    }
}

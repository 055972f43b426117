//! The values of `${params.KEY}`, and what a Suite says of them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::Request;
use super::document::Head;
use crate::problem::{Position, Problem, choose_from, excerpt};
use crate::template::{self, Reference};
use crate::yaml;

const KEY_RULE: &str = "a parameter's name has letters, digits, `_` and `-`";

/// One parameter of a Suite.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Declaration {
    /// Without one, the parameter is required.
    pub default: Option<String>,
    /// Shown by `testrig plan`, and when it is missing.
    pub description: Option<String>,
    /// The only values that it may have.
    #[serde(rename = "enum")]
    pub choices: Vec<String>,
    /// Its value is masked, and stored only where secrets are.
    pub secret: bool,
}

/// A run's parameters.
#[derive(Default)]
pub struct Params {
    /// Nothing without a Suite, when any key may be given.
    declared: Option<BTreeMap<String, Declaration>>,
    places: BTreeMap<String, (String, Position)>,
    values: BTreeMap<String, String>,
    defers_secrets: bool,
}

/// What a template of `params` comes to.
pub(super) enum Param<'a> {
    Plain(&'a str),
    Secret,
    /// It has no value, which matters only if its object is to run.
    Lacking,
}

/// What the objects have asked of the parameters.
#[derive(Default)]
pub(super) struct Demands {
    pub used: BTreeSet<String>,
    /// By key and place of a template that has no value, the objects that have it. One that
    /// is named by nothing cannot even be expanded.
    pub unmet: BTreeMap<(String, Problem), Vec<Option<String>>>,
}

impl Params {
    pub(super) fn new(
        head: Option<&Head>,
        Request { params: given, defers_secrets, .. }: &Request,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut params =
            Self { values: given.clone(), defers_secrets: *defers_secrets, ..Self::default() };
        let Some((document, manifest)) = head else { return params };
        let tree = document.tree.unpack();
        let declared = manifest.spec.as_ref().map(|it| it.params.clone()).unwrap_or_default();
        for (key, declaration) in &declared {
            let position = tree.locate(&["spec", "params", key]);
            params.places.insert(key.clone(), (document.file.to_string(), position));
            if !template::is_param_key(key) {
                problems.push(document.problem(position, KEY_RULE));
            }
            if let Some(default) = &declaration.default {
                let objection = declaration.objection(key, default);
                problems.extend(objection.map(|it| document.problem(position, it)));
                params.values.entry(key.clone()).or_insert_with(|| default.clone());
            }
        }
        params.declared = Some(declared);
        for (key, value) in given {
            let objection =
                params.declaration(key).map_or_else(Some, |it| it?.objection(key, value));
            problems.extend(objection.map(|it| Problem::in_file("--param", it)));
        }
        params
    }

    fn declaration(&self, key: &str) -> Result<Option<&Declaration>, String> {
        let Some(declared) = &self.declared else { return Ok(None) };
        declared.get(key).map(Some).ok_or_else(|| {
            let advice = match declared.is_empty() {
                true => "add it to the Suite's `params`".into(),
                false => choose_from(key, &Vec::from_iter(declared.keys().map(String::as_str))),
            };
            format!("the Suite declares no parameter `{}`; {advice}", excerpt(key))
        })
    }

    pub(super) fn look_up(&self, key: &str, demands: &mut Demands) -> Result<Param<'_>, String> {
        if !demands.used.contains(key) {
            demands.used.insert(key.into());
        }
        Ok(match (self.declaration(key)?, self.values.get(key)) {
            (_, None) => Param::Lacking,
            (Some(Declaration { secret: true, .. }), _) => Param::Secret,
            (_, Some(value)) => Param::Plain(value),
        })
    }

    /// The values that are missing: all of a `whole` suite's, and those of each object that `will_run`.
    pub(super) fn lacking(
        &self,
        demands: &Demands,
        whole: bool,
        will_run: impl Fn(&str) -> bool,
    ) -> Vec<Problem> {
        let matters = |name: &Option<String>| name.as_deref().is_none_or(&will_run);
        let unmet = demands.unmet.iter().filter(|(_, objects)| objects.iter().any(matters));
        let Some(declared) = &self.declared else {
            return unmet.map(|((_, problem), _)| problem.clone()).collect();
        };
        let keys = BTreeSet::from_iter(unmet.map(|((key, _), _)| key));
        let is_lacking =
            |key: &String| keys.contains(key) || whole && !self.values.contains_key(key);
        let complain = |(key, declaration): (&String, &Declaration)| {
            let (file, position) = self
                .places
                .get(key)
                .filter(|_| is_lacking(key) && !(declaration.secret && self.defers_secrets))?;
            let about = declaration.description.as_ref().map(|it| format!(" ({})", excerpt(it)));
            let about = about.unwrap_or_default();
            let message =
                format!("the parameter `{key}`{about} is required; pass `--param {key}=VALUE`");
            Some(Problem::new(file, *position, message))
        };
        declared.iter().filter_map(complain).collect()
    }

    pub(super) fn unused(&self, demands: &Demands) -> Vec<Problem> {
        let is_unused = |key: &&String| self.declared.is_none() && !demands.used.contains(*key);
        let complain = |key| Problem::in_file("--param", format!("no template uses `{key}`"));
        self.values.keys().filter(is_unused).map(complain).collect()
    }

    /// What the Suite declares, each with its value if it has one.
    pub fn declared(&self) -> impl Iterator<Item = (&String, &Declaration, Option<&String>)> {
        self.declared.iter().flatten().map(|(key, it)| (key, it, self.values.get(key)))
    }

    /// The values of the declared ones that are `secret`, or of those that are not.
    pub fn values(&self, secret: bool) -> BTreeMap<String, String> {
        let chosen = self.declared().filter(|(_, declaration, _)| declaration.secret == secret);
        chosen.filter_map(|(key, _, value)| Some((key.clone(), value?.clone()))).collect()
    }
}

impl Declaration {
    fn objection(&self, key: &str, value: &str) -> Option<String> {
        // CI systems give an empty value for a secret that a job may not have.
        if self.secret && value.is_empty() && self.default.is_none() {
            return Some(format!(
                "the secret `{key}` is empty; give it a value, or `default: ''` in the Suite"
            ));
        } else if self.choices.is_empty() || self.choices.iter().any(|choice| choice == value) {
            return None;
        }
        Some(match self.secret {
            true => format!("`{key}` has none of the values of its `enum`"),
            false => format!(
                "`{key}` cannot be `{}`; use one of: {}",
                excerpt(value),
                self.choices.join(", ")
            ),
        })
    }
}

impl Demands {
    /// Notes that the template at `place` has no value for `object`.
    pub fn lack(
        &mut self,
        reference: Reference,
        (file, at): (&str, Position),
        object: Option<&str>,
    ) {
        let problem = Problem::new(file, at, template::no_value(reference));
        self.unmet
            .entry((reference.path.into(), problem))
            .or_default()
            .push(object.map(Into::into));
    }
}

/// Reads a map of `KEY: VALUE`, in which each value keeps its spelling.
pub fn read_param_file(file: &str, bytes: &[u8]) -> Result<BTreeMap<String, String>, Problem> {
    let mut params = BTreeMap::new();
    for document in yaml::parse(file, bytes)? {
        // No value is quoted, since it may be secret.
        let yaml::Content::Map(entries) = &document.content else {
            return Err(Problem::new(file, document.position, "expected a map of `KEY: VALUE`"));
        };
        for (key, value) in entries {
            let name = key.text().filter(|name| template::is_param_key(name));
            let name = name.ok_or_else(|| Problem::new(file, key.position, KEY_RULE))?;
            let message = format!("`{name}` needs text, not a list or a map; put it in quotes");
            let text = value.text().ok_or_else(|| Problem::new(file, value.position, message))?;
            params.insert(name.into(), text.into());
        }
    }
    Ok(params)
}

//! A catalog: the validators that there are.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use testrig_core::duration::Period;
use testrig_core::names::is_dns_label;
use testrig_core::problem::{Position, Problem, excerpt, nearest};
use testrig_core::quantity::Quantity;
use testrig_core::yaml::Node;

use crate::dependencies::Dependency;
use crate::document::{Format, entries, items};
use crate::image::Reference;
use crate::needs::Read;
use crate::{Forwarded, Phase};

const FORMAT: Format = Format {
    noun: "catalog",
    kinds: &["ValidatorCatalog"],
    groups: &["validator.nvidia.com", "aicr.nvidia.com", "aicr.run"],
};

/// The `image` that stands for testrig's own, whatever `--testrig-image` says that is.
const OWN_IMAGE: &str = "testrig";
/// A conformance validator that recipes may also list under deployment.
const IN_TWO_PHASES: &str = "gpu-operator-health";

/// The validators that a recipe may name.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    entries: Vec<Entry>,
}

/// One validator of a catalog.
#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    pub name: String,
    pub phase: Phase,
    #[serde(default)]
    pub description: String,
    pub image: String,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    #[serde(default)]
    pub(crate) command: Vec<String>,
    #[serde(default)]
    pub(crate) args: Vec<String>,
    #[serde(default)]
    pub(crate) env: Vec<Variable>,
    #[serde(default)]
    pub(crate) resources: Resources,
    #[serde(default)]
    pub(crate) rules: Vec<Rule>,
    #[serde(default, rename = "dependencyAffinity")]
    pub(crate) dependencies: Vec<Dependency>,
    /// What the recipe has it read, once it is selected.
    #[serde(skip)]
    pub(crate) reads: Vec<Read>,
    #[serde(skip)]
    file: String,
    #[serde(skip)]
    position: Position,
    /// What to tell the user about it, if it is to run.
    #[serde(skip)]
    pub(crate) warnings: Vec<Problem>,
}

const ENTRY_FIELDS: [&str; 11] = [
    "name",
    "phase",
    "description",
    "image",
    "timeout",
    "command",
    "args",
    "env",
    "resources",
    "rules",
    "dependencyAffinity",
];

fn default_timeout() -> Period {
    Period::from_secs(300)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variable {
    pub name: String,
    #[serde(default)]
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resources {
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
}

/// An RBAC rule. A misspelt `resourceNames` must not widen it, so unknown fields are refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Rule {
    verbs: Vec<String>,
    #[serde(default)]
    api_groups: Vec<String>,
    #[serde(default)]
    resources: Vec<String>,
    #[serde(default)]
    resource_names: Vec<String>,
    #[serde(default, rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
}

impl Catalog {
    /// The catalog of testrig's own validators.
    pub fn builtin() -> Result<Self, Vec<Problem>> {
        Self::parse("the built-in catalog", include_bytes!("builtin.yaml"))
    }

    /// An error has every mistake in `file`.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let root = FORMAT.open(file, bytes).map_err(|problem| vec![problem])?;
        let mut problems = Vec::new();
        let nodes = items(&root, &["validators"]);
        if nodes.is_empty() {
            let at = root.locate(&["validators"]);
            problems.push(Problem::new(file, at, "a catalog needs a list of `validators`"));
        }
        let entries: Vec<_> =
            nodes.iter().filter_map(|node| Entry::read(file, node, &mut problems)).collect();
        let mut names = HashSet::new();
        let repeated = entries.iter().filter(|entry| !names.insert(&entry.name));
        problems.extend(repeated.map(|entry| entry.problem("another entry has this name")));
        if problems.is_empty() { Ok(Self { entries }) } else { Err(problems) }
    }

    /// Replaces the entries of the same name, each in its place, and appends the rest.
    pub fn merge(&mut self, other: Self) {
        let places: HashMap<_, _> = self.entries.iter().map(|e| e.name.clone()).zip(0..).collect();
        for entry in other.entries {
            match places.get(&entry.name) {
                Some(&place) => self.entries[place] = entry,
                None => self.entries.push(entry),
            }
        }
    }

    /// In the order of the file.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entry that `name` means when a recipe lists it under `phase`, and its place.
    pub(crate) fn find(&self, name: &str, phase: Phase) -> Option<(usize, Entry)> {
        let place = self.entries.iter().position(|entry| entry.name == name)?;
        let mut entry = self.entries[place].clone();
        if phase == Phase::Deployment && entry.builtin() == Some(IN_TWO_PHASES) {
            entry.phase = phase;
        }
        Some((place, entry))
    }
}

impl Entry {
    /// Stands for a check that is in no catalog, so that it can be reported as skipped.
    pub(crate) fn unknown(name: &str, phase: Phase) -> Self {
        Self {
            name: name.into(),
            phase,
            description: String::new(),
            image: String::new(),
            timeout: default_timeout(),
            command: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            resources: Resources::default(),
            rules: Vec::new(),
            dependencies: Vec::new(),
            reads: Vec::new(),
            file: String::new(),
            position: Position::default(),
            warnings: Vec::new(),
        }
    }

    fn read(file: &str, node: &Node, problems: &mut Vec<Problem>) -> Option<Self> {
        let mut warnings = Vec::new();
        for (key, _) in entries(Some(node)) {
            let Some(field) = key.text().filter(|key| !ENTRY_FIELDS.contains(key)) else {
                continue;
            };
            let problem = |message| Problem::new(file, key.position, message);
            // A field of a later AICR must not stop the run, but `arg` for `args` must.
            match nearest(field, ENTRY_FIELDS) {
                Some(meant) => {
                    problems
                        .push(problem(format!("unknown field `{field}`; did you mean `{meant}`?")));
                }
                None => warnings.push(problem(format!("`{}` is ignored", excerpt(field)))),
            }
        }
        let entry: Self = node.read(file).map_err(|problem| problems.push(problem)).ok()?;
        let mut entry = Self { file: file.to_owned(), position: node.position, warnings, ..entry };
        problems.extend(entry.flaws().map(|flaw| entry.problem(flaw)));
        let forwarded = entry.env.extract_if(.., |variable| Forwarded::covers(&variable.name));
        for Variable { name, .. } in Vec::from_iter(forwarded) {
            let message = format!("its {name} is dropped; set it where you run testrig");
            entry.warnings.push(entry.problem(&message));
        }
        Some(entry)
    }

    fn flaws(&self) -> impl Iterator<Item = &'static str> {
        let incomplete = |rule: &Rule| {
            let resourceless = rule.api_groups.is_empty() || rule.resources.is_empty();
            rule.verbs.is_empty() || resourceless && rule.non_resource_urls.is_empty()
        };
        let unnamed = |variable: &Variable| {
            let allowed = |c: char| c.is_ascii_graphic() && c != '=';
            variable.name.is_empty() || !variable.name.chars().all(allowed)
        };
        [
            (!is_dns_label(&self.name), "a name has up to 63 lower-case letters, digits and `-`"),
            (self.phase == Phase::Readiness, "`phase` is deployment, conformance or performance"),
            (self.image.trim().is_empty(), "`image` is empty"),
            (self.timeout.0.is_zero(), "`timeout` must be above 0"),
            (self.env.iter().any(unnamed), "a variable needs a `name` without spaces or `=`"),
            (
                self.rules.iter().any(incomplete),
                "a rule needs `apiGroups`, `resources` and `verbs`",
            ),
            (
                self.dependencies.iter().any(|it| it.pod_label_selector.is_empty()),
                "a `podLabelSelector` needs a label",
            ),
        ]
        .into_iter()
        .filter_map(|(flawed, message)| flawed.then_some(message))
    }

    /// The built-in validator that this entry runs, if it runs one.
    pub fn builtin(&self) -> Option<&str> {
        (self.image == OWN_IMAGE && self.command.is_empty())
            .then(|| self.args.first().unwrap_or(&self.name).as_str())
    }

    /// Whether one of AICR's own images runs it.
    pub fn is_aicrs(&self) -> bool {
        Reference::parse(&self.image).is_aicrs()
    }

    pub(crate) fn problem(&self, message: &str) -> Problem {
        let message = format!("validator `{}`: {message}", excerpt(&self.name));
        Problem::new(&self.file, self.position, message)
    }
}

//! A recipe: what a cluster must be.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use testrig_core::outcome::Verdict;
use testrig_core::problem::{Position, Problem, excerpt, nearest};
use testrig_core::yaml::{Content, Node};

use crate::components::GPU_OPERATORS;
use crate::document::{AICR_GROUPS, Format, entries, items};
use crate::node_labels::{self, LabelRule};
use crate::{Expression, GpuAllocation, HealthCheck, Phase, Scale, Threshold};

const FORMAT: Format =
    Format { noun: "recipe", kinds: &["RecipeResult", "Recipe"], groups: AICR_GROUPS };

/// What validators are given when there is no recipe.
const NO_REQUIREMENTS: &str = "kind: RecipeResult
apiVersion: aicr.nvidia.com/v1alpha1
constraints: []
componentRefs: []
";

/// What a cluster is meant to be, and how that is checked.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub(crate) file: String,
    pub(crate) bytes: Vec<u8>,
    root: Option<Node>,
    fields: Fields,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    constraints: Vec<Constraint>,
    validation: Option<Phases>,
    criteria: Criteria,
    component_refs: Vec<Component>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Phases {
    readiness: PhaseBlock,
    deployment: PhaseBlock,
    conformance: PhaseBlock,
    performance: PhaseBlock,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PhaseBlock {
    checks: Vec<String>,
    constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Criteria {
    accelerator: String,
}

/// A reading's name, and what it must be.
#[derive(Clone, Debug, Deserialize)]
pub struct Constraint {
    pub name: String,
    /// An [`Expression`], as it was spelled.
    pub value: String,
    #[serde(default)]
    pub severity: String,
    #[serde(default)]
    pub remediation: String,
    #[serde(default)]
    pub unit: String,
}

impl Constraint {
    /// Adds the remediation to a bad verdict, and makes it a skip if this is only a warning.
    pub fn weigh(&self, mut verdict: Verdict) -> Verdict {
        if !verdict.status.is_bad() {
            return verdict;
        }
        let remedy = self.remediation.trim();
        if !remedy.is_empty() {
            verdict.message += &format!(". {remedy}");
        }
        if self.is_warning() {
            return Verdict::skipped(format!("Warning: {}", verdict.message));
        }
        verdict
    }

    pub(crate) fn is_warning(&self) -> bool {
        self.severity.eq_ignore_ascii_case("warning")
    }

    /// Why readiness could not evaluate it on any snapshot.
    fn readiness_flaw(&self) -> Option<String> {
        match self.name.as_str() {
            node_labels::CONSTRAINT => LabelRule::parse(&self.value).err(),
            _ => self.expression(Scale::Versions).err(),
        }
    }

    pub(crate) fn expression(&self, scale: Scale) -> Result<Expression, String> {
        Expression::parse(&self.value, scale).map_err(|reason| {
            let (name, value) = (excerpt(&self.name), excerpt(&self.value));
            format!("the expression `{value}` of `{name}` is malformed: {reason}")
        })
    }
}

/// Something that the recipe has installed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Component {
    pub name: String,
    pub namespace: String,
    pub expected_resources: Vec<ExpectedResource>,
    health_check_asserts: String,
    /// Helm values.
    pub(crate) overrides: BTreeMap<String, Value>,
}

impl Component {
    /// Nothing if it has none. An error says why it cannot be evaluated.
    pub fn health_check(&self) -> Option<Result<HealthCheck, String>> {
        let text = &self.health_check_asserts;
        (!text.trim().is_empty()).then(|| HealthCheck::parse(text))
    }

    /// The namespace of one of its `expected_resources`.
    pub fn place_of<'a>(&'a self, expected: &'a ExpectedResource) -> &'a str {
        let own = Some(expected.namespace.as_str()).filter(|name| !name.is_empty());
        own.or(self.place()).unwrap_or("default")
    }

    /// Where it is installed, if the recipe says.
    pub fn place(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|name| !name.is_empty())
    }
}

/// An object that a component is meant to have in the cluster.
#[derive(Clone, Debug, Deserialize)]
pub struct ExpectedResource {
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub namespace: String,
}

impl Default for Recipe {
    fn default() -> Self {
        let bytes = NO_REQUIREMENTS.into();
        Self { file: "--recipe".into(), bytes, root: None, fields: Fields::default() }
    }
}

impl Recipe {
    /// Reads a user's recipe, which must require something.
    pub fn parse(file: &str, bytes: Vec<u8>) -> Result<Self, Vec<Problem>> {
        let recipe = Self::parse_mounted(file, bytes).map_err(|problem| vec![problem])?;
        let mut problems: Vec<_> = recipe
            .constraints(Phase::Readiness)
            .filter_map(|(constraint, at)| {
                Some(Problem::new(file, at, constraint.readiness_flaw()?))
            })
            .collect();
        if Phase::ALL.iter().all(|&p| recipe.constraints(p).count() + recipe.checks(p).count() == 0)
        {
            let message = "the recipe has neither a constraint nor a check; add `constraints` or \
                           `validation.PHASE.checks`";
            problems.push(Problem::in_file(file, message));
        }
        if problems.is_empty() { Ok(recipe) } else { Err(problems) }
    }

    /// Reads the recipe that a validator is given, which may require nothing.
    pub fn parse_mounted(file: &str, bytes: Vec<u8>) -> Result<Self, Problem> {
        let root = FORMAT.open(file, &bytes)?;
        Ok(Self { file: file.to_owned(), bytes, fields: root.read(file)?, root: Some(root) })
    }

    /// The components that are to be installed.
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        let all = self.fields.component_refs.iter();
        all.filter(|component| component.overrides.get("enabled") != Some(&Value::Bool(false)))
    }

    /// The one of that name, if it is to be installed.
    pub fn component(&self, name: &str) -> Option<&Component> {
        self.components().find(|component| component.name == name)
    }

    /// Under either of its names.
    pub fn gpu_operator(&self) -> Option<&Component> {
        GPU_OPERATORS.iter().find_map(|name| self.component(name))
    }

    /// The kind of GPU that it is for, if it names one.
    pub fn accelerator(&self) -> Option<&str> {
        Some(self.fields.criteria.accelerator.as_str()).filter(|a| !["", "any", "none"].contains(a))
    }

    /// Those that set `threshold`.
    pub fn constraints_for(&self, threshold: Threshold) -> impl Iterator<Item = &Constraint> {
        let of_phase = self.constraints(threshold.phase).map(|(constraint, _)| constraint);
        of_phase.filter(move |constraint| constraint.name == threshold.constraint)
    }

    /// Whether it was read from a file. The default one stands for none.
    pub(crate) fn is_given(&self) -> bool {
        self.root.is_some()
    }

    /// Whether the recipe chooses the validators. If not, the whole catalog runs.
    pub(crate) fn names_checks(&self) -> bool {
        self.fields.validation.is_some()
    }

    pub(crate) fn constraints(
        &self,
        phase: Phase,
    ) -> impl Iterator<Item = (&Constraint, Position)> {
        let top_level = if phase == Phase::Readiness { &self.fields.constraints[..] } else { &[] };
        let own = self.block(phase).map_or(&[][..], |block| &block.constraints);
        self.located(top_level, &["constraints"])
            .chain(self.located(own, &["validation", phase.name(), "constraints"]))
    }

    pub(crate) fn checks(&self, phase: Phase) -> impl Iterator<Item = (&String, Position)> {
        let checks = self.block(phase).map_or(&[][..], |block| &block.checks);
        self.located(checks, &["validation", phase.name(), "checks"])
    }

    /// Unknown fields are ignored, but a misspelt one here would drop requirements unnoticed.
    pub(crate) fn suspected_slips(&self) -> Vec<Problem> {
        let block = self.root.as_ref().and_then(|root| root.get("validation"));
        let phases = Phase::ALL.map(Phase::name);
        let mut maps = vec![
            (self.root.as_ref(), &["constraints", "validation", "componentRefs"][..]),
            (block, &phases),
        ];
        maps.extend(
            entries(block).iter().map(|(_, map)| (Some(map), &["checks", "constraints"][..])),
        );
        let components = self.root.iter().flat_map(|root| items(root, &["componentRefs"]));
        maps.extend(
            components.map(|it| (Some(it), &["expectedResources", "healthCheckAsserts"][..])),
        );
        let slip = |key: &Node, known: &[&str]| {
            let name = key.text().filter(|name| !known.contains(name))?;
            let meant = nearest(name, known.iter().copied())?;
            let message = format!("`{name}` is ignored; did you mean `{meant}`?");
            Some(Problem::new(&self.file, key.position, message))
        };
        maps.into_iter()
            .flat_map(|(map, known)| {
                entries(map).iter().filter_map(move |(key, _)| slip(key, known))
            })
            .collect()
    }

    /// The document at `AICR_VALIDATION_PATH`.
    pub(crate) fn validation_input(&self, allocation: Option<GpuAllocation>) -> Value {
        let field = |key| Some(spelled(self.root.as_ref()?.get(key)?)).filter(|it| !it.is_null());
        let mut input = json!({
            "apiVersion": "validator.nvidia.com/v1alpha1",
            "kind": "ValidationInput",
            "config": field("validation").unwrap_or_else(|| json!({})),
        });
        for key in ["metadata", "componentRefs", "criteria", "constraints"] {
            if let Some(value) = field(key) {
                input[key] = value;
            }
        }
        if let Some(policy) = allocation {
            input["gpuAllocationPolicy"] = policy.to_string().into();
        }
        input
    }

    fn block(&self, phase: Phase) -> Option<&PhaseBlock> {
        self.fields.validation.as_ref().map(|phases| match phase {
            Phase::Readiness => &phases.readiness,
            Phase::Deployment => &phases.deployment,
            Phase::Conformance => &phases.conformance,
            Phase::Performance => &phases.performance,
        })
    }

    fn located<'a, T>(
        &'a self,
        values: &'a [T],
        path: &[&str],
    ) -> impl Iterator<Item = (&'a T, Position)> + use<'a, T> {
        let nodes = self.root.as_ref().map_or(&[][..], |root| items(root, path));
        values.iter().zip(nodes.iter().map(|node| node.position))
    }
}

/// A tree as JSON, in which a number that would be respelled, such as `22.10`, is text.
fn spelled(node: &Node) -> Value {
    match &node.content {
        Content::Scalar { text, .. } => match node.typed() {
            Some(Value::Number(number)) if number.to_string() != **text => json!(text),
            typed => typed.unwrap_or_else(|| json!(text)),
        },
        Content::List(items) => items.iter().map(spelled).collect(),
        Content::Map(entries) => {
            let entry =
                |(key, value): &(Node, Node)| Some((key.text()?.to_owned(), spelled(value)));
            Value::Object(entries.iter().filter_map(entry).collect::<Map<_, _>>())
        }
    }
}

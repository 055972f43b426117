//! One document of a suite, and reading it into its type.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::params::Declaration;
use crate::manifest::{
    API_VERSION, DestructionPolicy, ResourceSpec, TESTSYS_API_VERSION, TestSpec,
};
use crate::object::{Object, Spec};
use crate::problem::{Position, Problem, choose_from, excerpt};
use crate::yaml::{Content, Node, Packed};

const KINDS: [&str; 3] = ["Test", "Resource", "Suite"];

/// One document of a suite.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "{S}Manifest")]
pub struct Manifest<S> {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    pub spec: S,
}

/// What a document is called.
#[derive(Deserialize, JsonSchema)]
pub struct Metadata {
    /// A DNS label, unique among the suite's Tests and Resources.
    pub name: String,
    /// Ignored by the CLI, whose `-n` decides.
    pub namespace: Option<String>,
    /// For `-l`, and for reports.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

/// What a run's Tests and Resources share. Its name titles the run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SuiteSpec {
    /// What `--param` may set.
    pub params: BTreeMap<String, Declaration>,
    /// Fields that lie under the `spec` of each object. Maps merge by key.
    pub defaults: Defaults,
}

/// They are read as a part of each object.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Defaults {
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub test: BTreeMap<String, IgnoredAny>,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub resource: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Test,
    Resource,
    Suite,
}

pub(super) struct Document {
    pub file: Arc<str>,
    /// Where its local steps will run.
    pub folder: Option<Arc<Path>>,
    pub kind: Kind,
    pub from_testsys: bool,
    /// Where its name stands.
    pub named_at: Position,
    pub tree: Packed,
}

/// A run's Suite.
pub(super) type Head = (Document, Manifest<Option<SuiteSpec>>);

impl Document {
    pub fn new(file: &Arc<str>, folder: Option<Arc<Path>>, node: &Node) -> Result<Self, Problem> {
        let text = |key| node.get(key).and_then(Node::text);
        let (field, message) = match (text("apiVersion"), text("kind")) {
            (_, Some(kind)) if !KINDS.contains(&kind) => {
                let advice = choose_from(kind, &KINDS);
                ("kind", format!("a suite cannot hold the kind `{}`; {advice}", excerpt(kind)))
            }
            (Some(version @ (API_VERSION | TESTSYS_API_VERSION)), Some(kind)) => {
                let from_testsys = version == TESTSYS_API_VERSION;
                let kind = match kind {
                    "Test" => Kind::Test,
                    "Resource" => Kind::Resource,
                    _ => Kind::Suite,
                };
                let (named_at, tree) = (node.locate(&["metadata", "name"]), Packed::new(node));
                return Ok(Self { file: file.clone(), folder, kind, from_testsys, named_at, tree });
            }
            (Some(version), Some(_)) => {
                let version = excerpt(version);
                ("apiVersion", format!("unknown apiVersion `{version}`; use `{API_VERSION}`"))
            }
            _ => (
                "kind",
                format!(
                    "this is not a testrig manifest; each document needs `apiVersion: \
                     {API_VERSION}` and `kind: Test` or `kind: Resource`"
                ),
            ),
        };
        Err(Problem::new(file, node.locate(&[field]), message))
    }

    pub fn name(&self) -> String {
        name_in(&self.tree.unpack()).into()
    }

    pub fn problem(&self, position: Position, message: impl Into<String>) -> Problem {
        Problem::new(&self.file, position, message)
    }

    /// Reads `node`, which is this document with its early fields filled in.
    pub fn read(&self, node: &Node, problems: &mut Vec<Problem>) -> Option<Object> {
        if self.kind == Kind::Test {
            let cases = node.get("spec").and_then(|spec| spec.get("knownFailure")?.get("cases"));
            return self.read_as(node, problems, |mut test: TestSpec| {
                // A list whose entries are all commented out is empty. Absent, it would excuse anything.
                if let Some(known) = test.known_failure.as_mut().filter(|_| cases.is_some()) {
                    known.cases.get_or_insert_default();
                }
                Spec::Test(test)
            });
        }
        let policy = node.get("spec").and_then(|spec| spec.get("destructionPolicy"));
        self.read_as(node, problems, |mut resource: ResourceSpec| {
            if self.from_testsys && policy.is_none_or(Node::is_null) {
                resource.destruction_policy = DestructionPolicy::OnDeletion;
            }
            Spec::Resource(resource)
        })
    }

    fn read_as<S: DeserializeOwned>(
        &self,
        node: &Node,
        problems: &mut Vec<Problem>,
        wrap: impl FnOnce(S) -> Spec,
    ) -> Option<Object> {
        let manifest: Manifest<S> = node.read_strictly(&self.file, problems)?;
        let Metadata { name, labels, .. } = manifest.metadata;
        let folder = self.folder.clone();
        Some(Object { labels: labels.into(), folder, ..Object::new(name, wrap(manifest.spec)) })
    }
}

pub(super) fn name_in(node: &Node) -> &str {
    node.get("metadata").and_then(|it| it.get("name")?.text()).unwrap_or_default()
}

/// Reads the first of a run's Suites, and refuses any other.
pub(super) fn head(suites: Vec<Document>, problems: &mut Vec<Problem>) -> Option<Head> {
    let mut suites = suites.into_iter();
    let first = suites.next()?;
    let place = format!("{}:{}", first.file, first.tree.position().line);
    let message =
        format!("a run has at most one Suite, and there is one at {place}; run them apart");
    problems.extend(suites.map(|other| other.problem(other.tree.position(), &message)));
    let tree = first.tree.unpack();
    let manifest = tree.read_strictly(&first.file, problems)?;
    if name_in(&tree).trim().is_empty() {
        let message = "a Suite's name titles the run, so it cannot be empty";
        problems.push(first.problem(first.named_at, message));
    }
    Some((first, manifest))
}

/// Whether it is a Test with `nodes`, or a Suite whose defaults have them.
pub(super) fn asks_for_nodes(document: &Node) -> bool {
    let paths = [&["spec", "nodes"][..], &["spec", "defaults", "test", "nodes"]];
    let field = |path: &[&str]| path.iter().try_fold(document, |node, key| node.get(key));
    paths.into_iter().filter_map(field).any(|it| !it.is_null())
}

/// JSON has no `---`, so several objects come as an array or as Kubernetes's `List`.
pub(super) fn unpack_list(document: Node) -> Vec<Node> {
    let is_list = document.get("kind").and_then(Node::text) == Some("List");
    match document.get("items").filter(|_| is_list).cloned().unwrap_or(document) {
        Node { content: Content::List(items), .. } => items,
        single => vec![single],
    }
}

//! A component's `healthCheckAsserts`: a Chainsaw `Test` with `assert` and `error` operations.
//!
//! Whatever else Chainsaw can do is refused, since ignoring it could turn a failure into a pass.

mod pattern;

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use testrig_core::duration::Period;
use testrig_core::names::{is_dns_label, is_dns_subdomain};
use testrig_core::problem::excerpt;
use testrig_core::yaml;

use crate::NodeLabel;
pub use pattern::{Comparison, Pattern};

const FILE: &str = "healthCheckAsserts";
const API_VERSION: &str = "chainsaw.kyverno.io/v1alpha1";

/// What must be so of a component.
#[derive(Debug)]
pub struct HealthCheck {
    /// How long the component may take to get there.
    pub timeout: Option<Duration>,
    pub assertions: Vec<Assertion>,
}

/// One operation.
#[derive(Debug)]
pub struct Assertion {
    /// An object must match. If not, none may.
    pub needs_match: bool,
    pub kind: Kind,
    /// Without one, the kind is listed.
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// For the labels that the pattern spells out, so that a list has no others.
    pub selector: String,
    pub pattern: Pattern,
    /// The pattern in one line, without what names the object. Nothing if that is all of it.
    pub summary: Option<String>,
}

/// A kind of object, in one version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub name: String,
}

impl Kind {
    /// From a manifest's `apiVersion` and `kind`.
    pub fn new(api_version: &str, name: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self { group: group.into(), version: version.into(), name: name.into() }
    }

    /// Its parts go into URLs and RBAC rules, where `*` and `/` would reach further.
    fn is_well_formed(&self) -> bool {
        (self.group.is_empty() || is_dns_subdomain(&self.group))
            && is_dns_label(&self.version)
            && !self.name.is_empty()
            && self.name.chars().all(|c| c.is_ascii_alphanumeric())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
    #[serde(default)]
    timeouts: Timeouts,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
struct Timeouts {
    assert: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    #[serde(default, rename = "name")]
    _name: IgnoredAny,
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
    #[serde(default, rename = "timeouts")]
    _timeouts: IgnoredAny,
    #[serde(rename = "try")]
    operations: Vec<Operation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operation {
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
    assert: Option<Subject>,
    error: Option<Subject>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subject {
    #[serde(default, rename = "timeout")]
    _timeout: IgnoredAny,
    resource: Map<String, Value>,
}

impl HealthCheck {
    /// An error says what in `text` cannot be evaluated.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut check = Self { timeout: None, assertions: Vec::new() };
        for test in yaml::parse(FILE, text.as_bytes()).map_err(|it| it.to_string())? {
            let field = |key| test.get(key).and_then(|node| node.text());
            let spec = test
                .get("spec")
                .filter(|_| {
                    (field("apiVersion"), field("kind")) == (Some(API_VERSION), Some("Test"))
                })
                .ok_or_else(|| format!("{FILE} is not a Test of {API_VERSION} with a `spec`"))?;
            let spec: Spec = spec.read(FILE).map_err(|it| it.to_string())?;
            check.timeout = check.timeout.max(spec.timeouts.assert.map(|limit| limit.0));
            for operation in spec.steps.into_iter().flat_map(|step| step.operations) {
                check.assertions.push(match (operation.assert, operation.error) {
                    (Some(subject), None) => Assertion::new(true, subject.resource)?,
                    (None, Some(subject)) => Assertion::new(false, subject.resource)?,
                    _ => return Err("an operation needs either `assert` or `error`".into()),
                });
            }
        }
        if check.assertions.is_empty() {
            Err(format!("{FILE} has no operation"))
        } else {
            Ok(check)
        }
    }
}

impl Assertion {
    fn new(needs_match: bool, resource: Map<String, Value>) -> Result<Self, String> {
        let resource = Value::Object(resource);
        let text = |pointer| resource.pointer(pointer).and_then(Value::as_str);
        let kind = text("/apiVersion").zip(text("/kind")).map(|(api, kind)| Kind::new(api, kind));
        let kind = kind
            .filter(Kind::is_well_formed)
            .ok_or("a `resource` needs a plain `apiVersion` and `kind`")?;
        if kind.group.is_empty() && kind.name.eq_ignore_ascii_case("Secret") {
            return Err("a health check may not read Secrets".into());
        }
        let identifier = |pointer| match resource.pointer(pointer) {
            None => Ok(None),
            Some(Value::String(name)) if is_path_segment(name) => Ok(Some(name.clone())),
            Some(other) => Err(format!("{} is not a name", excerpt(&other.to_string()))),
        };
        let (name, namespace) = (identifier("/metadata/name")?, identifier("/metadata/namespace")?);
        let labels = resource.pointer("/metadata/labels").and_then(Value::as_object);
        let terms = labels.into_iter().flatten().filter_map(|(key, value)| {
            let term = format!("{key}={}", value.as_str()?);
            term.parse::<NodeLabel>().is_ok().then_some(term)
        });
        let selector = Vec::from_iter(terms).join(",");
        Ok(Self {
            needs_match,
            kind,
            name,
            namespace,
            selector,
            pattern: Pattern::new(&resource)?,
            summary: summary_of(&resource),
        })
    }
}

fn summary_of(resource: &Value) -> Option<String> {
    let mut rest = resource.as_object()?.clone();
    if let Some(Value::Object(metadata)) = rest.get_mut("metadata") {
        metadata.retain(|key, _| !["name", "namespace"].contains(&key.as_str()));
    }
    rest.retain(|key, value| match key.as_str() {
        "apiVersion" | "kind" => false,
        "metadata" => value.as_object().is_none_or(|fields| !fields.is_empty()),
        _ => true,
    });
    (!rest.is_empty()).then(|| Value::Object(rest).to_string())
}

fn is_path_segment(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
}

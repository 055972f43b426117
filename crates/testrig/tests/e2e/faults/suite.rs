//! Builds suites that run the same shell text in each form of step.

use std::fmt;

use serde_json::{Value, json};
use testrig_testkit::{Backend, DEFAULT_IMAGE};

use crate::engine::manifest;

/// The ways to say what a step runs. Each gives another kind of pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Script,
    Command,
    Entrypoint,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Script, Self::Command, Self::Entrypoint];
    /// With testrig's wrapper, and without.
    pub const BOTH_KINDS: [Self; 2] = [Self::Script, Self::Entrypoint];

    /// Those of `forms` that need no container runtime on this machine.
    pub fn on(backend: Backend, forms: &[Self]) -> Vec<Self> {
        let runs = |form: &Self| backend != Backend::Local || *form != Self::Entrypoint;
        forms.iter().copied().filter(runs).collect()
    }

    /// The name of this form's step in a scenario.
    pub fn name(self, scenario: &str) -> String {
        let form = match self {
            Self::Script => "script",
            Self::Command => "command",
            Self::Entrypoint => "entrypoint",
        };
        format!("{scenario}-{form}")
    }

    fn agent(self, text: &str) -> Value {
        match self {
            Self::Script => json!({"script": text}),
            Self::Command => json!({"command": ["sh", "-ec", text]}),
            Self::Entrypoint => json!({"image": DEFAULT_IMAGE, "args": ["sh", "-ec", text]}),
        }
    }
}

/// The kind, name and `spec` of each document.
#[derive(Default)]
pub struct Suite(Vec<(String, String, Value)>);

/// The `spec` of a document in a suite.
pub struct Spec<'a>(&'a mut Value);

impl Suite {
    pub fn script(&mut self, name: &str, text: &str) -> Spec<'_> {
        self.add("Test", name, Form::Script.agent(text))
    }

    /// A Test that is named by [`Form::name`].
    pub fn test(&mut self, scenario: &str, form: Form, text: &str) -> Spec<'_> {
        self.add("Test", &form.name(scenario), form.agent(text))
    }

    /// A Resource that is named by [`Form::name`], and the Test `uses-NAME`. Its destroy prints the
    /// outputs that it finds.
    pub fn resource(&mut self, scenario: &str, form: Form, create: &str) -> Spec<'_> {
        let (name, destroy) = (form.name(scenario), r#"cat "$TESTRIG_OUTPUTS""#);
        self.script(&format!("uses-{name}"), "true").set("resources", json!([name]));
        let agent = match form {
            Form::Script => json!({"create": create, "destroy": destroy}),
            _ => form.agent(&format!("[ $TESTRIG_ACTION = create ] || exec {destroy}\n{create}")),
        };
        self.add("Resource", &name, agent)
    }

    pub fn add(&mut self, kind: &str, name: &str, agent: Value) -> Spec<'_> {
        let (_, _, spec) = self.0.push_mut((kind.into(), name.into(), json!({"agent": agent})));
        Spec(spec)
    }
}

impl Spec<'_> {
    pub fn set(self, field: &str, value: Value) -> Self {
        self.0[field] = value;
        self
    }

    /// Adds the fields of an object to the agent.
    pub fn with(self, fields: Value) -> Self {
        for (field, value) in fields.as_object().unwrap() {
            self.0["agent"][field] = value.clone();
        }
        self
    }

    /// Sets the `spec` of the agent's `podTemplate`.
    pub fn pod(self, spec: Value) -> Self {
        self.with(json!({"podTemplate": {"spec": spec}}))
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(kind, name, spec)| {
            formatter.write_str(&manifest(kind, name, spec.clone()))
        })
    }
}

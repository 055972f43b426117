//! The CustomResourceDefinitions, generated from the manifest types.

use kube_core::schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter};
use schemars::generate::SchemaSettings;
use schemars::transform::{AddNullable, RecursiveTransform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};
use testrig_core::instance::{EXPANDED_IN_RESOURCES, EXPANDED_IN_TESTS};
use testrig_core::manifest::{ResourceSpec, TestSpec};
use testrig_kube::labels;

use crate::custom::{GROUP, Kind, VERSION};
use crate::status::ObjectStatus;

/// As kubectl has it, such as `tests.testrig.dev`.
pub fn name(kind: Kind) -> String {
    format!("{}.{GROUP}", kind.plural())
}

/// The whole CRD, with the rules that keep a spec immutable.
pub fn definition(kind: Kind) -> Value {
    let (mut spec, columns) = match kind {
        Kind::Test => (
            schema_of::<TestSpec>(),
            [
                column("Verdict", "string", ".status.verdict"),
                column("Attempts", "integer", ".status.attempts"),
            ],
        ),
        Kind::Resource => (
            schema_of::<ResourceSpec>(),
            [
                column("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status"),
                column("Policy", "string", ".spec.destructionPolicy"),
            ],
        ),
    };
    let agent = &mut spec["properties"]["agent"];
    // CEL cannot see a field that has no type.
    agent["properties"]["configuration"]["type"] = "object".into();
    agent["x-kubernetes-validations"] = immutable_but(agent, &["keepRunning", "shell"]).into();
    let mut rules = immutable_but(&spec, &["agent", "destructionPolicy"]);
    if kind == Kind::Resource {
        spec["properties"]["destructionPolicy"]["default"] = "onTestCompletion".into();
        rules.push(json!({
            "rule": "!has(self.agent.create) || has(self.agent.destroy) || self.destructionPolicy == 'never'",
            "message": "`create` requires `destroy`, unless `destructionPolicy` is `never`",
        }));
    }
    spec["x-kubernetes-validations"] = rules.into();
    for &field in if kind == Kind::Test { EXPANDED_IN_TESTS } else { EXPANDED_IN_RESOURCES } {
        spec["properties"][field] = refused();
    }
    let [first, second] = columns;
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name(kind), "labels": {labels::MANAGED_BY: labels::TESTRIG}},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name(),
                "plural": kind.plural(),
                "singular": kind.name().to_lowercase(),
                "categories": ["testrig"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    column("Phase", "string", ".status.phase"),
                    first,
                    second,
                    column("Age", "date", ".metadata.creationTimestamp"),
                    column("Message", "string", ".status.message"),
                    column("Progress", "string", ".status.progress"),
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": spec["description"],
                    "required": ["spec"],
                    "properties": {"spec": spec, "status": schema_of::<ObjectStatus>()},
                }},
            }],
        },
    })
}

/// A field that the schema lacked would be dropped without a word. This one takes any type, which
/// rules out CEL, so the advice stands where the API server lists the allowed values.
fn refused() -> Value {
    json!({
        "description": "Only the CLI expands this, so it is refused here.",
        "x-kubernetes-preserve-unknown-fields": true,
        "enum": ["none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"],
    })
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn immutable_but(schema: &Value, exempt: &[&str]) -> Vec<Value> {
    let fields = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
    let rule = |field: &String| {
        let (new, old) = (format!("self.{field}"), format!("oldSelf.{field}"));
        json!({
            "rule": format!("has({new}) ? has({old}) && {new} == {old} : !has({old})"),
            "message": format!("{field} is immutable; delete the object and apply it again"),
        })
    };
    fields.filter(|field| !exempt.contains(&field.as_str())).map(rule).collect()
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(OptionalIntOrString)
        .with_transform(RecursiveTransform(simplify));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// With no `nullable` and no `default`, the API server drops a field that is set to null.
fn simplify(schema: &mut Schema) {
    for keyword in ["nullable", "default", "title", "format"] {
        schema.remove(keyword);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}

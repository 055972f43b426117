//! The JSON Schema of manifest files.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use crate::manifest::{API_VERSION, ResourceSpec, TESTSYS_API_VERSION, TestSpec};
use crate::suite::Manifest;

/// The JSON Schema of a manifest.
pub fn for_editors() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(as_in_files));
    let mut generator = settings.into_generator();
    let of_kind = |kind: &str, manifest: Schema| json!({"if": {"properties": {"kind": {"const": kind}}}, "then": manifest});
    let test = of_kind("Test", generator.subschema_for::<Manifest<TestSpec>>());
    let resource = of_kind("Resource", generator.subschema_for::<Manifest<ResourceSpec>>());
    let mut definitions = Value::from(generator.take_definitions(true));
    // Files may have `params` where custom resources may not.
    for field in ["/Agent/properties/timeout", "/TestSpec/properties/retries"] {
        if let Some(Value::Object(schema)) = definitions.pointer_mut(field) {
            let description = schema.remove("description");
            let with_param = json!({"type": "string", "pattern": r"\$\{params\."});
            let choices = json!([std::mem::take(schema), with_param]);
            schema.extend([("description".into(), json!(description)), ("anyOf".into(), choices)]);
        }
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A testrig Test or Resource",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {
            "apiVersion": {"enum": [API_VERSION, TESTSYS_API_VERSION]},
            "kind": {"enum": ["Test", "Resource"]},
        },
        "allOf": [test, resource],
        "definitions": definitions,
    })
}

/// Files differ from custom resources: unknown fields are refused, and any scalar can be text.
fn as_in_files(schema: &mut Schema) {
    if schema.remove("x-kubernetes-int-or-string").is_some() {
        schema.insert("type".into(), json!(["string", "number"]));
    }
    schema.remove("x-kubernetes-preserve-unknown-fields");
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".into(), false.into());
    }
    for members in ["additionalProperties", "items"] {
        if let Some(member) = schema.get_mut(members).filter(|it| it["type"] == "string") {
            member["type"] = json!(["string", "number", "boolean"]);
        }
    }
}

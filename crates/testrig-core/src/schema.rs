//! The JSON Schema of manifest files.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use crate::manifest::{API_VERSION, ResourceSpec, TESTSYS_API_VERSION, TestSpec};
use crate::suite::{Manifest, SuiteSpec};

/// The JSON Schema of a manifest.
pub fn for_editors() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(as_in_files));
    let mut generator = settings.into_generator();
    let of_kind = |kind: &str, manifest: Schema| json!({"if": {"properties": {"kind": {"const": kind}}}, "then": manifest});
    let test = of_kind("Test", generator.subschema_for::<Manifest<TestSpec>>());
    let resource = of_kind("Resource", generator.subschema_for::<Manifest<ResourceSpec>>());
    let suite = of_kind("Suite", generator.subschema_for::<Manifest<SuiteSpec>>());
    let mut definitions = Value::from(generator.take_definitions(true));
    add_expanded_fields(&mut definitions);
    // Files may have templates where custom resources may not.
    for field in [
        "/Agent/properties/timeout",
        "/TestSpec/properties/retries",
        "/TestSpec/properties/maxParallel",
        "/TestSpec/properties/shards",
        "/TestSpec/properties/shards/anyOf/0/properties/count",
        "/ResourceSpec/properties/retries",
        "/ResourceSpec/properties/expiresAfter",
        "/ResourceSpec/properties/maxParallel",
    ] {
        if let Some(Value::Object(schema)) = definitions.pointer_mut(field) {
            let description = schema.remove("description");
            let with_param = json!({"type": "string", "pattern": r"\$\{(params|matrix)\."});
            let choices = json!([std::mem::take(schema), with_param]);
            schema.extend([("description".into(), json!(description)), ("anyOf".into(), choices)]);
        }
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A testrig Test, Resource or Suite",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {
            "apiVersion": {"enum": [API_VERSION, TESTSYS_API_VERSION]},
            "kind": {"enum": ["Test", "Resource", "Suite"]},
        },
        "allOf": [test, resource, suite],
        "definitions": definitions,
    })
}

/// The fields that only files have, since the CLI expands them.
fn add_expanded_fields(definitions: &mut Value) {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    let value = json!({"anyOf": [scalar, {"type": "object", "required": ["name"]}]});
    let combinations = |description: &str| {
        let combination =
            json!({"type": "object", "minProperties": 1, "additionalProperties": value});
        json!({"description": description, "type": "array", "items": combination})
    };
    let matrix = json!({
        "description": "Axes and their values. There is an instance for each combination.",
        "type": ["object", "null"],
        "properties": {
            "exclude": combinations("Drops the combinations that have all these values."),
            "include": combinations("Adds whole combinations."),
        },
        "additionalProperties": {"type": "array", "minItems": 1, "items": value},
    });
    let count = |description| json!({"description": description, "type": "integer", "minimum": 1});
    for (spec, field) in [("TestSpec", "test"), ("ResourceSpec", "resource")] {
        definitions[spec]["properties"]["matrix"] = matrix.clone();
        definitions[spec]["properties"]["maxParallel"] =
            count("The most instances that run or exist at once.");
        // A Suite's defaults may give it.
        definitions[spec].as_object_mut().and_then(|spec| spec.remove("required"));
        definitions["Defaults"]["properties"][field] =
            json!({"$ref": format!("#/definitions/{spec}")});
    }
    definitions["TestSpec"]["properties"]["shards"] = json!({
        "description": "Cuts the test into so many parts.",
        "type": ["integer", "object", "null"],
        "minimum": 1,
        "required": ["count"],
        "additionalProperties": false,
        "properties": {
            "count": count("The most shards."),
            "split": {
                "description": "Globs, whose files are dealt to the shards.",
                "type": "array",
                "items": {"type": "string"},
            },
        },
    });
    definitions["TestSpec"]["properties"]["nodes"] = json!({
        "description": "Makes an instance for each node, which runs there. `{}` is all nodes.",
        "type": ["object", "null"],
        "additionalProperties": false,
        "properties": {
            "selector": {
                "description": "Labels that the nodes must have, as a map or as for `kubectl -l`.",
                "type": ["object", "string"],
                "additionalProperties": scalar,
            },
        },
    });
    definitions["Declaration"]["properties"]["default"]["type"] =
        json!(["string", "number", "boolean", "null"]);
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

//! Checks a configuration against its type, the same way in `plan` and in the step.
//!
//! serde alone would stop at the first fault and cannot pass over a template, so this walks the
//! type's JSON Schema instead.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use testrig_core::problem::choose_from;

use super::{items, values};
use crate::agents::ConfigProblem;

/// A built-in agent's configuration.
pub trait Fields: DeserializeOwned + JsonSchema {
    /// Checks the rules that span fields.
    fn rules(_given: &mut Given) {}
}

/// The fields that a configuration gives, any of which may still be a template.
pub struct Given<'a> {
    fields: &'a Value,
    problems: &'a mut Vec<ConfigProblem>,
}

impl Given<'_> {
    pub fn has(&self, field: &str) -> bool {
        self.fields.get(field).is_some()
    }

    pub fn get(&self, field: &str) -> &Value {
        &self.fields[field]
    }

    pub fn not_empty(&mut self, field: &str) {
        if self.fields[field].as_array().is_some_and(Vec::is_empty) {
            self.refuse(field, "must not be empty");
        }
    }

    pub fn is(&self, field: &str, text: &str) -> bool {
        self.fields[field] == text
    }

    pub fn keys(&self, field: &str) -> Vec<String> {
        self.fields[field].as_object().into_iter().flat_map(Map::keys).cloned().collect()
    }

    pub fn refuse(&mut self, field: &str, message: impl Into<String>) {
        self.problems.push(ConfigProblem { field: field.into(), message: message.into() });
    }

    pub fn require(&mut self, field: &str, when: &str) {
        if !self.has(field) {
            self.refuse(field, format!("is required {when}"));
        }
    }

    pub fn exactly_one(&mut self, first: &str, second: &str) {
        match (self.has(first), self.has(second)) {
            (true, true) => self.refuse(second, format!("cannot be given with `{first}`")),
            (false, false) => self.refuse(first, format!("is required, or else `{second}`")),
            _ => {}
        }
    }
}

/// A configuration that passed [`check`].
pub struct Checked<C>(pub C);

impl<'de, C: Fields> Deserialize<'de> for Checked<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut config = Value::deserialize(deserializer)?;
        let problems = conform::<C>(&mut config, &|_| false);
        if problems.is_empty() {
            return C::deserialize(config).map(Self).map_err(Error::custom);
        }
        let describe = |problem: ConfigProblem| match problem.field.as_str() {
            "" => problem.message,
            field => format!("{field}: {}", problem.message),
        };
        Err(Error::custom(Vec::from_iter(problems.into_iter().map(describe)).join("; ")))
    }
}

pub fn check<C: Fields>(config: &Value, is_template: &dyn Fn(&str) -> bool) -> Vec<ConfigProblem> {
    conform::<C>(&mut config.clone(), is_template)
}

fn schema<C: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<C>().into()
}

/// Lists the faults of `config`. On the way it drops fields that are null or empty, and reads
/// numbers and truths out of text, since parameters and `KEY=VALUE` outputs can give nothing else.
fn conform<C: Fields>(
    config: &mut Value,
    is_template: &dyn Fn(&str) -> bool,
) -> Vec<ConfigProblem> {
    if config.is_null() {
        *config = Map::new().into();
    }
    let mut walk = Walk { is_template, problems: Vec::new() };
    walk.visit("", &schema::<C>(), config);
    if config.is_object() {
        C::rules(&mut Given { fields: config, problems: &mut walk.problems });
    }
    walk.problems
}

struct Walk<'a> {
    is_template: &'a dyn Fn(&str) -> bool,
    problems: Vec<ConfigProblem>,
}

impl Walk<'_> {
    fn refuse(&mut self, field: &str, message: impl Into<String>) {
        self.problems.push(ConfigProblem { field: field.into(), message: message.into() });
    }

    fn visit(&mut self, path: &str, schema: &Value, value: &mut Value) {
        if value.as_str().is_some_and(self.is_template) {
            return;
        }
        // An `Option` adds `null` as a second type or alternative.
        let schema = schema.pointer("/anyOf/0").unwrap_or(schema);
        let kind = schema["type"].get(0).unwrap_or(&schema["type"]).as_str();
        if let Some(parse) = schema["format"].as_str().and_then(values::parser) {
            if !self.holds_template(value)
                && let Err(message) = parse(value)
            {
                self.refuse(path, message);
            }
            return;
        }
        match (kind, value) {
            (Some("object"), Value::Object(fields)) => self.visit_map(path, schema, fields),
            (Some("object"), _) => self.refuse(path, "must be a map"),
            (Some("array"), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.visit(&join(path, &index.to_string()), &schema["items"], item);
                }
            }
            (Some("array"), _) => self.refuse(path, "must be a list"),
            (Some("integer"), value) => self.visit_integer(path, schema, value),
            (Some("boolean"), value) => {
                match value.as_bool().or_else(|| value.as_str()?.parse().ok()) {
                    Some(truth) => *value = truth.into(),
                    None => self.refuse(path, "must be `true` or `false`"),
                }
            }
            (Some("string"), Value::String(text)) => {
                let choices = texts(&schema["enum"]);
                if !choices.is_empty() && !choices.contains(&text.as_str()) {
                    self.refuse(
                        path,
                        format!("is not a known value; {}", choose_from(text, &choices)),
                    );
                }
            }
            (Some("string"), Value::Number(_) | Value::Bool(_)) => {
                self.refuse(path, "must be text; put it in quotes");
            }
            (Some("string"), _) => self.refuse(path, "must be text"),
            _ => {}
        }
    }

    fn visit_map(&mut self, path: &str, schema: &Value, fields: &mut Map<String, Value>) {
        let Some(known) = schema["properties"].as_object() else {
            for (key, value) in fields {
                self.visit(&join(path, key), &schema["additionalProperties"], value);
            }
            return;
        };
        fields.retain(|key, value| !known.contains_key(key) || !(value.is_null() || value == ""));
        for (key, value) in fields.iter_mut() {
            match known.get(key) {
                Some(schema) => self.visit(&join(path, key), schema, value),
                None => {
                    let advice =
                        choose_from(key, &Vec::from_iter(known.keys().map(String::as_str)));
                    self.refuse(&join(path, key), format!("is not a known field; {advice}"));
                }
            }
        }
        for key in texts(&schema["required"]).into_iter().filter(|key| !fields.contains_key(*key)) {
            self.refuse(&join(path, key), "is required");
        }
    }

    fn visit_integer(&mut self, path: &str, schema: &Value, value: &mut Value) {
        let least = schema["minimum"].as_u64().unwrap_or(0);
        let most = schema["maximum"].as_u64().unwrap_or(u32::MAX.into());
        let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
        match number.filter(|number| (least..=most).contains(number)) {
            Some(number) => *value = number.into(),
            None => self.refuse(path, format!("must be a whole number from {least} to {most}")),
        }
    }

    fn holds_template(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => (self.is_template)(text),
            Value::Array(items) => items.iter().any(|item| self.holds_template(item)),
            Value::Object(fields) => fields.values().any(|field| self.holds_template(field)),
            _ => false,
        }
    }
}

fn texts(list: &Value) -> Vec<&str> {
    items(list).filter_map(Value::as_str).collect()
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

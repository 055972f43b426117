//! The fields of an agent that take templates.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Scope, as_text, leading_reference};
use crate::manifest::Agent;
use crate::sparse::Sparse;

/// The sort of place that a template stands in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field<'a> {
    /// `configuration`, `env` and `args`, which can reach a step in secret.
    Value,
    /// It stands in the pod, for anyone to read.
    Pod,
    /// So does this, and only some names count in it.
    Command(&'a Scope),
}

impl Field<'_> {
    /// Whether the `${` before `text` is testrig's to fill in or to escape.
    pub(super) fn heeds(self, text: &str) -> bool {
        match self {
            Self::Value | Self::Pod => true,
            Self::Command(scope) => {
                leading_reference(text).is_some_and(|it| scope.contains(it.0.name))
            }
        }
    }
}

/// Calls `visit` with each string of `agent` that takes templates, and its path under `agent`.
pub fn for_each_text<'a>(
    agent: &'a Agent,
    scope: &Scope,
    mut visit: impl FnMut(&[String], Field, &'a str),
) {
    for (name, field, map) in [
        ("env", Field::Value, &agent.env),
        ("nodeSelector", Field::Pod, &agent.node_selector),
        ("secrets", Field::Pod, &agent.secrets),
    ] {
        map.iter().for_each(|(key, text)| visit(&[name.into(), key.clone()], field, text));
    }
    for (name, map) in [("requests", &agent.requests), ("limits", &agent.limits)] {
        map.iter().for_each(|(key, it)| visit(&[name.into(), key.clone()], Field::Pod, &it.0));
    }
    for (name, field, list) in [
        ("args", Field::Value, &agent.args),
        ("command", Field::Command(scope), &agent.command),
        ("path", Field::Pod, &agent.path),
    ] {
        for (index, text) in list.iter().enumerate() {
            visit(&[name.into(), index.to_string()], field, text);
        }
    }
    for (name, text) in [
        ("image", &agent.image),
        ("serviceAccountName", &agent.service_account_name),
        ("workingDir", &agent.working_dir),
    ] {
        text.iter().for_each(|text| visit(&[name.into()], Field::Pod, text));
    }
    if let Some(configuration) = &agent.configuration {
        walk(configuration, &mut vec!["configuration".into()], &mut visit);
    }
}

fn walk<'a>(
    value: &'a Value,
    path: &mut Vec<String>,
    visit: &mut impl FnMut(&[String], Field, &'a str),
) {
    let children: Vec<(String, &Value)> = match value {
        Value::String(text) => return visit(path, Field::Value, text),
        Value::Array(items) => (0..).map(|i: usize| i.to_string()).zip(items).collect(),
        Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), value)).collect(),
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        walk(child, path, visit);
        path.pop();
    }
}

/// Replaces each string that takes templates. Only `configuration` can hold other types than text.
pub(super) fn rewrite(
    agent: &mut Agent,
    scope: &Scope,
    mut replace: impl FnMut(Field, &str) -> Result<Value, String>,
) -> Result<(), String> {
    let values = values_of(&mut agent.env).chain(&mut agent.args).map(|text| (Field::Value, text));
    let amounts =
        values_of(&mut agent.requests).chain(values_of(&mut agent.limits)).map(|it| &mut it.0);
    let of_pod = (values_of(&mut agent.node_selector).chain(values_of(&mut agent.secrets)))
        .chain(&mut agent.image)
        .chain(&mut agent.service_account_name)
        .chain(&mut agent.path)
        .chain(&mut agent.working_dir)
        .chain(amounts)
        .map(|text| (Field::Pod, text));
    let command = (&mut agent.command).into_iter().map(|text| (Field::Command(scope), text));
    for (field, text) in values.chain(of_pod).chain(command) {
        *text = as_text(&replace(field, text)?).into_owned();
    }
    let mut pending = Vec::from_iter(agent.configuration.as_deref_mut());
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => *value = replace(Field::Value, text)?,
            Value::Array(items) => pending.extend(items),
            Value::Object(map) => pending.extend(map.values_mut()),
            _ => {}
        }
    }
    Ok(())
}

fn values_of<V>(map: &mut Sparse<BTreeMap<String, V>>) -> impl Iterator<Item = &mut V> {
    map.into_iter().map(|(_, value)| value)
}

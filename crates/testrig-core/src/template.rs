//! `${NAME.path}` in an agent's `configuration`, `env` and `args`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value};

use crate::manifest::Agent;
use crate::names::is_dns_label;

pub const SELF: &str = "self";
pub const PARAMS: &str = "params";
/// A few templates that each repeat a large output must not exhaust memory.
const EXPANSION_LIMIT: usize = 8 << 20;

pub type Outputs = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    pub name: &'a str,
    pub path: &'a str,
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${{{}.{}}}", self.name, self.path)
    }
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Text(&'a str),
    Reference(Reference<'a>),
}

fn parts(text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let escaped = before.strip_suffix('$');
        parts.push(Part::Text(escaped.unwrap_or(before)));
        let (part, remainder) = match leading_reference(after) {
            Some((reference, remainder)) if escaped.is_none() => {
                (Part::Reference(reference), remainder)
            }
            _ => (Part::Text("${"), after),
        };
        parts.push(part);
        rest = remainder;
    }
    parts.push(Part::Text(rest));
    parts.retain(|part| !matches!(part, Part::Text("")));
    parts
}

fn leading_reference(text: &str) -> Option<(Reference<'_>, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c))?;
    let (inside, rest) = text.split_at(end);
    let (name, path) = inside.split_once('.')?;
    let shaped = is_dns_label(name) && !path.split('.').any(str::is_empty);
    Some((Reference { name, path }, rest.strip_prefix('}')?)).filter(|_| shaped)
}

/// Whether `--param KEY=…` could be named by a template.
pub fn is_param_key(key: &str) -> bool {
    leading_reference(&format!("{PARAMS}.{key}}}")).is_some_and(|(_, rest)| rest.is_empty())
}

pub fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    parts(text).into_iter().filter_map(|part| match part {
        Part::Reference(reference) => Some(reference),
        Part::Text(_) => None,
    })
}

/// Text that expands to exactly `text`.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

/// Calls `visit` with each string of `agent` that takes templates, and its path under `agent`.
pub fn for_each_text<'a>(agent: &'a Agent, mut visit: impl FnMut(&[String], &'a str)) {
    fn walk<'a>(
        value: &'a Value,
        path: &mut Vec<String>,
        visit: &mut impl FnMut(&[String], &'a str),
    ) {
        let children: Vec<(String, &Value)> = match value {
            Value::String(text) => return visit(path, text),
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

    for (name, text) in &agent.env {
        visit(&["env".into(), name.clone()], text);
    }
    for (index, text) in agent.args.iter().enumerate() {
        visit(&["args".into(), index.to_string()], text);
    }
    if let Some(configuration) = &agent.configuration {
        walk(configuration, &mut vec!["configuration".into()], &mut visit);
    }
}

/// Replaces each string that takes templates. Only `configuration` can hold other types than text.
fn rewrite(
    agent: &mut Agent,
    mut replace: impl FnMut(&str) -> Result<Value, String>,
) -> Result<(), String> {
    for text in agent.env.values_mut().chain(&mut agent.args) {
        *text = as_text(&replace(text)?).into_owned();
    }
    let mut pending: Vec<&mut Value> = agent.configuration.iter_mut().collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => *value = replace(text)?,
            Value::Array(items) => pending.extend(items),
            Value::Object(map) => pending.extend(map.values_mut()),
            _ => {}
        }
    }
    Ok(())
}

/// A string as it is, and any other value as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Expands every template of `agent`, once.
pub fn expand(
    agent: &mut Agent,
    mut look_up: impl FnMut(Reference) -> Result<Value, String>,
) -> Result<(), String> {
    let mut inserted = 0;
    let mut look_up = |reference: Reference| {
        let value = look_up(reference)?;
        inserted += as_text(&value).len();
        if inserted > EXPANSION_LIMIT {
            return Err(format!("With {reference}, templates add more than the limit of 8 MiB"));
        }
        Ok(value)
    };
    rewrite(agent, |text| {
        let parts = parts(text);
        if let [Part::Reference(whole)] = parts[..] {
            return look_up(whole);
        }
        let mut expanded = String::new();
        for part in parts {
            match part {
                Part::Text(text) => expanded += text,
                Part::Reference(reference) => expanded += &as_text(&look_up(reference)?),
            }
        }
        Ok(expanded.into())
    })
}

/// Fills in the `params` that are given, so that [`expand`] later leaves their values alone.
pub fn fill_params(agent: &mut Agent, params: &BTreeMap<String, String>) -> Result<(), String> {
    rewrite(agent, |text| {
        let (mut filled, mut literal) = (String::new(), String::new());
        for part in parts(text) {
            match part {
                Part::Text(text) => literal += text,
                Part::Reference(reference) => match params.get(reference.path) {
                    Some(value) if reference.name == PARAMS => literal += value,
                    // `$` before `${` would read as an escape, and there is no escape for that.
                    _ if literal.ends_with('$') => {
                        return Err(format!(
                            "a parameter that ends in `$` cannot stand right before {reference}"
                        ));
                    }
                    _ => filled += &format!("{}{reference}", escape(&std::mem::take(&mut literal))),
                },
            }
        }
        Ok((filled + &escape(&literal)).into())
    })
}

/// Points templates at other names, and leaves all else as it is spelled.
pub fn rename(agent: &mut Agent, new_name: impl Fn(&str) -> Option<String>) {
    let _ = rewrite(agent, |text| {
        let mut pieces = text.split("${");
        let mut renamed = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let reference = leading_reference(piece).filter(|_| !renamed.ends_with('$'));
            let change = reference.and_then(|(it, _)| Some((it.name.len(), new_name(it.name)?)));
            let (replaced, name) = change.unwrap_or_default();
            renamed += &format!("${{{name}{}", &piece[replaced..]);
        }
        Ok(renamed.into())
    });
}

/// The field of `outputs` that `reference` names, or a message that lists the fields there are.
pub fn field<'a>(outputs: &'a Outputs, reference: Reference) -> Result<&'a Value, String> {
    let missing = |fields: String| format!("{reference} does not exist; {fields}");
    let listed = |owner: &str, map: &Outputs| match map.is_empty() {
        true => format!("{owner} has no outputs"),
        false => format!("{owner} has: {}", Vec::from_iter(map.keys().cloned()).join(", ")),
    };
    // `KEY=VALUE` lines cannot nest, so there a dot is part of the key.
    if let Some(value) = outputs.get(reference.path) {
        return Ok(value);
    }
    let mut keys = reference.path.split('.');
    let first = keys.next().unwrap_or_default();
    let mut value = outputs.get(first).ok_or_else(|| missing(listed(reference.name, outputs)))?;
    let mut owner = format!("{}.{first}", reference.name);
    for key in keys {
        value = match value {
            Value::Object(map) => map.get(key).ok_or_else(|| listed(&owner, map)),
            Value::Array(items) => (key.parse().ok().and_then(|index: usize| items.get(index)))
                .ok_or_else(|| format!("{owner} is a list of {}", items.len())),
            _ => Err(format!("{owner} has no fields")),
        }
        .map_err(missing)?;
        owner = format!("{owner}.{key}");
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expanded(configuration: Value, params: &[(&str, &str)]) -> Result<Value, String> {
        let outputs = json!({"port": 5, "ids": ["a", "b"], "trap": "${db.port}", "x.y": "dotted"});
        let params = params.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let mut agent = Agent { configuration: Some(configuration), ..Agent::default() };
        fill_params(&mut agent, &params)?;
        expand(&mut agent, |reference| field(outputs.as_object().unwrap(), reference).cloned())?;
        Ok(agent.configuration.unwrap())
    }

    #[test]
    fn renaming_touches_only_references() {
        let text = "${db.a}${db.b.c} $${db.a} ${HOME} ${self.a} ${db} ${";
        let mut agent = Agent { args: vec![text.into()], ..Agent::default() };
        rename(&mut agent, |name| (name == "db").then(|| "run-db".into()));
        assert_eq!(agent.args, ["${run-db.a}${run-db.b.c} $${db.a} ${HOME} ${self.a} ${db} ${"]);
    }

    #[test]
    fn a_whole_template_keeps_its_type() {
        let given =
            json!([{"a": "${db.port}"}, "${db.ids}", "p${db.port}", "${db.ids.1}${db.x.y}"]);
        assert_eq!(expanded(given, &[]), Ok(json!([{"a": 5}, ["a", "b"], "p5", "bdotted"])));
    }

    #[test]
    fn what_is_no_template_stays() {
        let given =
            json!(["$${db.port}", "${HOME}", "${a.}", "${a.b:-c}", "${", "$$", "${db.port"]);
        let expected =
            json!(["${db.port}", "${HOME}", "${a.}", "${a.b:-c}", "${", "$$", "${db.port"]);
        assert_eq!(expanded(given, &[]), Ok(expected));
    }

    #[test]
    fn values_are_not_expanded_again() {
        let given = json!(["${db.trap}", "${params.a}", "${params.b}", "${params.c}{db.port}"]);
        let params = [("a", "${db.port}"), ("b", "$${x.y}"), ("c", "$")];
        let expected = json!(["${db.port}", "${db.port}", "$${x.y}", "${db.port}"]);
        assert_eq!(expanded(given, &params), Ok(expected));
    }

    #[test]
    fn a_missing_field_lists_the_others() {
        let message = expanded(json!("${db.host}"), &[]).unwrap_err();
        assert_eq!(message, "${db.host} does not exist; db has: ids, port, trap, x.y");
    }
}

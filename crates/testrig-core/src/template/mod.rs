//! `${NAME.path}` in an agent's fields.

mod fields;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Map, Value};

use crate::manifest::Agent;
use crate::names::is_dns_label;
use crate::object::Object;
use fields::rewrite;
pub use fields::{Field, for_each_text};

/// The name by which a destroy reads its own create's outputs.
pub const SELF: &str = "self";
/// The name by which a template reads the command line's parameters.
pub const PARAMS: &str = "params";
/// The name by which an object that has a matrix reads its values.
pub const MATRIX: &str = "matrix";
/// A few templates that each repeat a large output must not exhaust memory.
const EXPANSION_LIMIT: usize = 8 << 20;

/// The names that make a template in `command`, where other text of that shape is a shell's.
pub type Scope = BTreeSet<String>;

/// What a step has written to `TESTRIG_OUTPUTS`.
pub type Outputs = Map<String, Value>;

/// One `${name.path}`.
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

fn parts<'a>(text: &'a str, field: Field) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let is_ours = field.heeds(after);
        let escaped = before.strip_suffix('$').filter(|_| is_ours);
        parts.push(Part::Text(escaped.unwrap_or(before)));
        let (part, remainder) = match leading_reference(after) {
            Some((reference, remainder)) if is_ours && escaped.is_none() => {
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

/// The templates in a string of `configuration`, `env` or `args`.
pub fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    references_in(text, Field::Value)
}

fn references_in<'a>(text: &'a str, field: Field) -> impl Iterator<Item = Reference<'a>> + use<'a> {
    parts(text, field).into_iter().filter_map(|part| match part {
        Part::Reference(reference) => Some(reference),
        Part::Text(_) => None,
    })
}

/// Calls `visit` with each template of `object`, its field, and its path under `agent`.
pub fn for_each_reference<'a>(
    object: &'a Object,
    mut visit: impl FnMut(&[String], Field, Reference<'a>),
) {
    for_each_text(object.agent(), &object.command_scope, |path, field, text| {
        references_in(text, field).for_each(|reference| visit(path, field, reference));
    });
}

/// The templates of `params` that are still in `object`, each with its path under `agent`.
pub fn open_params(object: &Object) -> Vec<(Vec<String>, Reference<'_>)> {
    let mut found = Vec::new();
    for_each_reference(object, |path, _, reference| {
        found.extend((reference.name == PARAMS).then(|| (path.to_vec(), reference)));
    });
    found
}

/// The names that `command` has in a template's place, escaped or not, and that are `known`.
pub fn scope_of(command: &[String], known: impl Fn(&str) -> bool) -> Scope {
    let pieces = command.iter().flat_map(|word| word.split("${").skip(1));
    let names = pieces.filter_map(|piece| Some(leading_reference(piece)?.0.name));
    names.filter(|&name| name == PARAMS || known(name)).map(String::from).collect()
}

/// Text that expands to exactly `text`.
pub fn escape(text: &str) -> String {
    escape_in(text, Field::Value)
}

fn escape_in(text: &str, field: Field) -> String {
    let mut pieces = text.split("${");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + if field.heeds(piece) { "$${" } else { "${" } + piece)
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
    scope: &Scope,
    mut look_up: impl FnMut(Field, Reference) -> Result<Value, String>,
) -> Result<(), String> {
    let mut inserted = 0;
    let mut look_up = |field: Field, reference: Reference| {
        let value = look_up(field, reference)?;
        inserted += as_text(&value).len();
        if inserted > EXPANSION_LIMIT {
            return Err(format!("With {reference}, templates add more than the limit of 8 MiB"));
        }
        Ok(value)
    };
    rewrite(agent, scope, |field, text| {
        let parts = parts(text, field);
        if let [Part::Reference(whole)] = parts[..] {
            return look_up(field, whole);
        }
        let mut expanded = String::new();
        for part in parts {
            match part {
                Part::Text(text) => expanded += text,
                Part::Reference(reference) => expanded += &as_text(&look_up(field, reference)?),
            }
        }
        Ok(expanded.into())
    })
}

/// What becomes of a template before the plan is made.
#[derive(Clone, Copy, Debug)]
pub enum Filling<'a> {
    Text(&'a str),
    /// It stays a template, of the object with this name.
    Of(&'a str),
}

/// Fills in the templates that are spelled as the keys, so that [`expand`] later leaves that text alone.
pub fn fill(object: &mut Object, fillings: &BTreeMap<String, Filling>) -> Result<(), String> {
    let scope = std::mem::take(&mut object.command_scope);
    let mut new_scope = scope.clone();
    for filling in fillings.values() {
        if let Filling::Of(name) = filling {
            new_scope.insert((*name).into());
        }
    }
    let filled = rewrite(object.agent_mut(), &scope, |field, text| {
        let new_field =
            if let Field::Command(_) = field { Field::Command(&new_scope) } else { field };
        let escape = |literal: &str| escape_in(literal, new_field);
        let (mut filled, mut literal) = (String::new(), String::new());
        for part in parts(text, field) {
            let reference = match part {
                Part::Text(text) => Err(text),
                Part::Reference(reference) => match fillings.get(&reference.to_string()) {
                    Some(Filling::Text(text)) => Err(*text),
                    Some(Filling::Of(name)) => Ok(Reference { name, ..reference }),
                    None => Ok(reference),
                },
            };
            match reference {
                Err(text) => literal += text,
                // `$` before `${` would read as an escape, and there is no escape for that.
                Ok(reference) if literal.ends_with('$') => {
                    return Err(format!(
                        "a value that ends in `$` cannot stand right before {reference}"
                    ));
                }
                Ok(it) => filled += &format!("{}{it}", escape(&std::mem::take(&mut literal))),
            }
        }
        Ok((filled + &escape(&literal)).into())
    });
    object.command_scope = (&*new_scope & &scope_of(&object.agent().command, |_| true)).into();
    filled
}

/// Fills in all templates of a field that is read before any step starts.
pub fn fill_text<'a, E>(
    text: &'a str,
    mut look_up: impl FnMut(Reference) -> Result<&'a str, E>,
) -> Result<String, E> {
    let fill = |part| match part {
        Part::Text(text) => Ok(text),
        Part::Reference(reference) => look_up(reference),
    };
    parts(text, Field::Value).into_iter().map(fill).collect()
}

/// Why a sensitive value is refused in a field that is no [`Field::Value`].
pub fn not_for_pods(reference: Reference) -> String {
    format!(
        "{reference} is sensitive, and would stand in the pod for anyone to read; put it in `env`, \
         `args` or `configuration`"
    )
}

/// Why a template of `params` cannot be filled in.
pub fn no_value(param: Reference) -> String {
    format!("{param} has no value; pass `--param {}=VALUE` to testrig", param.path)
}

/// Points templates at other names, and leaves all else as it is spelled. Those in `command` keep
/// the names of their [`Scope`].
pub fn rename(agent: &mut Agent, new_name: impl Fn(&str) -> Option<String>) {
    let _ = rewrite(agent, &Scope::new(), |field, text| {
        let mut pieces = text.split("${");
        let mut renamed = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let reference =
                leading_reference(piece).filter(|_| field.heeds(piece) && !renamed.ends_with('$'));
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
mod tests;

//! YAML and JSON input, as trees that remember positions and spelling.
//!
//! A scalar gets its type only when it is read: `22.10` is that text for a `String` field and a
//! number for open content. `no` and `012345678901` are always text.

mod deserialize;
mod packed;
mod parse;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::problem::Position;
pub use packed::Packed;
pub use parse::{FILE_LIMIT, parse, parse_each};

/// A value, with its place in the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub position: Position,
    pub content: Content,
}

/// What a [`Node`] is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// Only a `plain` (unquoted) scalar can be a null, a boolean or a number.
    Scalar {
        text: Box<str>,
        plain: bool,
    },
    List(Vec<Node>),
    /// Keys are unique scalars, and merge keys (`<<`) are already applied.
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// A scalar as it was spelled.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Whether it stands for no value.
    pub fn is_null(&self) -> bool {
        self.typed().is_some_and(|value| value.is_null())
    }

    /// A map's value for `key`, or a list's item at that index.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.content {
            Content::Map(entries) => {
                entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
            }
            Content::List(items) => items.get(key.parse::<usize>().ok()?),
            Content::Scalar { .. } => None,
        }
    }

    /// A map's value for `key`.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Content::Map(entries) = &mut self.content else { return None };
        entries.iter_mut().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// Removes a map's value for `key`, and returns it unless it is null.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Content::Map(entries) = &mut self.content else { return None };
        let place = entries.iter().position(|(name, _)| name.text() == Some(key))?;
        Some(entries.remove(place).1).filter(|value| !value.is_null())
    }

    /// A map's keys and values; nothing for anything else.
    pub fn entries(&self) -> &[(Node, Node)] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    /// Calls `visit` with this node, and with every key and value in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        match &self.content {
            Content::Scalar { .. } => {}
            Content::List(items) => items.iter().for_each(|item| item.walk(visit)),
            Content::Map(entries) => {
                entries.iter().flat_map(|(key, value)| [key, value]).for_each(|it| it.walk(visit));
            }
        }
    }

    /// The same, to change them.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Node)) {
        visit(self);
        match &mut self.content {
            Content::Scalar { .. } => {}
            Content::List(items) => items.iter_mut().for_each(|item| item.walk_mut(visit)),
            Content::Map(entries) => {
                let nodes = entries.iter_mut().flat_map(|(key, value)| [key, value]);
                nodes.for_each(|it| it.walk_mut(visit));
            }
        }
    }

    /// Where `path` leads, or the last place on the way that exists.
    pub fn locate(&self, path: &[impl AsRef<str>]) -> Position {
        match path.split_first().and_then(|(key, rest)| Some((self.get(key.as_ref())?, rest))) {
            Some((child, rest)) => child.locate(rest),
            None => self.position,
        }
    }

    /// The null, boolean or number that a scalar spells, if any.
    pub fn typed(&self) -> Option<Value> {
        let Content::Scalar { text, plain: true } = &self.content else { return None };
        match &**text {
            "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
            "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            text => {
                let number: Number = text.parse().ok()?;
                // An integer too long for 64 bits is an identifier, which rounding would ruin.
                let rounded = number.is_f64() && !text.contains(['.', 'e', 'E']);
                (!rounded).then_some(Value::Number(number))
            }
        }
    }
}

/// `value` as a YAML document.
pub fn to_string(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string(value)
}

#[cfg(test)]
mod tests;

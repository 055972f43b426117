//! Reads serde types from a tree, with errors that point at the value.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde_json::Value;

use super::{Content, Node};
use crate::problem::{Position, Problem, choose_from, excerpt};

impl Node {
    /// Reads a `T`, ignoring fields that it does not have.
    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<T, Problem> {
        T::deserialize(Reader { node: self, field: "", unknown: None })
            .map_err(|error| error.into_problem(file))
    }

    /// Reads a `T`, adding to `problems` every field that it does not have.
    pub fn read_strictly<T: DeserializeOwned>(
        &self,
        file: &str,
        problems: &mut Vec<Problem>,
    ) -> Option<T> {
        let unknown = RefCell::default();
        let result = T::deserialize(Reader { node: self, field: "", unknown: Some(&unknown) });
        problems.extend(unknown.into_inner().into_iter().map(|error| error.into_problem(file)));
        result.map_err(|error| problems.push(error.into_problem(file))).ok()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    position: Option<Position>,
    message: String,
}

impl Error {
    fn into_problem(self, file: &str) -> Problem {
        Problem::new(file, self.position.unwrap_or_default(), self.message)
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { position: None, message: message.to_string() }
    }

    fn unknown_variant(found: &str, expected: &'static [&'static str]) -> Self {
        let advice = choose_from(found, expected);
        Self::custom(format!("unknown value `{}`; {advice}", excerpt(found)))
    }

    fn unknown_field(found: &str, expected: &'static [&'static str]) -> Self {
        let advice = choose_from(found, expected);
        Self::custom(format!("unknown field `{}`; {advice}", excerpt(found)))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    /// The nearest key above `node`.
    field: &'a str,
    unknown: Option<&'a RefCell<Vec<Error>>>,
}

impl<'a> Reader<'a> {
    /// Gives an error the position of the innermost value that it concerns.
    fn located<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|Error { position, message }| match (position, self.field) {
            (None, "") => Error { position: Some(self.node.position), message },
            (None, field) => Error {
                position: Some(self.node.position),
                message: format!("`{}`: {message}", excerpt(field)),
            },
            _ => Error { position, message },
        })
    }

    fn mismatch<T>(self, expected: &str) -> Result<T, Error> {
        let found = match &self.node.content {
            Content::Scalar { text, .. } => format!("`{}`", excerpt(text)),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a map".into(),
        };
        self.located(Err(de::Error::custom(format!("expected {expected}, found {found}"))))
    }

    fn visit_entries<V: Visitor<'a>>(
        self,
        visitor: V,
        mut keep: impl FnMut(&Node, &Node) -> bool,
    ) -> Result<V::Value, Error> {
        let entries = match &self.node.content {
            Content::Map(entries) => entries.as_slice(),
            _ if self.node.is_null() => &[],
            _ => return self.mismatch("a map of `key: value`"),
        };
        let entries = entries.iter().filter(|(key, value)| keep(key, value)).map(|(key, node)| {
            let field = key.text().unwrap_or_default();
            (field, Reader { node, field, ..self })
        });
        self.located(visitor.visit_map(MapDeserializer::new(entries)))
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> de::Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match (&self.node.content, self.node.typed()) {
            (Content::List(_), _) => self.deserialize_seq(visitor),
            (Content::Map(_), _) => self.deserialize_map(visitor),
            (_, None) => self.deserialize_str(visitor),
            (_, Some(value)) => {
                self.located(Value::deserialize_any(value, visitor).map_err(de::Error::custom))
            }
        }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.text() {
            Some(text) => self.located(visitor.visit_borrowed_str(text)),
            None => self.mismatch("text"),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.typed() {
            Some(Value::Bool(value)) => visitor.visit_bool(value),
            _ => self.mismatch("`true` or `false`, without quotes"),
        }
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.typed().and_then(|value| u32::try_from(value.as_u64()?).ok()) {
            Some(value) => visitor.visit_u32(value),
            None => self.mismatch("a whole number, 0 or more, without quotes"),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.located(visitor.visit_newtype_struct(self))
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.node.content {
            Content::List(items) => items.as_slice(),
            _ if self.node.is_null() => &[],
            _ => return self.mismatch("a list, such as `[a, b]`"),
        };
        let items = items.iter().map(|node| Reader { node, ..self });
        self.located(visitor.visit_seq(SeqDeserializer::new(items)))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.visit_entries(visitor, |_, _| true)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.visit_entries(visitor, |key, value| {
            let name = key.text().unwrap_or_default();
            match self.unknown {
                Some(unknown) if !fields.contains(&name) => {
                    let error: Error = de::Error::unknown_field(name, fields);
                    unknown.borrow_mut().push(Error { position: Some(key.position), ..error });
                    false
                }
                // As in Kubernetes, a field set to null is absent.
                _ => !value.is_null(),
            }
        })
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.node.text() {
            Some(text) => self.located(visitor.visit_enum(text.into_deserializer())),
            None => self.mismatch(&format!("one of {}", variants.join(", "))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
        identifier
    }
}

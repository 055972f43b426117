//! A field that most values leave empty.
//!
//! A run holds thousands of objects and results, each with dozens of such fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// Reads, compares and serializes as a `T`, but takes only one word while that is empty.
#[derive(Clone, Default)]
pub struct Sparse<T>(Option<Box<T>>);

/// What a [`Sparse`] can hold.
pub trait Emptiable: Default + 'static {
    /// The default.
    fn empty() -> &'static Self;

    /// Whether it equals that.
    fn is_empty(&self) -> bool;
}

impl<T: 'static> Emptiable for Option<T> {
    fn empty() -> &'static Self {
        &None
    }

    fn is_empty(&self) -> bool {
        self.is_none()
    }
}

impl<T: 'static> Emptiable for Vec<T> {
    fn empty() -> &'static Self {
        const { &Self::new() }
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl<T: 'static> Emptiable for BTreeSet<T> {
    fn empty() -> &'static Self {
        const { &Self::new() }
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl<K: 'static, V: 'static> Emptiable for BTreeMap<K, V> {
    fn empty() -> &'static Self {
        const { &Self::new() }
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl Emptiable for Map<String, Value> {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        &EMPTY
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl<T: Emptiable> From<T> for Sparse<T> {
    fn from(value: T) -> Self {
        Self((!value.is_empty()).then(|| Box::new(value)))
    }
}

impl<T: Emptiable> Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::empty())
    }
}

impl<T: Emptiable> DerefMut for Sparse<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}

impl<T: Emptiable + FromIterator<I>, I> FromIterator<I> for Sparse<T> {
    fn from_iter<Items: IntoIterator<Item = I>>(items: Items) -> Self {
        T::from_iter(items).into()
    }
}

impl<'a, T: Emptiable> IntoIterator for &'a Sparse<T>
where
    &'a T: IntoIterator,
{
    type Item = <&'a T as IntoIterator>::Item;
    type IntoIter = <&'a T as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        (&**self).into_iter()
    }
}

/// Unlike `iter_mut`, it makes no room for an empty value.
impl<'a, T> IntoIterator for &'a mut Sparse<T>
where
    &'a mut T: IntoIterator,
{
    type Item = <&'a mut T as IntoIterator>::Item;
    type IntoIter = std::iter::Flatten<std::option::IntoIter<&'a mut T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.as_deref_mut().into_iter().flatten()
    }
}

impl<T: Emptiable + PartialEq> PartialEq for Sparse<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Emptiable + fmt::Debug> fmt::Debug for Sparse<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Emptiable + Serialize> Serialize for Sparse<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Emptiable + Deserialize<'de>> Deserialize<'de> for Sparse<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

impl<T: JsonSchema> JsonSchema for Sparse<T> {
    fn inline_schema() -> bool {
        T::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emptied_value_is_like_one_that_never_had_anything() {
        let (mut emptied, never) = (Sparse::from(vec![1]), Sparse::<Vec<u8>>::default());
        assert_ne!(emptied, never);
        emptied.clear();
        assert_eq!(emptied, never);
        assert_eq!([emptied, never].map(|it| serde_json::to_string(&it).unwrap()), ["[]"; 2]);
    }

    #[test]
    fn an_empty_value_takes_no_room_however_it_comes() {
        let mut read: Sparse<Vec<u8>> = serde_json::from_str("[]").unwrap();
        assert_eq!((&mut read).into_iter().count(), 0);
        assert!(read.0.is_none() && Sparse::<Vec<u8>>::from_iter([0; 0]).0.is_none());
    }
}

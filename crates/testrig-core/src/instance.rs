//! Where an object comes from, if a `matrix`, `shards` or `nodes` made it.
//!
//! It stands in the object's `spec`, so it goes wherever that does: into the journal, a custom
//! resource, and the output of `plan --format yaml`.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::object::{Object, Spec};

/// The fields of a `spec` that the CLI expands, for a Resource.
pub const EXPANDED_IN_RESOURCES: &[&str] = &["matrix", "maxParallel"];
/// The same for a Test.
pub const EXPANDED_IN_TESTS: &[&str] = &["matrix", "maxParallel", "shards", "nodes"];

/// What testrig has expanded it from. Written by testrig.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// The name in the manifest.
    pub of: String,
    /// Its value on each axis, in the axes' order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matrix: Vec<Coordinate>,
    /// Which part of a test it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The node that it must run on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The selector of `nodes`, if it matched no node. The instance then stands for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmatched: Option<String>,
    /// The most instances of its manifest that run or exist at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<NonZeroU32>,
}

/// An instance's value on one axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coordinate {
    pub axis: String,
    /// As it was spelled, or the `name` of a map.
    pub value: String,
}

/// One part of a test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// The name that all the shards have together.
    pub of: String,
    /// From 0.
    pub index: u32,
    pub count: u32,
    /// Its share of what `split` matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

/// The instances that one `maxParallel` bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group<'a> {
    pub name: &'a str,
    pub limit: u32,
}

impl Object {
    /// Nothing if it was written out.
    pub fn instance(&self) -> Option<&Instance> {
        match &self.spec {
            Spec::Test(test) => test.instance.as_deref(),
            Spec::Resource(resource) => resource.instance.as_deref(),
        }
    }

    pub(crate) fn instance_mut(&mut self) -> &mut Option<Box<Instance>> {
        match &mut self.spec {
            Spec::Test(test) => &mut test.instance,
            Spec::Resource(resource) => &mut resource.instance,
        }
    }

    /// Its name in its manifest, which all its instances share.
    pub fn written_name(&self) -> &str {
        self.instance().map_or(&self.name, |instance| &instance.of)
    }

    /// Its name without the shard, which is what its cases belong to.
    pub fn unsharded_name(&self) -> &str {
        self.shard().map_or(&self.name, |shard| &shard.of)
    }

    /// The names that mean it on a command line, from its own to the widest. They may repeat.
    pub fn names(&self) -> [&str; 3] {
        [&self.name, self.unsharded_name(), self.written_name()]
    }

    /// Its value on each axis of its matrix.
    pub fn coordinates(&self) -> &[Coordinate] {
        self.instance().map_or(&[], |instance| &instance.matrix)
    }

    /// Nothing unless it is a part of a test.
    pub fn shard(&self) -> Option<&Shard> {
        self.instance()?.shard.as_ref()
    }

    /// Nothing unless its manifest has a `maxParallel`.
    pub fn group(&self) -> Option<Group<'_>> {
        let instance = self.instance()?;
        Some(Group { name: &instance.of, limit: instance.max_parallel?.get() })
    }
}

//! What several agents need.

pub mod anywhere;
pub mod aws;
pub mod bottlerocket;
pub mod config;
pub mod findings;
pub mod helm;
pub mod iam;
pub mod instances;
pub mod kubernetes;
pub mod leftovers;
pub mod scratch;
pub mod shield;
pub mod ssm;
pub mod stacks;
pub mod survey;
pub mod tool;
pub mod tuf;
pub mod values;
pub mod vcenter;
pub mod wait;
pub mod workloads;

use std::collections::BTreeMap;

use serde_json::Value;
use testrig_agent::Context;
use testrig_core::names;

/// The tag or label whose value is `TESTRIG_ID`, on everything that can carry one.
pub const OWNER_TAG: &str = "testrig.dev/id";

/// The tag or annotation whose value is `TESTRIG_EXPIRES`.
pub const EXPIRY_TAG: &str = "testrig.dev/expires";

/// The tags for whatever this step makes.
pub fn tags(context: &Context) -> BTreeMap<&'static str, &str> {
    let expiry = context.expires().map(|time| (EXPIRY_TAG, time));
    [(OWNER_TAG, context.id())].into_iter().chain(expiry).collect()
}

/// A name of at most `limit` characters that only this object of this run has: `prefix` and
/// `TESTRIG_ID`, shortened if need be.
pub fn unique_name(prefix: &str, context: &Context, limit: usize) -> String {
    let name = format!("{prefix}{}", context.id());
    if name.len() <= limit { name } else { names::derive(&name, &name, limit) }
}

/// The items of a JSON list; anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The text of a JSON string; anything else has none.
pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

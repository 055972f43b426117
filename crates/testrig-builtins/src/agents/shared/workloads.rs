//! The `tests` of the workload agents.

use schemars::JsonSchema;
use serde::Deserialize;

use super::config::Given;
use super::items;

#[derive(Deserialize, JsonSchema)]
pub struct Workload {
    pub name: String,
    pub image: String,
    #[serde(default)]
    pub gpu: bool,
}

pub fn rules(given: &mut Given) {
    given.not_empty("tests");
    let names =
        Vec::from_iter(items(given.get("tests")).map(|it| it["name"].as_str().map(String::from)));
    for (position, name) in names.iter().enumerate() {
        // Attempts are merged by name, so one that passes would stand for both.
        if name.is_some() && names[..position].contains(name) {
            given.refuse(&format!("tests.{position}.name"), "is the name of an earlier test");
        }
    }
}

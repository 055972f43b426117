use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::rig::read_text;

/// A CTRF report, read as any other tool would. It has passed the schema, if that is at hand.
pub struct Ctrf {
    pub json: Value,
}

impl Ctrf {
    #[track_caller]
    pub fn read(path: &Path) -> Self {
        Self::parse(&read_text(path))
    }

    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let json: Value = serde_json::from_str(text).expect("a CTRF report is JSON");
        #[cfg(feature = "ctrf")]
        assert_meets_schema(&json);
        Self { json }
    }

    #[track_caller]
    pub fn run_id(&self) -> &str {
        self.json["results"]["extra"]["testrigRunId"].as_str().expect("the report names its run")
    }

    #[track_caller]
    pub fn entries(&self) -> &[Value] {
        self.json["results"]["tests"].as_array().expect("a report has results.tests")
    }

    /// The one entry of that name.
    #[track_caller]
    pub fn entry(&self, name: &str) -> &Value {
        let found: Vec<_> = self.entries().iter().filter(|entry| entry["name"] == name).collect();
        match found[..] {
            [entry] => entry,
            _ => panic!("{} entries are named {name:?} in {:#?}", found.len(), self.statuses()),
        }
    }

    /// Each entry's status, by name.
    pub fn statuses(&self) -> BTreeMap<&str, &str> {
        self.entries().iter().map(|entry| (text(&entry["name"]), text(&entry["status"]))).collect()
    }

    #[track_caller]
    pub fn message(&self, name: &str) -> &str {
        text(&self.entry(name)["message"])
    }

    #[track_caller]
    pub fn stdout(&self, name: &str) -> Vec<&str> {
        self.entry(name)["stdout"].as_array().into_iter().flatten().map(text).collect()
    }

    /// The entry has this status, and its message contains `message`.
    #[track_caller]
    pub fn assert_entry(&self, name: &str, status: &str, message: &str) -> &Self {
        let entry = self.entry(name);
        assert!(
            entry["status"] == status && text(&entry["message"]).contains(message),
            "expected {status} with {message:?}, found {entry:#}"
        );
        self
    }

    /// The report has exactly these entries, as pairs of name and status.
    #[track_caller]
    pub fn assert_statuses(&self, expected: &[(&str, &str)]) -> &Self {
        for (name, status) in expected {
            self.assert_entry(name, status, "");
        }
        assert_eq!(self.entries().len(), expected.len(), "entries: {:#?}", self.statuses());
        self
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(feature = "ctrf")]
#[track_caller]
fn assert_meets_schema(report: &Value) {
    use std::sync::LazyLock;

    use crate::settings;

    static SCHEMA: LazyLock<Option<jsonschema::Validator>> = LazyLock::new(|| {
        let path = settings::optional(settings::OUTSIDE_DATA)?.join("ctrf/ctrf.schema.json");
        let schema = serde_json::from_str(&read_text(&path)).expect("the schema is JSON");
        Some(jsonschema::validator_for(&schema).expect("the schema is valid"))
    });
    let faults: Vec<_> = SCHEMA
        .iter()
        .flat_map(|schema| schema.iter_errors(report))
        .map(|error| format!("{}: {error}", error.instance_path()))
        .collect();
    assert!(faults.is_empty(), "the report breaks the CTRF schema: {faults:#?}");
}

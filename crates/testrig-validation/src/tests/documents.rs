use super::{catalog, lines, recipe};
use crate::{Catalog, Reading, Recipe, Snapshot};

const CONSTRAINT: &str = "constraints: [{name: A.b.c, value: x}]";

#[test]
fn a_header_is_optional_but_must_not_be_anothers() {
    for header in
        ["", "kind: RecipeResult", "apiVersion: aicr.run/v9", "apiVersion: aicr.nvidia.com/v1"]
    {
        recipe(&format!("{header}\nfromTheFuture: 1\n{CONSTRAINT}"));
    }
    for (text, complaint) in [
        (format!("kind: Snapshot\n{CONSTRAINT}"), "r:1:7: the kind is `Snapshot`"),
        (format!("apiVersion: apps/v1\n{CONSTRAINT}"), "r:1:13: the apiVersion is `apps/v1`"),
        (format!("{CONSTRAINT}\n---\n{CONSTRAINT}"), "r:3:1: a recipe is one document"),
        ("criteria: {os: ubuntu}".into(), "r: the recipe has neither a constraint nor a check"),
        ("# nothing".into(), "r: this is empty"),
        ("<html>".into(), "r:1:1: this is not a recipe"),
        ("constraints: [{name: A.b.c}]".into(), "missing field `value`"),
        ("constraints:\n- {name: A.b.c, value: '>='}".into(), "r:2:3: the expression `>=`"),
    ] {
        let problems = lines(&Recipe::parse("r", text.into()).unwrap_err());
        assert!(problems[0].contains(complaint), "{problems:?}");
    }
}

#[test]
fn a_snapshot_keeps_its_spelling_and_needs_measurements() {
    let text = "metadata: {labels: {a: b}}\nmeasurements:\n- type: OS\n  subtypes:\n  - subtype: a.b\n    \
                context: {x: y}\n    data: {v.1: 22.10, id: 0123, off: no, list: [1], flag: True}";
    let snapshot = Snapshot::parse("s", text.as_bytes()).unwrap();
    let values: Vec<_> = snapshot.values().map(|(path, value)| format!("{path}={value}")).collect();
    assert_eq!(values, ["OS.a.b.flag=True", "OS.a.b.id=0123", "OS.a.b.off=no", "OS.a.b.v.1=22.10"]);
    let problem = Snapshot::parse("s", CONSTRAINT.as_bytes()).unwrap_err();
    assert!(problem.message.contains("measurements"), "{problem}");
}

#[test]
fn a_written_snapshot_reads_back_the_same() {
    let long = "word ".repeat(40);
    let texts = ["22.10", "no", "", "a\tb", "a\nb", "~", "0x10", "- x", "a: #b", long.trim()];
    let mut snapshot = Snapshot::new("2026-01-01T00:00:00Z".into());
    snapshot.add(
        "OS",
        "x",
        texts.iter().map(|&text| (text.to_owned(), Reading::from(text))).collect(),
    );
    let written = testrig_core::yaml::to_string(&snapshot).unwrap();
    assert!(written.starts_with("kind: Snapshot\napiVersion: aicr.run/v1\n"));
    let read = Snapshot::parse("s", written.as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(read.values()), Vec::from_iter(snapshot.values()));
}

#[test]
fn a_later_catalog_replaces_in_place_and_appends() {
    let merged = catalog(
        "{name: extra, phase: deployment, image: a}, {name: nodes-ready, phase: deployment, image: b}",
    );
    let entries = merged.entries();
    assert_eq!(entries.len(), 19);
    assert_eq!((entries[0].image.as_str(), entries[18].name.as_str()), ("b", "extra"));
    assert_eq!(entries[18].timeout.to_string(), "5m");
}

#[test]
fn a_catalog_is_refused_with_all_of_its_faults() {
    let text = "validators:
- {name: a, phase: deployment, image: i}
- {name: a, phase: deployment, image: i}
- {name: B, phase: readiness, image: i}
- {name: c, phase: deployment, image: i, arg: [x]}
- {name: d, phase: deployment, image: i, timeout: soon}
- {name: e, phase: deployment, image: i, resources: {memory: 1GB}}
- {name: f, phase: deployment, image: i, env: [{name: A, valueFrom: {}}]}
- {name: g, phase: deployment, image: i, rules: [{verbs: [get], resourceName: [x]}]}
- {name: h, phase: deployment, image: i, rules: [{verbs: [get]}]}
- {name: i, phase: deployment}
- {name: j, phase: deployment, image: i, dependencyAffinity: [{componentRef: a, podLabelSelector: {}}]}";
    let problems = Catalog::parse("c", text.as_bytes()).unwrap_err();
    let mut at: Vec<_> = problems.iter().map(|problem| problem.position.line).collect();
    at.sort();
    assert_eq!(at, [3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12], "{:#?}", lines(&problems));
    assert!(Catalog::parse("c", b"validators: []").is_err());
}

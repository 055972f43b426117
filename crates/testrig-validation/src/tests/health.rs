use serde_json::json;

use crate::{Comparison, HealthCheck};

pub(super) fn test_of(operations: &str) -> String {
    format!(
        "{{apiVersion: chainsaw.kyverno.io/v1alpha1, kind: Test, spec: {{steps: [{{try: [{operations}]}}]}}}}"
    )
}

fn on_status(status: &str) -> Result<HealthCheck, String> {
    let resource = format!("{{apiVersion: v1, kind: Pod, status: {status}}}");
    HealthCheck::parse(&test_of(&format!("{{assert: {{resource: {resource}}}}}")))
}

#[test]
fn a_pattern_matches_differs_or_cannot_tell() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "status": {
        "phase": "Running",
        "ready": 2,
        "conditions": [{"type": "A", "status": "True"}, {"type": "B", "status": "False"}],
    }});
    for (status, expected) in [
        ("{phase: Running, ready: 2.0}", "matches"),
        ("{phase: Failed}", r#"status.phase is "Running", not "Failed""#),
        ("{ready: '2'}", r#"status.ready is 2, not "2""#),
        ("{absent: {'(a == b)': true}}", "status.absent is null, not a map"),
        ("{absent: {}}", "status.absent is null, not a map"),
        ("{'(ready > `1`)': true, '(ready == `2`)': true}", "matches"),
        ("{'(absent > `0`)': true}", "status.(absent > `0`) is null, not true"),
        ("{'((absent || `0`) < ready)': true}", "matches"),
        ("{conditions: [{type: A}]}", "not a list of 1"),
        (r#"{"(conditions[?type == 'A'])": [{status: 'True'}]}"#, "matches"),
        (r#"{"(conditions[?type == 'C'])": [{status: 'True'}]}"#, "is [], not a list of 1"),
        (
            r#"{"((absent || `[]`)[?a.b == 'x' || a.b == 'y'] | length(@) > `0`)": false}"#,
            "matches",
        ),
        (
            r#"{"((conditions || `[]`)[?type == 'B' && status == 'False'] | length(@) > `0`)": true}"#,
            "matches",
        ),
        ("{'~.conditions': {status: 'True'}}", r#"is "False", not "True""#),
        ("{'(length(absent))': 0}", "unknown"),
        ("{'(length(absent))': 0, phase: Failed}", r#"not "Failed""#),
    ] {
        let found = match on_status(status).unwrap().assertions[0].pattern.compare(&pod) {
            Comparison::Matches => "matches".into(),
            Comparison::Unknown(_) => "unknown".into(),
            Comparison::Differs(how) => how,
        };
        assert!(found.ends_with(expected), "{status}: {found}");
    }
}

#[test]
fn expressions_may_be_shared_through_anchors() {
    let text = "apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
spec:
  timeouts: {assert: 5m}
  steps:
    - try:
        - assert:
            resource:
              apiVersion: apps/v1
              kind: Deployment
              <<: &whole
                ((status.ready || `0`) == spec.replicas): true
        - error:
            resource:
              apiVersion: apps/v1
              kind: Deployment
              metadata: {labels: {a.io/b: c, (length(@)): 1}}
              <<: *whole
";
    let check = HealthCheck::parse(text).unwrap();
    assert_eq!(check.timeout.map(|it| it.as_secs()), Some(300));
    assert_eq!(check.assertions[1].selector, "a.io/b=c");
    let matches = |replicas| {
        let (metadata, spec) = (json!({"labels": {"a.io/b": "c"}}), json!({"replicas": replicas}));
        let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
        Vec::from_iter(
            check.assertions.iter().map(|it| it.pattern.compare(&object) == Comparison::Matches),
        )
    };
    assert_eq!([matches(0), matches(1)], [[true; 2], [false; 2]]);
}

#[test]
fn a_summary_has_all_but_what_names_the_object() {
    for (fields, expected) in [
        ("metadata: {name: a, namespace: b}", None),
        ("metadata: {name: a}, status: {phase: Failed}", Some(r#"{"status":{"phase":"Failed"}}"#)),
        ("metadata: {name: a, labels: {b: c}}", Some(r#"{"metadata":{"labels":{"b":"c"}}}"#)),
    ] {
        let operation = format!("{{error: {{resource: {{apiVersion: v1, kind: Pod, {fields}}}}}}}");
        let check = HealthCheck::parse(&test_of(&operation)).unwrap();
        assert_eq!(check.assertions[0].summary.as_deref(), expected, "{fields}");
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let nested = |depth| format!("{{'({}a)': true}}", "!".repeat(depth));
    let check = on_status(&nested(200)).unwrap();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "status": {"a": true}});
    assert_eq!(check.assertions[0].pattern.compare(&pod), Comparison::Matches);
    assert!(on_status(&nested(900)).unwrap_err().contains("too complex"));
}

#[test]
fn what_cannot_be_evaluated_is_known_without_any_object() {
    for (status, complaint) in [
        (r#"{"(a || b[?semver_compare(c, '1')])": true}"#, "no function `semver_compare`"),
        ("{'(a >)': true}", "`(a >)`"),
        ("{'($binding)': true}", "`($binding)`"),
        ("{'(a)->name': true}", "neither a field nor an expression"),
        ("{phase: '($phase)'}", "not plain text"),
    ] {
        let flaw = on_status(status).unwrap_err();
        assert!(flaw.contains(complaint), "{status}: {flaw}");
    }
    let of_kind = |it: &str| test_of(&format!("{{error: {{resource: {{{it}}}}}}}"));
    for (text, complaint) in [
        (test_of("{script: {content: 'true'}}"), "`script`"),
        (test_of("{assert: {file: a.yaml}}"), "`file`"),
        (test_of("{description: idle}"), "either `assert` or `error`"),
        (test_of(""), "no operation"),
        ("{apiVersion: v1, kind: Pod, spec: {}}".into(), "is not a Test"),
        (of_kind("apiVersion: v1, kind: Secret"), "Secrets"),
        (of_kind("apiVersion: v1, kind: SECRET"), "Secrets"),
        (of_kind("apiVersion: '*/v1', kind: Secret"), "plain `apiVersion`"),
        (of_kind("apiVersion: v1, kind: '*'"), "plain `apiVersion`"),
        (of_kind("apiVersion: v1, kind: Pod, metadata: {name: a/log}"), "not a name"),
    ] {
        let flaw = HealthCheck::parse(&text).unwrap_err();
        assert!(flaw.contains(complaint), "{text}: {flaw}");
    }
}

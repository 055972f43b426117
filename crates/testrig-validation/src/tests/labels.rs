use serde_json::{Value, json};
use testrig_core::outcome::Status::{self, Failed, Other, Passed};

use crate::node_labels::LabelRule;
use crate::{GKE_ACCELERATOR_LABEL as GPU, NodesByLabel, Recipe, Snapshot};

fn verdicts(mut subtype: Value) -> [Status; 2] {
    subtype["subtype"] = "label".into();
    let text = json!({"measurements": [{"type": "NodeTopology", "subtypes": [subtype]}]});
    let snapshot = Snapshot::parse("s", text.to_string().as_bytes()).unwrap();
    ["k=v", "!k"].map(|rule| LabelRule::parse(rule).unwrap().evaluate(&snapshot).status)
}

#[test]
fn a_rule_is_decided_only_by_whole_and_plain_lists() {
    let kinds = [format!("{GPU}.h100"), format!("{GPU}.l4")];
    for (data, expected) in [
        (json!({GPU: "h100|a,b", "k": "v|a,b,c"}), [Passed, Failed]),
        (json!({GPU: "h100|a,b", "k": "v|c", "k-2": "v|a", "k.x": "v|b"}), [Failed, Passed]),
        (json!({GPU: "h100|a,b", "k.v": "v|a", "k.": "|b"}), [Failed, Failed]),
        (json!({&kinds[0]: "h100|a", &kinds[1]: "l4|b", "k": "v|a"}), [Failed, Failed]),
        (json!({"k": "v|a"}), [Other; 2]),
        (json!({GPU: "h100|a (+1 more)", "k": "v|a"}), [Other; 2]),
        (json!({GPU: "h100|a", "k": "v|c (+1 more)"}), [Other; 2]),
        (json!({GPU: "h100|a", "k.v": "v|a"}), [Other; 2]),
        (json!({GPU: "h100|a", "k.v": "v|a", "k.w": "w|a"}), [Other; 2]),
        (json!({GPU: "h100|a", "k": "v"}), [Other; 2]),
    ] {
        assert_eq!(verdicts(json!({"data": data})), expected, "{data}");
    }
}

#[test]
fn items_are_preferred() {
    for (data, expected) in [
        (json!({"node-count": 1, "truncated": false, "node-list": "c"}), [Failed, Passed]),
        (json!({"node-count": 1, "node-list-ref": "k.v"}), [Passed, Failed]),
        (json!({"truncated": true, "node-list": "a"}), [Other; 2]),
        (json!({"node-count": 2, "node-list": "a"}), [Other; 2]),
        (json!({"node-list-ref": "absent"}), [Other; 2]),
    ] {
        let items = json!([
            {"context": {"key": GPU, "value": "h100"}, "data": {"node-list": "a"}},
            {"context": {"key": "k", "value": "v"}, "data": data},
        ]);
        assert_eq!(verdicts(json!({"data": {"k.v": "v|a"}, "items": items})), expected, "{data}");
    }
}

#[test]
fn written_labels_read_back_even_where_their_names_collide() {
    let labels = NodesByLabel::from([
        (GPU, [("h100", vec!["a", "b"])].into()),
        ("k", [("", vec!["a", "b"]), ("v", vec!["c"])].into()),
        ("k.v", [("v", vec!["a", "b"])].into()),
    ]);
    let written = |most| {
        let mut snapshot = Snapshot::default();
        snapshot.add_node_labels(&labels, most);
        Snapshot::parse("s", testrig_core::yaml::to_string(&snapshot).unwrap().as_bytes()).unwrap()
    };
    let status = |rule, most| LabelRule::parse(rule).unwrap().evaluate(&written(most)).status;
    assert_eq!(["k=", "k.v=v", "k=v"].map(|rule| status(rule, 2)), [Passed, Passed, Failed]);
    assert_eq!(status("k=", 1), Other);
    let values = Vec::from_iter(written(1).values().map(|(path, it)| format!("{path}: {it}")));
    assert_eq!(values[1..], ["NodeTopology.label.k.: |a (+1 more)", "NodeTopology.label.k.v: v|c"]);
}

#[test]
fn any_other_form_is_refused() {
    for rule in ["k", "!k=v", "k==v", "k!=v", ">= 1", "!", "=v", "k=v || k=w", "A.b/c=d", "k=-v"] {
        let recipe =
            json!({"constraints": [{"name": "NodeTopology.gpu-nodes.label", "value": rule}]});
        let problems = Recipe::parse("r", recipe.to_string().into()).unwrap_err();
        assert!(problems[0].message.contains("KEY=VALUE or !KEY"), "{rule}");
    }
}

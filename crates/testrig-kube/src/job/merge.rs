//! Merges a `podTemplate` into a pod.

use serde_json::Value;

/// Maps merge by key, and null removes a key. In lists an item merges with the one of its `name`
/// and is otherwise added; lists of plain values replace.
pub(super) fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(base), Value::Array(patch)) if patch.iter().all(Value::is_object) => {
            // One volume may be mounted in several places.
            let identity = |item: &Value| item.get("mountPath").or(item.get("name")).cloned();
            for item in patch {
                let same = |other: &&mut Value| {
                    identity(item).is_some() && identity(other) == identity(item)
                };
                match base.iter_mut().find(same) {
                    Some(same) => merge(same, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, patch) => *base = patch.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_items_merge_and_others_are_added() {
        let mut base =
            json!({"c": [{"name": "a", "x": 1, "args": ["1"]}], "t": [{"key": "k"}], "gone": 1});
        let patch = json!({
            "c": [{"name": "a", "y": 2, "args": ["2"]}, {"name": "b"}],
            "t": [{"key": "l"}],
            "gone": null,
        });
        merge(&mut base, &patch);
        let expected = json!({
            "c": [{"name": "a", "x": 1, "y": 2, "args": ["2"]}, {"name": "b"}],
            "t": [{"key": "k"}, {"key": "l"}],
        });
        assert_eq!(base, expected);
    }
}

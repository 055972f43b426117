use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

fn open(text: &str) -> Value {
    parse("f", text.as_bytes()).unwrap()[0].read("f").unwrap()
}

fn refusal(text: &str) -> String {
    parse("f", text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn text_fields_keep_their_spelling() {
    let documents = parse("f", b"a: 22.10\nb: no\nc: 0x1F\nd: True\ne:\nf: ~\ng: ''").unwrap();
    let map: BTreeMap<String, String> = documents[0].read("f").unwrap();
    assert_eq!(map.values().collect::<Vec<_>>(), ["22.10", "no", "0x1F", "True", "", "~", ""]);
}

#[test]
fn open_content_is_typed_without_ruining_identifiers() {
    assert_eq!(
        open("[1, -2.5, true, null, no, 012345678901, '3', !!str 4, 123456789012345678901234]"),
        json!([1, -2.5, true, null, "no", "012345678901", "3", "4", "123456789012345678901234"])
    );
}

#[test]
fn files_as_people_save_them_read_alike() {
    let expected = json!({"a": "x\ny\n", "b": [1]});
    for text in [
        "\u{feff}a: |\r\n  x\r\n  y\r\nb: [1]\r\n",
        "---\n# nothing\n---\na: \"x\\ny\\n\" # comment\nb:\n- 1\n...\n---\n",
        "{\n\t\"a\": \"x\\ny\\n\",\n\t\"b\":[1]\n}",
    ] {
        assert_eq!(open(text), expected, "{text:?}");
    }
}

#[test]
fn own_keys_win_over_merged_ones() {
    let merged = open("a: &a {x: 1, y: 1}\nb: {<<: [*a, {x: 3, z: 3}], y: 2}");
    assert_eq!(merged["b"], json!({"x": 1, "y": 2, "z": 3}));
}

#[test]
fn refusals_point_at_the_line() {
    assert!(refusal("a: 1\na: 2").starts_with("f:2:1: `a` appears twice"));
    assert!(refusal("a: 1\nb: [").starts_with("f:2:"));
    assert!(refusal("a: &a [*a]").contains("alias"));
    assert!(refusal(&format!("{}{}", "[".repeat(70), "]".repeat(70))).contains("64 levels"));
}

#[test]
fn an_unquoted_operator_is_never_dropped() {
    for text in ["a: != rhel", "a: !=rhel", "a: ! grep x", "a: [!Ref b]", "a: >= 1.2"] {
        assert!(refusal(text).contains("quotes"), "{text}");
    }
}

#[test]
fn alias_expansion_is_bounded() {
    let mut text = String::from("a0: &a0 [x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 8].join(", ");
        text += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    assert!(refusal(&text).contains("aliases expanded"));
}

#[test]
fn a_packed_tree_keeps_its_positions_and_spelling() {
    let text = "a: &x [1, '1', {é: ~, '': []}]\nb:\n  <<: {c: *x}\n  d: |\n    two\n    lines\n";
    let mut tree = parse("f", text.as_bytes()).unwrap().remove(0);
    tree.get_mut("b").unwrap().position.in_defaults = true;
    assert_eq!(Packed::new(&tree).unpack(), tree);
}

//! A Test on each node.

use std::collections::BTreeMap;

use testrig_core::nodes::Node;
use testrig_core::outcome::Status;
use testrig_core::suite::{Request, Suite};

use super::{Find, assert_one, document, load, load_files, problems, test};

fn cluster() -> BTreeMap<String, Node> {
    let node = |system: &str, gpu: &str| Node {
        labels: [("kubernetes.io/os".into(), system.into()), ("gpu".into(), gpu.into())].into(),
        ..Node::default()
    };
    let taints =
        ["gpu", "node.kubernetes.io/unreachable"].map(|it| (it.into(), "NoExecute".into()));
    let nodes = [
        ("a.example", Node { taints: taints.into(), ..node("linux", "true") }),
        ("b", Node { is_cordoned: true, ..node("linux", "true") }),
        (
            "c",
            Node { is_cordoned: true, ailment: Some("no word".into()), ..node("linux", "false") },
        ),
        ("d", node("windows", "false")),
    ];
    nodes.map(|(name, node)| (name.into(), node)).into()
}

fn on_cluster(text: &str) -> Suite {
    let nodes = Some(cluster().into_iter().map(|(name, node)| (name, node.labels)).collect());
    load_files(&[("s.yaml", text)], &Request { nodes, ..Request::default() }).unwrap()
}

#[test]
fn nodes_are_the_last_axis_of_a_matrix() {
    let first = r#"nodes: {selector: {gpu: true}}, matrix: {size: [s, l]},
        agent: {script: x, args: ["${matrix.node.name}"]}"#;
    let text = document("Test", "first", first)
        + &test("then", "nodes: {selector: 'gpu notin (false)'}, dependsOn: [first]");
    let suite = on_cluster(&text);
    assert_eq!(suite.names().len(), 6);
    assert_eq!(suite.needs("then-b"), ["first-s-b", "first-l-b"]);
    let object = suite.get("first-l-a-example");
    assert_eq!((object.node(), &*object.agent().args[0]), (Some("a.example"), "a.example"));
    assert_eq!(load(&text).unwrap().names(), ["first-s-local", "first-l-local", "then-local"]);
}

#[test]
fn a_test_that_its_node_cannot_take_has_its_verdict_by_name() {
    let mut suite = on_cluster(&(test("t", "nodes: {}") + &test("u", "nodes: {selector: {a: b}}")));
    let (plan, mut nodes) = (suite.plan.clone(), cluster());
    suite.plan = plan.on_nodes(&nodes, true).on_nodes(&nodes, true);
    for (name, status, message) in [
        ("t-b", Status::Skipped, "The node b is cordoned"),
        ("t-c", Status::Other, "The node c is not Ready: no word"),
        ("t-d", Status::Skipped, "The node d runs windows"),
        ("u-none", Status::Other, "No node matched a=b"),
    ] {
        let verdict = suite.get(name).preset.as_ref().unwrap();
        assert!(verdict.status == status && verdict.message.starts_with(message), "{verdict:?}");
        assert!(suite.get(name).lacks_its_node());
    }
    assert_eq!(suite.names(), ["t-a-example"]);
    let tolerations = &suite.get("t-a-example").agent().tolerations;
    assert_eq!(Vec::from_iter(tolerations.iter().map(|it| it.key.as_deref())), [Some("gpu")]);

    nodes.remove("a.example");
    suite.plan = plan.on_nodes(&nodes, true);
    assert_eq!(suite.get("t-a-example").preset.as_ref().unwrap().status, Status::Other);
}

#[test]
fn mistakes_in_nodes_are_named() {
    for (more, cause) in [
        ("nodes: all", "`nodes` is `{}` for all"),
        ("nodes: {gpu: true}", "`nodes` is `{}` for all"),
        ("nodes: {selector: null}", "`nodes` is `{}` for all"),
        ("nodes: {selector: 'a b'}", "`selector`: `a b` is none of"),
        ("nodes: {selector: '${params.empty}'}", "`selector`"),
        ("nodes: {}, matrix: {node: [a]}", "which `matrix` has too"),
        ("nodes: {}, gang: {size: 2, spread: true}", "cannot `spread`"),
    ] {
        assert_one(&problems(&[test("t", more)]), "s.yaml:1", cause);
    }
}

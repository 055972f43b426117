//! Lays a Suite's `defaults` under each object's `spec`.

use super::document::{Document, Kind};
use crate::yaml::{Content, Node};

/// The defaults for objects of one `kind`, as a document that has only a `spec`.
pub(super) fn of(suite: &Document, kind: Kind) -> Option<Node> {
    let field = if kind == Kind::Test { "test" } else { "resource" };
    let suite = suite.tree.unpack();
    let spec = suite.get("spec")?.get("defaults")?.get(field).filter(|it| !it.is_null())?;
    let position = spec.position;
    let key = Node { position, content: Content::Scalar { text: "spec".into(), plain: true } };
    let mut document = Node { position, content: Content::Map(vec![(key, spec.clone())]) };
    document.walk_mut(&mut |node| node.position.in_defaults = true);
    Some(document)
}

pub(super) fn lay_under(document: &mut Node, defaults: &Node) {
    merge(document, defaults);
    // A built-in agent has to run in an image with its own tools.
    if let Some(agent) = document.get_mut("spec").and_then(|spec| spec.get_mut("agent"))
        && agent.get("uses").is_some_and(|uses| !uses.is_null())
        && agent.get("image").is_some_and(|image| image.position.in_defaults)
    {
        agent.take("image");
    }
}

/// Anything but a map replaces its default, so null removes that.
fn merge(own: &mut Node, defaults: &Node) {
    let Content::Map(entries) = &mut own.content else { return };
    let mut merged = Vec::new();
    for (key, default) in defaults.entries() {
        match entries.iter().position(|(name, _)| name.text() == key.text()) {
            Some(place) => {
                let (key, mut value) = entries.remove(place);
                merge(&mut value, default);
                merged.extend((!value.is_null()).then_some((key, value)));
            }
            None => merged.push((key.clone(), default.clone())),
        }
    }
    merged.append(entries);
    *entries = merged;
}

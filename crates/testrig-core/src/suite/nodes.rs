//! A Test's `nodes`.

use std::collections::BTreeMap;

use super::document::Document;
use crate::nodes::Labelled;
use crate::problem::Problem;
use crate::selector::Selector;
use crate::yaml::{Content, Node};

/// The one node of a run that has no cluster.
const LOCAL: &str = "local";
/// What stands for a node where none matches.
const NONE: &str = "none";

/// The values of the axis `node`.
pub(super) struct Chosen {
    pub names: Vec<String>,
    /// The selector, if it matches no node.
    pub unmatched: Option<String>,
}

impl Chosen {
    /// `all` is nothing where there is no cluster.
    pub fn read(
        document: &Document,
        field: &Node,
        all: Option<&Labelled>,
    ) -> Result<Self, Problem> {
        let shape = "`nodes` is `{}` for all nodes, or `{selector: {LABEL: VALUE}}`";
        let refuse = |at: &Node, message: &str| document.problem(at.position, message);
        let is_known = |(key, _): &(Node, Node)| key.text() == Some("selector");
        if !matches!(field.content, Content::Map(_)) {
            return Err(refuse(field, shape));
        } else if let Some((key, _)) = field.entries().iter().find(|it| !is_known(it)) {
            return Err(refuse(key, shape));
        }
        let text = match field.get("selector") {
            None => None,
            // An empty one is more likely a parameter that went missing than a wish for all nodes.
            Some(given) if given.is_null() => return Err(refuse(given, shape)),
            Some(given) => match given.text() {
                Some(text) => Some(text.to_owned()),
                None => as_text(&given.read(&document.file)?),
            },
        };
        let at = field.get("selector").unwrap_or(field);
        let selector = text.map(|text| text.parse::<Selector>()).transpose();
        let selector = selector.map_err(|message| refuse(at, &format!("`selector`: {message}")))?;
        let Some(all) = all else { return Ok(Self { names: vec![LOCAL.into()], unmatched: None }) };
        let matching = all.iter().filter(|(_, it)| selector.as_ref().is_none_or(|s| s.matches(it)));
        let names = Vec::from_iter(matching.map(|(name, _)| name.clone()));
        if !names.is_empty() {
            return Ok(Self { names, unmatched: None });
        }
        let unmatched = Some(selector.map_or("`nodes`".into(), |it| it.to_string()));
        Ok(Self { names: vec![NONE.into()], unmatched })
    }
}

fn as_text(labels: &BTreeMap<String, String>) -> Option<String> {
    let pairs = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
    (!pairs.is_empty()).then(|| pairs.join(","))
}

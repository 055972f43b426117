//! `NodeTopology.label` in a snapshot, and the constraint on GPU nodes that is read from it.

use std::collections::{BTreeMap, BTreeSet};

use testrig_core::names::{is_dns_subdomain, is_label_key, is_label_value};
use testrig_core::outcome::Verdict;
use testrig_core::problem::excerpt;

use crate::snapshot::{Item, Subtype};
use crate::{Reading, Readings, Snapshot};

/// The constraint that a [`LabelRule`] is the value of.
pub(crate) const CONSTRAINT: &str = "NodeTopology.gpu-nodes.label";
/// GKE puts it on each GPU node, with the accelerator's name.
pub const GKE_ACCELERATOR_LABEL: &str = "cloud.google.com/gke-accelerator";
const TYPE: &str = "NodeTopology";
const SUBTYPE: &str = "label";
const NAMED_NODES: usize = 5;

/// The names of the nodes that have a label, by its key and then its value.
pub type NodesByLabel<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Vec<&'a str>>>;

impl Snapshot {
    /// Adds `NodeTopology.label`, with up to `most` nodes in each list.
    pub fn add_node_labels(&mut self, labels: &NodesByLabel, most: usize) {
        let mut subtype = Subtype { subtype: SUBTYPE.into(), ..Subtype::default() };
        for (&key, values) in labels {
            for (&value, nodes) in values {
                let mut list = nodes[..nodes.len().min(most)].join(",");
                if nodes.len() > most {
                    list += &format!(" (+{} more)", nodes.len() - most);
                }
                let name = if values.len() > 1 { format!("{key}.{value}") } else { key.into() };
                // The label `a.b` and the value `b` of the label `a` can come to one name.
                let (field, text) = if subtype.data.contains_key(&name) {
                    ("node-list", list)
                } else {
                    subtype.data.insert(name.clone(), Reading::Text(format!("{value}|{list}")));
                    ("node-list-ref", name)
                };
                let data = [
                    ("node-count", Reading::Count(nodes.len())),
                    ("truncated", Reading::Flag(nodes.len() > most)),
                    (field, Reading::Text(text)),
                ];
                subtype.items.push(Item {
                    context: [("key".into(), key.into()), ("value".into(), value.into())].into(),
                    data: data.into_iter().map(|(name, it)| (name.to_owned(), it)).collect(),
                });
            }
        }
        self.add_subtype(TYPE, subtype);
    }

    /// The value of the label `key`, by node. An error completes "the snapshot ...".
    fn label_values(&self, key: &str) -> Result<BTreeMap<String, String>, String> {
        let mut subtypes = self.subtypes(TYPE, SUBTYPE).peekable();
        subtypes.peek().ok_or(format!("has no `{TYPE}.{SUBTYPE}`"))?;
        let mut values = BTreeMap::new();
        for subtype in subtypes {
            let lists = match subtype.items.is_empty() {
                true => lists_in_data(&subtype.data, key),
                false => lists_in_items(subtype, key),
            };
            for (value, nodes) in lists.map_err(|flaw| format!("has {flaw} for the label {key}"))? {
                for node in nodes {
                    if values.insert(node.clone(), value.clone()).is_some_and(|it| it != value) {
                        return Err(format!("gives node {node} two values of the label {key}"));
                    }
                }
            }
        }
        Ok(values)
    }
}

/// Each value of a label with its nodes, or the flaw in them.
type Lists = Result<Vec<(String, Vec<String>)>, &'static str>;
const CUT: &str = "a truncated list of nodes";
const AMBIGUOUS: &str = "an ambiguous list of nodes";

fn lists_in_items(subtype: &Subtype, key: &str) -> Lists {
    let text = |readings: &Readings, name: &str| readings.get(name).map(Reading::to_string);
    let of_key = subtype.items.iter().filter(|it| text(&it.context, "key").as_deref() == Some(key));
    of_key
        .map(|item| {
            let value = text(&item.context, "value").unwrap_or_default();
            let referred = || {
                let entry = text(&subtype.data, &text(&item.data, "node-list-ref")?)?;
                Some(entry.strip_prefix(&value)?.strip_prefix('|')?.to_owned())
            };
            let nodes = nodes(&text(&item.data, "node-list").or_else(referred).ok_or(AMBIGUOUS)?)?;
            if text(&item.data, "truncated").is_some_and(|it| !it.eq_ignore_ascii_case("false")) {
                return Err(CUT);
            }
            match text(&item.data, "node-count") {
                Some(count) if count != nodes.len().to_string() => Err(AMBIGUOUS),
                _ => Ok((value, nodes)),
            }
        })
        .collect()
}

fn lists_in_data(data: &Readings, key: &str) -> Lists {
    let (mut plain, mut suffixed) = (Vec::new(), Vec::new());
    for (name, entry) in data {
        let Some(suffix) = name.strip_prefix(key) else { continue };
        let entry = entry.to_string();
        match entry.split_once('|') {
            Some((value, list)) if suffix.is_empty() => plain.push((value.into(), nodes(list)?)),
            Some((value, list)) if suffix.strip_prefix('.') == Some(value) => {
                suffixed.push((value.to_owned(), nodes(list)?));
            }
            None if suffix.is_empty() => return Err(AMBIGUOUS),
            _ => {}
        }
    }
    // `KEY.VALUE` is used for two values or more, and then `KEY` is not. Else it may be another label.
    match (plain.len(), suffixed.len()) {
        (_, 0) => Ok(plain),
        (0, 2..) => Ok(suffixed),
        _ => Err(AMBIGUOUS),
    }
}

fn nodes(list: &str) -> Result<Vec<String>, &'static str> {
    if list.contains("(+") {
        return Err(CUT);
    }
    let node = |name: &str| is_dns_subdomain(name.trim()).then(|| name.trim().to_owned());
    list.split(',').map(node).collect::<Option<_>>().ok_or(AMBIGUOUS)
}

/// `KEY=VALUE`, which every GPU node must have, or `!KEY`, which none may.
pub(crate) struct LabelRule<'a> {
    key: &'a str,
    value: Option<&'a str>,
}

impl<'a> LabelRule<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let text = text.trim();
        let absent = text.strip_prefix('!').map(|key| Self { key, value: None });
        absent
            .or_else(|| text.split_once('=').map(|(key, value)| Self { key, value: Some(value) }))
            .filter(|rule| is_label_key(rule.key) && rule.value.is_none_or(is_label_value))
            .ok_or_else(|| {
                format!(
                    "`{CONSTRAINT}` takes a label as KEY=VALUE or !KEY, not `{}`",
                    excerpt(text)
                )
            })
    }

    pub fn evaluate(&self, snapshot: &Snapshot) -> Verdict {
        let key = self.key;
        let expected = match self.value {
            Some(value) => format!("Expected `{key}={value}` on every GPU node"),
            None => format!("Expected `{key}` on no GPU node"),
        };
        let read =
            || Ok((snapshot.label_values(GKE_ACCELERATOR_LABEL)?, snapshot.label_values(key)?));
        let (gpu_nodes, values) = match read() {
            Ok((gpu_nodes, _)) if gpu_nodes.is_empty() => {
                let lack = format!("no node with the label {GKE_ACCELERATOR_LABEL}");
                return Verdict::other(format!("{expected}, but the snapshot has {lack}"));
            }
            Ok(read) => read,
            Err::<_, String>(flaw) => {
                return Verdict::other(format!("{expected}, but the snapshot {flaw}"));
            }
        };
        let differs = |node: &&str| values.get(*node).map(String::as_str) != self.value;
        let others = BTreeSet::from_iter(gpu_nodes.keys().map(String::as_str).filter(differs));
        let total = gpu_nodes.len();
        if others.is_empty() {
            let message = format!("{expected}, and {total} of {total} are so");
            return Verdict { message, ..Verdict::passed() };
        }
        let names = Vec::from_iter(others.iter().copied().take(NAMED_NODES)).join(", ");
        Verdict::failed(format!("{expected}, but {} of {total} differ: {names}", others.len()))
    }
}

//! Where the pods that a validator creates may run: `--node-selector` and `--toleration`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use testrig_core::manifest;

/// One `KEY=VALUE` of a node selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeLabel {
    pub key: String,
    pub value: String,
}

impl FromStr for NodeLabel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((key, value)) if is_plain_key(key) && is_plain(value) => {
                Ok(Self { key: key.to_owned(), value: value.to_owned() })
            }
            _ => Err(format!("`{text}` is not a node label; write KEY=VALUE")),
        }
    }
}

/// `KEY=VALUE:Effect`, `KEY:Effect` for any value, or `*` for every taint.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Toleration {
    /// Whether it lets a pod onto a node with this taint.
    pub fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        [(&self.key, key), (&self.value, value), (&self.effect, effect)]
            .iter()
            .all(|(own, taint)| own.as_deref().is_none_or(|own| own == *taint))
    }

    /// As a pod's spec has it.
    pub fn for_pod(&self) -> manifest::Toleration {
        let Self { key, value, effect } = self.clone();
        let operator = Some(if value.is_some() { "Equal" } else { "Exists" }.to_owned());
        manifest::Toleration { key, operator, value, effect, toleration_seconds: None }
    }
}

impl FromStr for Toleration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::default());
        }
        let (taint, effect) = text.rsplit_once(':').unwrap_or((text, ""));
        let (key, value) = taint.split_once('=').unwrap_or((taint, ""));
        let known = ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
        if !known || !is_plain_key(key) || !is_plain(value) {
            return Err(format!(
                "`{text}` is not a toleration; write KEY=VALUE:Effect or KEY:Effect, \
                 where Effect is NoSchedule, PreferNoSchedule or NoExecute"
            ));
        }
        Ok(Self {
            key: Some(key.to_owned()),
            value: (!value.is_empty()).then(|| value.to_owned()),
            effect: Some(effect.to_owned()),
        })
    }
}

impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.key, &self.value, &self.effect) {
            (Some(key), Some(value), Some(effect)) => write!(f, "{key}={value}:{effect}"),
            (Some(key), None, Some(effect)) => write!(f, "{key}:{effect}"),
            _ => f.write_str("*"),
        }
    }
}

fn is_plain_key(key: &str) -> bool {
    key.splitn(2, '/').all(|part| !part.is_empty() && is_plain(part))
}

/// Free of the variables' separators. Kubernetes judges the rest.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A node selector and tolerations, which reach a validator as two variables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
}

impl Placement {
    pub fn new(labels: Vec<NodeLabel>, tolerations: Vec<Toleration>) -> Self {
        let node_selector = labels.into_iter().map(|label| (label.key, label.value)).collect();
        Self { node_selector, tolerations }
    }

    /// Reads the values of `AICR_NODE_SELECTOR` and `AICR_TOLERATIONS`.
    pub fn from_variables(node_selector: &str, tolerations: &str) -> Result<Self, String> {
        Ok(Self::new(parse_list(node_selector)?, parse_list(tolerations)?))
    }

    pub(crate) fn node_selector_variable(&self) -> String {
        let pairs: Vec<_> = self.node_selector.iter().map(|(k, v)| format!("{k}={v}")).collect();
        pairs.join(",")
    }

    pub(crate) fn tolerations_variable(&self) -> String {
        self.tolerations.iter().map(Toleration::to_string).collect::<Vec<_>>().join(",")
    }

    /// Whether a node with these `labels` is among the chosen.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    /// As in AICR, giving no toleration allows every taint: GPU nodes are usually tainted.
    pub fn allows(&self, key: &str, value: &str, effect: &str) -> bool {
        self.tolerations.is_empty()
            || self.tolerations.iter().any(|own| own.tolerates(key, value, effect))
    }
}

fn parse_list<T: FromStr<Err = String>>(text: &str) -> Result<Vec<T>, String> {
    text.split(',').filter(|item| !item.is_empty()).map(str::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placement_survives_its_variables() {
        let (selector, tolerations) = ("a.io/pool=gpu,empty=", "team=ml:NoSchedule,x:NoExecute,*");
        let placement = Placement::from_variables(selector, tolerations).unwrap();
        assert_eq!(placement.node_selector_variable(), selector);
        assert_eq!(placement.tolerations_variable(), tolerations);
        assert!(placement.tolerations[0].tolerates("team", "ml", "NoSchedule"));
        assert!(!placement.tolerations[0].tolerates("team", "web", "NoSchedule"));
        assert!(placement.tolerations[1].tolerates("x", "anything", "NoExecute"));
    }

    #[test]
    fn what_would_corrupt_a_variable_is_refused() {
        for text in ["pool", "=gpu", "a=b,c=d", "a=b c", "a/b/c=d"] {
            assert!(text.parse::<NodeLabel>().is_err(), "{text}");
        }
        for text in ["a=b", "a=b:Never", ":NoSchedule", "a=b,c:NoSchedule"] {
            assert!(text.parse::<Toleration>().is_err(), "{text}");
        }
    }
}

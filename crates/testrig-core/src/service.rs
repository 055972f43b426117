//! Resources that are servers.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::Period;
use crate::object::{Object, Spec};

/// How a service's own steps name its port.
pub const PORT_TEMPLATE: &str = "${self.port}";
const DEFAULT_READY_TIMEOUT: Period = Period::from_secs(120);

/// Makes a Resource a server: its `script`, `command` or entrypoint runs while it is needed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// Shell text, repeated in its container until it succeeds. Without it, `port` must accept a connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// How long it may take to get ready; 2m by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_timeout: Option<Period>,
    /// The port that it listens on. By default testrig picks a free one, which is `TESTRIG_PORT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<NonZeroU16>,
    /// Shell text, run once in its container when it is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
}

impl Service {
    /// How long it may take to get ready, or the default.
    pub fn ready_timeout(&self) -> Period {
        self.ready_timeout.unwrap_or(DEFAULT_READY_TIMEOUT)
    }
}

/// `objects` for one machine, on which services with the same fixed port conflict. Nothing if no
/// two have one.
pub fn taking_turns(objects: &[Object]) -> Option<Vec<Object>> {
    let port = |object: &Object| object.service()?.port;
    let mut users = BTreeMap::<_, Vec<&String>>::new();
    for object in objects {
        port(object).into_iter().for_each(|it| users.entry(it).or_default().push(&object.name));
    }
    users.values().find(|names| names.len() > 1)?;
    let with_rivals = |object: &Object| {
        let rivals = port(object).into_iter().flat_map(|port| &users[&port]);
        let mut changed = object.clone();
        if let Spec::Resource(spec) = &mut changed.spec {
            let earlier = rivals.take_while(|&&name| *name != object.name);
            spec.conflicts_with.extend(earlier.map(|&name| name.clone()));
        }
        changed
    };
    Some(objects.iter().map(with_rivals).collect())
}

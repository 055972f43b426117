//! What destroy needs to know of an apply, however that ended.
//!
//! OpenTofu writes its state when it ends or is interrupted, and otherwise at most every 20
//! seconds. After a SIGKILL the state therefore lacks the newest resources. The ledger also notes
//! each one that the apply reports, so that destroy can put them back.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context as _, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::workspace::Workspace;
use crate::agents::shared::items;
use crate::agents::shared::tool::log;
use crate::agents::shared::values::{Base64, encode};

const FORMAT: u32 = 1;
/// A larger module is read from its folder again, which leaves the outputs' room to the state.
const MODULE_LIMIT: usize = 128 * 1024;
/// This type of resource exists nowhere but in the state.
const STATE_ONLY: &str = "terraform_data";

#[derive(Serialize, Deserialize)]
pub struct Ledger {
    format: u32,
    /// The packed `directory`, so that destroy works after it has changed or gone.
    module: Option<String>,
    /// The providers that the create chose, which destroy must use too.
    pub lock_file: Option<String>,
    pub state: Option<Value>,
    /// Resources that the apply has begun, by address, for as long as `state` may lack them.
    begun: BTreeMap<String, Begun>,
    /// The planned arguments of each `terraform_data`, which an import cannot find out.
    arguments: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Begun {
    kind: String,
    /// Known once it is complete.
    id: Option<String>,
}

/// A [`Ledger`] as one opaque string. testrig masks every string inside a sensitive output, and
/// an open state has words such as `id` among them.
#[derive(Serialize, Deserialize)]
pub struct Sealed(String);

impl Sealed {
    pub fn open(self) -> Result<Ledger> {
        let bytes = Base64::parse(&self.0.into())?.0;
        let ledger: Ledger = serde_json::from_reader(GzDecoder::new(&bytes[..]))
            .context("the saved state is damaged")?;
        ensure!(ledger.format == FORMAT, "the state was saved by another version of testrig");
        Ok(ledger)
    }
}

impl Ledger {
    pub fn new(module: Option<&[u8]>, plan: &Value) -> Self {
        let is_small = |module: &&[u8]| gzip(module).is_ok_and(|it| it.len() <= MODULE_LIMIT);
        let arguments = items(&plan["resource_changes"])
            .filter(|change| change["type"] == STATE_ONLY)
            .filter_map(|it| {
                Some((it["address"].as_str()?.to_owned(), it["change"]["after"].clone()))
            })
            .collect();
        let module = module.filter(is_small).map(encode);
        Self {
            format: FORMAT,
            module,
            lock_file: None,
            state: None,
            begun: BTreeMap::new(),
            arguments,
        }
    }

    pub fn seal(&self) -> Result<Sealed> {
        Ok(Sealed(encode(gzip(&serde_json::to_vec(self)?)?)))
    }

    pub fn module(&self) -> Result<Option<Vec<u8>>> {
        self.module.as_deref().map(|text| Ok(Base64::parse(&text.into())?.0)).transpose()
    }

    /// Takes note of one line of `apply -json`, and says whether it changed anything.
    pub fn note(&mut self, event: &Value) -> bool {
        let hook = &event["hook"];
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let is_news = hook["action"] == "create"
            && (event["type"] == "apply_start" || event["type"] == "apply_complete");
        let Some(address) = text(&hook["resource"]["addr"]).filter(|_| is_news) else {
            return false;
        };
        let kind = text(&hook["resource"]["resource_type"]).unwrap_or_default();
        self.begun.insert(address, Begun { kind, id: text(&hook["id_value"]) });
        true
    }

    /// The apply ended by itself, so its state is complete.
    pub fn settle(&mut self) {
        self.begun.clear();
        self.arguments.clear();
    }

    /// Gives a new workspace the saved state, and imports the resources that this lacks.
    pub fn restore(&mut self, workspace: &Workspace) -> Result<()> {
        if let Some(state) = &self.state {
            workspace.set_state(state)?;
            if !self.begun.is_empty() {
                for recorded in workspace.run(&["state", "list"])?.lines() {
                    self.begun.remove(recorded);
                }
            }
        }
        for (address, begun) in std::mem::take(&mut self.begun) {
            match begun.id.as_ref().map(|id| self.import(workspace, &address, id)) {
                Some(Ok(())) => log(format!("Recovered {address}, which the state lacked")),
                None if begun.kind == STATE_ONLY => {}
                failed => {
                    failed.and_then(Result::err).iter().for_each(|error| log(format!("{error:#}")));
                    self.begun.insert(address, begun);
                }
            }
        }
        self.state = workspace.state();
        Ok(())
    }

    /// What may exist although no state describes it.
    pub fn untracked(&self) -> Vec<String> {
        let describe = |(address, begun): (&String, &Begun)| match &begun.id {
            Some(id) => format!("{address} (id {id})"),
            None => address.clone(),
        };
        self.begun.iter().map(describe).collect()
    }

    /// A line for each resource, without its attributes, which may be secret.
    pub fn inventory(&self) -> String {
        let mut lines = String::new();
        let resources = self.state.iter().flat_map(|state| items(&state["resources"]));
        for resource in resources.filter(|it| it["mode"] == "managed") {
            let address =
                ["module", "type", "name"].into_iter().filter_map(|it| resource[it].as_str());
            let address = Vec::from_iter(address).join(".");
            for instance in items(&resource["instances"]) {
                let index =
                    instance.get("index_key").map(|it| format!("[{it}]")).unwrap_or_default();
                let status = instance["status"].as_str().unwrap_or("made");
                lines += &format!("{address}{index}  {status}\n");
            }
        }
        lines.extend(self.begun.keys().map(|address| format!("{address}  begun\n")));
        lines
    }

    fn import(&self, workspace: &Workspace, address: &str, id: &str) -> Result<()> {
        match workspace.run(&["import", "-no-color", address, id]) {
            Err(error) if format!("{error:#}").contains("non-existent remote object") => {
                return Ok(());
            }
            imported => imported?,
        };
        let Some(arguments) = self.arguments.get(address) else { return Ok(()) };
        // Its destroy-time provisioners read these through `self`.
        let mut state = workspace.state().context("the import left no state")?;
        let instances =
            list(&mut state, "resources").flat_map(|resource| list(resource, "instances"));
        for instance in instances.filter(|instance| instance["attributes"]["id"] == id) {
            for (key, from) in
                [("input", "input"), ("output", "input"), ("triggers_replace", "triggers_replace")]
            {
                let value = &arguments[from];
                if !value.is_null() {
                    instance["attributes"][key] = json!({"value": value, "type": type_of(value)});
                }
            }
        }
        workspace.set_state(&state)
    }
}

fn list<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// A value's type, as the state writes it beside an attribute that may have any.
fn type_of(value: &Value) -> Value {
    match value {
        Value::Bool(_) => "bool".into(),
        Value::Number(_) => "number".into(),
        Value::Null | Value::String(_) => "string".into(),
        Value::Array(items) => json!(["tuple", Vec::from_iter(items.iter().map(type_of))]),
        Value::Object(fields) => {
            json!([
                "object",
                Map::from_iter(fields.iter().map(|(key, it)| (key.clone(), type_of(it))))
            ])
        }
    }
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_untracked_from_its_start_until_the_apply_ends_by_itself() {
        let event = |kind: &str, action: &str, address: &str, id: Option<&str>| {
            let hook = json!({"action": action, "resource": {"addr": address}, "id_value": id});
            json!({"type": kind, "hook": hook})
        };
        let mut ledger = Ledger::new(None, &Value::Null);
        assert!(ledger.note(&event("apply_start", "create", "aws_vpc.a", None)));
        assert!(ledger.note(&event("apply_start", "create", "aws_vpc.b", None)));
        assert!(ledger.note(&event("apply_complete", "create", "aws_vpc.a", Some("vpc-1"))));
        assert!(!ledger.note(&event("apply_start", "read", "data.aws_ami.c", None)));
        let mut ledger = ledger.seal().unwrap().open().unwrap();
        assert_eq!(ledger.untracked(), ["aws_vpc.a (id vpc-1)", "aws_vpc.b"]);
        ledger.settle();
        assert!(ledger.untracked().is_empty());
    }
}

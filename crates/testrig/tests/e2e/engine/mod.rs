//! Running suites: the contract, scheduling, teardown, recovery, secrets and limits.

mod containers;
mod contract;
mod diagnose;
mod expansion;
mod expiry;
mod fencing;
mod full_disk;
mod gangs;
mod input;
mod launching;
mod lost_evidence;
mod recovery;
mod rerunning;
mod reuse;
mod scheduling;
mod secret_variables;
mod secrets;
mod services;
mod stages;
mod teardown;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use testrig_testkit::Rig;

pub(crate) fn manifest(kind: &str, name: &str, spec: Value) -> String {
    let manifest = json!({"apiVersion": "testrig.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    format!("---\n{manifest}\n")
}

pub(crate) fn test(name: &str, spec: Value) -> String {
    manifest("Test", name, spec)
}

pub(crate) fn resource(name: &str, spec: Value) -> String {
    manifest("Resource", name, spec)
}

pub(crate) fn script(name: &str, script: &str) -> String {
    test(name, json!({"agent": {"script": script}}))
}

/// A Test that passes once it has `resource`.
pub(crate) fn needing(name: &str, resource: &str) -> String {
    test(name, json!({"resources": [resource], "agent": {"script": "true"}}))
}

/// What is outside testrig: a folder that steps reach as `$WORLD`, from pods too.
pub(crate) struct World(PathBuf);

impl World {
    const CREATE: &str = r#"echo "create $TESTRIG_NAME" >> "$WORLD/log"
        touch "$WORLD/things/$TESTRIG_ID"
        echo "thing=$TESTRIG_ID" >> "$TESTRIG_OUTPUTS""#;
    const DESTROY: &str = r#"echo "destroy $TESTRIG_NAME" >> "$WORLD/log"
        rm -f "$WORLD/things/$TESTRIG_ID""#;

    pub(crate) fn of(rig: &Rig) -> Self {
        let folder = rig.path("world");
        fs::create_dir_all(folder.join("things")).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    /// `spec` with the folder added to its agent.
    pub(crate) fn reach(&self, mut spec: Value) -> Value {
        spec["agent"]["env"]["WORLD"] = json!(self.0);
        spec["agent"]["podTemplate"] = json!({"spec": {
            "volumes": [{"name": "world", "hostPath": {"path": self.0}}],
            "containers": [{"name": "agent", "volumeMounts": [{"name": "world", "mountPath": self.0}]}],
        }});
        spec
    }

    /// A Resource that is a file. Its own `create` runs after that is made, `destroy` before it goes.
    pub(crate) fn resource(&self, name: &str, mut spec: Value) -> String {
        let own = |field: &str| spec["agent"][field].as_str().unwrap_or_default().to_owned();
        let (create, destroy) = (own("create"), own("destroy"));
        spec["agent"]["create"] = json!(format!("{}\n{create}", Self::CREATE));
        spec["agent"]["destroy"] = json!(format!("{destroy}\n{}", Self::DESTROY));
        resource(name, self.reach(spec))
    }

    pub(crate) fn test(&self, name: &str, spec: Value) -> String {
        test(name, self.reach(spec))
    }

    /// The names of the Resources that exist.
    pub(crate) fn things(&self) -> Vec<String> {
        let ids = fs::read_dir(self.0.join("things")).unwrap();
        let ids = ids.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names = Vec::from_iter(ids.map(|id| id.rsplit_once('-').unwrap().0.to_owned()));
        names.sort();
        names
    }

    pub(crate) fn log(&self) -> Vec<String> {
        fs::read_to_string(self.0.join("log"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    pub(crate) fn put(&self, file: &str) {
        fs::write(self.0.join(file), "").unwrap();
    }
}

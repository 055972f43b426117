//! What is sent to pods through the API: testrig's own programs, and the user's files.
//!
//! These types are part of the stored formats.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::manifest::Agent;
use crate::object::Profile;

/// The key of a part in its Secret.
pub const PART_KEY: &str = "part";
/// The label by which a node tells its architecture.
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
/// Each architecture that testrig runs on, as Kubernetes and as `uname -m` name it.
pub const ARCHITECTURES: [(&str, &str); 2] = [("amd64", "x86_64"), ("arm64", "aarch64")];
/// The volume from which a pod unpacks testrig.
pub const PROGRAMS_VOLUME: &str = "testrig-programs";
/// On a built-in validator's pod: the [`Programs`] for the pods that it starts.
pub const PROGRAMS_ANNOTATION: &str = "testrig.dev/programs";
/// How a step's `command` names testrig, which the wrapper puts on its `PATH`.
pub const TESTRIG: &str = "testrig";

/// Unpacks the program for this node, if its digest is among those in `$0`, and becomes it.
const LAUNCH: &str = r#"machine=$(uname -m)
parts=/testrig-programs/$machine
fail() { echo "$1; pass --testrig-image" >&2; exit 1; }
[ -d "$parts" ] || fail "this build of testrig has no program for $machine"
digest=$(cat "$parts"/* | sha256sum)
case " $0 " in *" ${digest%% *} "*) ;; *) fail "testrig's Secrets do not match their digest" ;; esac
mkdir -p /testrig/bin
cat "$parts"/* | gzip -d >/testrig/bin/new
chmod 755 /testrig/bin/new
mv /testrig/bin/new /testrig/bin/testrig
exec /testrig/bin/testrig "$@""#;

/// Bytes in gzip, cut into immutable Secrets that are named by their digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    /// What it holds, for whoever lists Secrets.
    pub kind: String,
    /// SHA-256 of all the parts.
    pub digest: String,
    pub parts: u8,
}

impl Parcel {
    /// The names of the Secrets that it is stored in, in order.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        (0..self.parts).map(|part| format!("testrig-{}-{:.20}-{part}", self.kind, self.digest))
    }

    /// The sources of a projected volume that has the parts under `prefix`, sorting in order.
    pub fn sources(&self, prefix: &str) -> Vec<Value> {
        let source = |(part, name)| {
            let item = json!({"key": PART_KEY, "path": format!("{prefix}{part:03}")});
            json!({"secret": {"name": name, "items": [item]}})
        };
        self.secrets().enumerate().map(source).collect()
    }
}

/// An agent's `files`, packed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileSet {
    /// Tells its archive from the run's others.
    pub number: usize,
    /// The archive's length.
    pub bytes: u64,
    /// Where the manifest's folder is in the copy, which starts higher if an entry has `..`.
    pub working_folder: PathBuf,
    /// Its copy in the cluster. Without one, it is streamed to each pod.
    pub parcel: Option<Parcel>,
}

/// How much of testrig a pod needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Helper,
    Whole,
}

impl Program {
    /// Nothing for a validator's image, which runs alone.
    pub fn for_step(profile: Profile, agent: &Agent) -> Option<Self> {
        match (profile, agent.command.first()) {
            _ if agent.uses.is_some() => Some(Self::Whole),
            (Profile::Validator, None) => None,
            (Profile::Validator, Some(program)) if program == TESTRIG => Some(Self::Whole),
            _ => Some(Self::Helper),
        }
    }
}

/// testrig as it was sent to a namespace, by architecture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Programs {
    pub helper: BTreeMap<String, Parcel>,
    /// Empty if no step needs it.
    pub whole: BTreeMap<String, Parcel>,
}

/// What a pod needs to run a sent program, in an image that has a shell and busybox's tools.
pub struct Launcher {
    /// It needs a writable `/testrig`, and leaves the program in `/testrig/bin`. Arguments follow.
    pub command: Vec<String>,
    pub volume: Value,
    pub mount: Value,
}

impl Programs {
    /// Of every program, for every architecture.
    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.helper.values().chain(self.whole.values())
    }

    /// The architecture that pods must keep to, unless there are programs for all.
    pub fn only_architecture(&self) -> Option<&str> {
        self.helper.keys().next().filter(|_| self.helper.len() == 1).map(String::as_str)
    }

    /// What a container needs to unpack and start `program`.
    pub fn launcher(&self, program: Program) -> Launcher {
        let parcels = if program == Program::Whole { &self.whole } else { &self.helper };
        let of_machine = |(name, machine)| Some(parcels.get(name)?.sources(&format!("{machine}/")));
        let sources = Vec::from_iter(ARCHITECTURES.into_iter().filter_map(of_machine).flatten());
        let digests = Vec::from_iter(parcels.values().map(|parcel| parcel.digest.as_str()));
        Launcher {
            // The kubelet rewrites `$(…)` and `$$`.
            command: vec!["sh".into(), "-ec".into(), LAUNCH.replace('$', "$$"), digests.join(" ")],
            volume: json!({"name": PROGRAMS_VOLUME, "projected": {"sources": sources}}),
            mount: json!({"name": PROGRAMS_VOLUME, "mountPath": "/testrig-programs", "readOnly": true}),
        }
    }
}

/// What to tell a user whose nodes are of an architecture that was not sent.
pub fn no_program_for(architecture: &str) -> String {
    format!(
        "this build of testrig has no program for {architecture} nodes; use the release archive, \
         which has amd64 and arm64, or pass --testrig-image"
    )
}

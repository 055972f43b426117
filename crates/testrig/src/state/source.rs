//! The manifests that a run was made from. A stored format.
//!
//! The journal has the objects with their parameters filled in, so `rerun --param` needs these.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use testrig_core::format::Format;
use testrig_core::nodes::Labelled;
use testrig_core::plan::Shares;
use testrig_core::selection::{Narrowing, Selection};
use testrig_core::suite::{Loader, Params, Request};
use testrig_step::freight::digest;

use super::RunFolder;

const FORMAT: Format = Format { name: "copy of the manifests", newest: 1 };
const FILE: &str = "source.json";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    version: u32,
    files: Vec<ManifestFile>,
    /// Those that were given, but for the secret ones.
    pub params: BTreeMap<String, String>,
    /// The keys of those.
    pub secret: Vec<String>,
    pub matrix: Narrowing,
    /// Those that `nodes` chose from.
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Labelled>,
    /// Of each `split` that was dealt by durations.
    #[serde(skip_serializing_if = "Shares::is_empty")]
    pub shares: Shares,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ManifestFile {
    name: String,
    /// Nothing for a pipe.
    path: Option<PathBuf>,
    folder: Option<PathBuf>,
    sha256: String,
    /// Nothing if a secret stands in it.
    text: Option<String>,
}

impl ManifestFile {
    pub fn new(
        name: String,
        path: Option<PathBuf>,
        folder: Option<PathBuf>,
        bytes: Vec<u8>,
    ) -> Self {
        Self { name, path, folder, sha256: digest(&bytes), text: String::from_utf8(bytes).ok() }
    }

    fn unchanged_on_disk(&self) -> Option<Vec<u8>> {
        fs::read(self.path.as_ref()?).ok().filter(|bytes| digest(bytes) == self.sha256)
    }
}

impl Source {
    pub fn new(files: Vec<ManifestFile>, request: Request, params: &Params) -> Self {
        let (version, matrix) = (FORMAT.newest, request.selection.matrix);
        let mut source = Self {
            version,
            files,
            params: request.params,
            matrix,
            nodes: request.nodes,
            shares: request.shares,
            secret: Vec::new(),
        };
        for (key, declaration, _) in params.declared().filter(|it| it.1.secret) {
            source.params.remove(key);
            source.secret.push(key.clone());
            let written = declaration.default.iter().chain(&declaration.choices);
            if written.into_iter().any(|value| !value.is_empty()) {
                source.files.iter_mut().for_each(|file| file.text = None);
            }
        }
        source
    }

    pub fn save(&self, folder: &RunFolder) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder.path())?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(folder.path().join(FILE))?;
        let mut out = BufWriter::new(file);
        serde_json::to_writer(&mut out, self)?;
        out.flush()
    }

    /// The error is a clause about the run.
    pub fn of(folder: &RunFolder) -> Result<Self, String> {
        let bytes = fs::read(folder.path().join(FILE));
        let bytes = bytes.map_err(|_| "this state folder has no copy of its manifests")?;
        let damaged = |error| format!("its copy of the manifests is damaged: {error}");
        let stored: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        FORMAT
            .check(stored["version"].as_u64().map_or(0, |it| it.try_into().unwrap_or(u32::MAX)))?;
        serde_json::from_value(stored).map_err(damaged)
    }

    /// What the run was asked, with the `given` parameters over its own and `only` these objects.
    pub fn request(&self, given: BTreeMap<String, String>, only: Vec<String>) -> Request {
        let selection = Selection { only, matrix: self.matrix.clone(), ..Selection::default() };
        Request {
            params: self.params.clone().into_iter().chain(given).collect(),
            selection,
            nodes: self.nodes.clone(),
            defers_secrets: true,
            shares: self.shares.clone(),
        }
    }

    /// The names of the files that are no longer as they were.
    pub fn changed(&self) -> Vec<&str> {
        let has_changed =
            |it: &&ManifestFile| it.path.is_some() && it.unchanged_on_disk().is_none();
        self.files.iter().filter(has_changed).map(|file| file.name.as_str()).collect()
    }

    /// With the files as they were. The error is a clause about the run.
    pub fn loader(&self) -> Result<Loader, String> {
        let mut loader = Loader::default();
        for file in &self.files {
            let bytes = file.text.clone().map(Vec::from).or_else(|| file.unchanged_on_disk());
            let gone = || {
                format!("{} has changed, and no copy is kept beside a secret's default", file.name)
            };
            loader.add(&file.name, file.folder.clone(), &bytes.ok_or_else(gone)?);
        }
        Ok(loader)
    }
}

//! A private copy of the module, with a local state of its own. The user's folder is never
//! written, and the module's own backend, whose state is someone else's, is never used.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use testrig_agent::Context;
use walkdir::WalkDir;

use super::Config;
use crate::agents::shared::scratch::Scratch;
use crate::agents::shared::tool::Tool;

pub const PLAN: &str = "testrig.tfplan";
/// These two are read after the module's own files, by name, and so win over them.
const BACKEND_FILE: &str = "zz_testrig_override.tf.json";
const VARIABLES_FILE: &str = "zz_testrig.auto.tfvars.json";
const LOCK_FILE: &str = ".terraform.lock.hcl";
const STATE_FILE: &str = "testrig.tfstate";

pub struct Workspace<'a> {
    pub tofu: Tool<'a>,
    folder: PathBuf,
    scratch: Scratch,
}

impl<'a> Workspace<'a> {
    /// Lays out the packed `module`, or the inline files, and runs `init`.
    pub fn prepare(
        config: &Config,
        module: Option<&[u8]>,
        lock_file: Option<&str>,
        context: &'a Context,
    ) -> Result<Self> {
        let tofu = Tool::find(&["tofu", "terraform"], context)?
            .env("TF_IN_AUTOMATION", "1")
            .env("TF_INPUT", "0")
            .env("TF_VAR_testrig_id", context.id())
            .envs([("TF_VAR_testrig_expires", context.expires().map(String::from))])
            .envs([("TF_DATA_DIR", None), ("TF_WORKSPACE", None)]);
        let scratch = Scratch::new(context)?;
        let original = config.directory.as_ref().and_then(|it| it.canonicalize().ok());
        let folder =
            mirror(original.as_deref().unwrap_or(Path::new("/module")), &scratch.path("root"))
                .context("cannot prepare a copy of the module")?;
        if let Some(module) = module {
            tar::Archive::new(module).unpack(&folder).context("cannot copy the module")?;
        }
        let backend =
            json!({"terraform": {"backend": {"local": {"path": scratch.path(STATE_FILE)}}}});
        let own = [
            (BACKEND_FILE, backend.to_string()),
            (VARIABLES_FILE, json!(config.variables).to_string()),
        ];
        let given = config.files.iter().map(|(name, text)| (name.as_str(), text.clone()));
        for (name, text) in
            given.chain(own).chain(lock_file.map(|text| (LOCK_FILE, text.to_owned())))
        {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&folder))
                .and_then(|()| fs::write(&path, text))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }

        let workspace = Self { tofu, folder, scratch };
        context.progress("Initialising");
        workspace.run(&["init", "-no-color"])?;
        Ok(workspace)
    }

    pub fn for_cleanup(self) -> Self {
        Self { tofu: self.tofu.for_cleanup(), ..self }
    }

    pub fn args(&self, args: &[&str]) -> Vec<String> {
        let chdir = format!("-chdir={}", self.folder.display());
        [chdir].into_iter().chain(args.iter().map(|&arg| arg.to_owned())).collect()
    }

    /// Runs a command whose output is of no interest unless it fails.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        self.tofu.capture(&self.args(args)).with_context(|| format!("in {}", args[0]))
    }

    /// Saves a plan as [`PLAN`], and gives it as JSON.
    pub fn plan(&self) -> Result<Value> {
        self.run(&["plan", "-no-color", &format!("-out={PLAN}")])?;
        serde_json::from_str(&self.run(&["show", "-json", PLAN])?).context("cannot read the plan")
    }

    /// There is none for a module without providers.
    pub fn lock_file(&self) -> Option<String> {
        fs::read_to_string(self.folder.join(LOCK_FILE)).ok()
    }

    /// The state, unless there is none yet or it is being written.
    pub fn state(&self) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.scratch.path(STATE_FILE)).ok()?).ok()
    }

    pub fn set_state(&self, state: &Value) -> Result<()> {
        self.scratch.write(STATE_FILE, state.to_string()).map(drop)
    }
}

/// Removes the workspace that a killed step left.
pub fn remove(context: &Context) -> Result<()> {
    Scratch::new(context).map(drop)
}

/// A module's files as a tar archive, without what earlier runs of OpenTofu left among them.
pub fn pack(directory: &Path) -> Result<Vec<u8>> {
    let is_source = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !(name == ".git" || name == ".terraform" || name.contains(".tfstate"))
    };
    let pack = || {
        let mut archive = tar::Builder::new(Vec::new());
        for entry in WalkDir::new(directory)
            .min_depth(1)
            .follow_links(true)
            .into_iter()
            .filter_entry(is_source)
        {
            let entry = entry?;
            if entry.file_type().is_file() {
                archive
                    .append_path_with_name(entry.path(), entry.path().strip_prefix(directory)?)?;
            }
        }
        anyhow::Ok(archive.into_inner()?)
    };
    pack().with_context(|| format!("directory: cannot read {}", directory.display()))
}

/// Makes an empty folder under `root` that has, through links, the same surroundings as
/// `original`, so that `source = "../network"` still works.
fn mirror(original: &Path, root: &Path) -> Result<PathBuf> {
    let (mut real, mut copy) = (PathBuf::from("/"), root.to_owned());
    fs::create_dir(&copy)?;
    for name in original.iter().skip(1) {
        for neighbour in fs::read_dir(&real).into_iter().flatten().flatten() {
            if neighbour.file_name() != name {
                symlink(neighbour.path(), copy.join(neighbour.file_name()))?;
            }
        }
        real.push(name);
        copy.push(name);
        fs::create_dir(&copy)?;
    }
    Ok(copy)
}

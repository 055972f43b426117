//! Finds and reads the files of a suite.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use testrig_builtins::agents;
use testrig_core::object::Object;
use testrig_core::plan::{Flaw, Index, Plan};
use testrig_core::suite::{Loader, Params, Refusal, Request, Suite, Surroundings};
use testrig_core::yaml::FILE_LIMIT;
use testrig_kube::connection::Connection;
use testrig_kube::nodes;

use crate::choice::Choice;
use crate::cli::{Globals, On};
use crate::exit::Failure;
use crate::files::{self, Files};
use crate::history;
use crate::manifest_files::{files_at, read_file};
use crate::state::source::Source;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct SuiteArgs {
    /// Manifest files, folders of them, or - for stdin
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    choice: Choice,
}

/// A suite that is fit to run.
pub struct Loaded {
    pub title: String,
    /// Empty if a Suite names it.
    pub paths_digest: String,
    pub params: Params,
    pub plan: Plan,
    pub files: Files,
    pub source: Source,
}

impl SuiteArgs {
    /// Reads and checks the suite, and prints its warnings.
    pub async fn load(&self, globals: &Globals, on: On) -> Result<Loaded, Failure> {
        load(globals, on, &self.paths, &self.choice, self.choice.request()?).await
    }
}

/// The same, for a `request` that has been made of the `choice`.
pub async fn load(
    globals: &Globals,
    on: On,
    paths: &[PathBuf],
    choice: &Choice,
    mut request: Request,
) -> Result<Loaded, Failure> {
    let (mut loader, mut seen, mut manifests) = (Loader::default(), HashSet::new(), Vec::new());
    for path in paths {
        for file in files_at(path).map_err(|it| loader.refuse(it)).unwrap_or_default() {
            let real = file.canonicalize().unwrap_or(file.clone());
            if !choice.reads(&real) && seen.insert(real) {
                manifests.extend(read_file(&mut loader, &file));
            }
        }
    }
    if loader.asks_for_nodes() && on != On::Local {
        let nodes = nodes::survey(&Connection::open(&globals.target()).await?).await?;
        request.nodes = Some(nodes.into_iter().map(|(name, node)| (name, node.labels)).collect());
    }
    let Suite { name, params, plan, origins, .. } = finish(loader, &request, globals)?;
    let paths_digest = if name.is_some() { String::new() } else { history::runs::digest(paths) };
    let paths = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(" ");
    if plan.is_idle() {
        let advice = match request.selection.is_empty() {
            true => "add a Test, or a Resource whose destructionPolicy keeps it",
            false if request.selection.resources => "name a Resource of the suite",
            false => "the options together leave out everything",
        };
        return Err(Failure::bad_input(format!("{paths}: nothing to run; {advice}")));
    }
    let files = Files::select(&plan, globals).map_err(|it| origins.locate_all(&plan, &it))?;
    let source = Source::new(manifests, request, &params);
    Ok(Loaded { title: name.unwrap_or(paths), paths_digest, params, plan, files, source })
}

/// Expands what the `loader` has been given, and prints the warnings.
pub fn finish(loader: Loader, request: &Request, globals: &Globals) -> Result<Suite, Failure> {
    let here = Here { state: files::state_folder(globals), matches: RefCell::default() };
    let suite = loader.finish(request, &here).map_err(|refusal| match refusal {
        Refusal::Problems(problems) => Failure::from(problems),
        Refusal::Selection(message) => Failure::bad_input(message),
    })?;
    suite.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
    Ok(suite)
}

type Matches = Result<Vec<String>, String>;

struct Here {
    state: Option<PathBuf>,
    /// Each instance of a matrix asks for the same.
    matches: RefCell<HashMap<(PathBuf, String), Matches>>,
}

impl Surroundings for Here {
    fn flaws(&self, index: Index, object: &Object) -> Vec<Flaw> {
        agents::flaws(index, object)
    }

    fn files(&self, folder: &Path, glob: &str) -> Matches {
        let find = || files::matching(folder, glob, self.state.as_deref());
        self.matches.borrow_mut().entry((folder.into(), glob.into())).or_insert_with(find).clone()
    }
}

/// A file, or stdin for `-`, up to one byte past the limit on input files.
pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

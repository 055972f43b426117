//! Finds and reads the files of a suite.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use testrig_builtins::agents;
use testrig_core::outcome::Verdict;
use testrig_core::plan::{Index, Plan};
use testrig_core::problem::{Problem, nearest};
use testrig_core::suite::Loader;
use testrig_core::template;
use testrig_core::yaml::FILE_LIMIT;

use crate::exit::Failure;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct SuiteArgs {
    /// Manifest files, folders of them, or - for stdin
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// The value of ${params.KEY}
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = param)]
    params: Vec<(String, String)>,
    /// Only this Test or Resource, and what it needs
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
}

fn param(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| template::is_param_key(key));
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE, with letters, digits, `_` and `-` in the key")
}

impl SuiteArgs {
    pub fn title(&self) -> String {
        Vec::from_iter(self.paths.iter().map(|path| path.to_string_lossy())).join(" ")
    }

    /// Reads and checks the suite, and prints its warnings.
    pub fn load(&self) -> Result<Plan, Failure> {
        let mut loader = Loader::default();
        let mut seen = HashSet::new();
        for path in &self.paths {
            let files =
                files_at(path).map_err(|problem| loader.refuse(problem)).unwrap_or_default();
            for file in files {
                if seen.insert(file.canonicalize().unwrap_or(file.clone())) {
                    add_file(&mut loader, &file);
                }
            }
        }
        let suite = loader.finish(&BTreeMap::from_iter(self.params.clone()), agents::flaws)?;
        suite.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        let plan = self.narrow(suite.plan)?;
        if plan.is_idle() {
            return Err(Failure::bad_input(format!(
                "{}: nothing to run; add a Test, or a Resource whose destructionPolicy keeps it",
                self.title()
            )));
        }
        Ok(plan)
    }

    fn narrow(&self, plan: Plan) -> Result<Plan, Failure> {
        if self.only.is_empty() {
            return Ok(plan);
        }
        let find = |name: &String| {
            plan.find(name).ok_or_else(|| {
                let near = nearest(name, plan.objects().iter().map(|object| object.name.as_str()));
                let advice =
                    near.map_or("see `testrig plan`".into(), |it| format!("did you mean `{it}`?"));
                Failure::bad_input(format!("--only: the suite has no `{name}`; {advice}"))
            })
        };
        let roots = self.only.iter().map(find).collect::<Result<Vec<Index>, _>>()?;
        Ok(plan.narrowed(&roots, Some(&Verdict::skipped("Left out by --only"))))
    }
}

/// A file itself, or the manifests at any depth in a folder, but for hidden ones.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let refuse = |message: String| Problem::in_file(&path.to_string_lossy(), message);
    let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
    let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
        let file = entry.map_err(|error| refuse(error.to_string()))?.into_path();
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        if file.is_file() && ["yaml", "yml", "json"].iter().any(|known| extension == *known) {
            files.push(file);
        }
    }
    match files.is_empty() {
        true => Err(refuse("this folder has no .yaml, .yml or .json file".into())),
        false => Ok(files),
    }
}

fn add_file(loader: &mut Loader, path: &Path) {
    let from_stdin = path == Path::new("-");
    let name = if from_stdin { "stdin".into() } else { path.to_string_lossy() };
    // A pipe, as in `<(envsubst < suite.yaml)`, has no folder of its own.
    let folder = std::path::absolute(path).ok().filter(|_| !from_stdin && path.is_file());
    let folder = folder.and_then(|file| file.parent()?.canonicalize().ok());
    let added = match read_bounded(path) {
        Ok(bytes) => loader.add(&name, folder.or(std::env::current_dir().ok()), &bytes),
        Err(error) => {
            return loader.refuse(Problem::in_file(&name, format!("cannot read it: {error}")));
        }
    };
    if added == Some(0) {
        loader.refuse(Problem::in_file(&name, "it is empty; a suite needs a Test or a Resource"));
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

//! Finds and reads the files of a suite.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use testrig_builtins::agents;
use testrig_core::outcome::Verdict;
use testrig_core::plan::{self, Flaw, Index, Plan};
use testrig_core::problem::nearest;
use testrig_core::suite::Loader;
use testrig_core::template;
use testrig_core::yaml::FILE_LIMIT;

use crate::cli::Globals;
use crate::exit::Failure;
use crate::files::Files;
use crate::manifest_files::{add_file, files_at};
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
    pub fn load(&self, globals: &Globals) -> Result<(Plan, Files), Failure> {
        let mut loader = Loader::new(BTreeMap::from_iter(self.params.clone()));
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
        let suite = loader.finish(agents::flaws)?;
        suite.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        let doubts = suite.plan.indices().filter_map(|it| plan::doubt(it, suite.plan.object(it)));
        let doubts = BTreeSet::from_iter(doubts.map(|it| suite.origins.locate(&suite.plan, &it)));
        doubts.iter().for_each(|doubt| say(&format!("warning: {doubt}")));
        let plan = self.narrow(&suite.plan)?.unwrap_or(suite.plan);
        if plan.is_idle() {
            return Err(Failure::bad_input(format!(
                "{}: nothing to run; add a Test, or a Resource whose destructionPolicy keeps it",
                self.title()
            )));
        }
        let locate = |flaws: Vec<Flaw>| {
            Vec::from_iter(flaws.iter().map(|it| suite.origins.locate(&plan, it)))
        };
        let files = Files::select(&plan, globals).map_err(locate)?;
        Ok((plan, files))
    }

    fn narrow(&self, plan: &Plan) -> Result<Option<Plan>, Failure> {
        if self.only.is_empty() {
            return Ok(None);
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
        Ok(Some(plan.narrowed(&roots, Some(&Verdict::skipped("Left out by --only")))))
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

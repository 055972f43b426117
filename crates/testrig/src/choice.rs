//! The options that say what of a suite is to run, and with which parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use testrig_core::problem::Problem;
use testrig_core::selection::Selection;
use testrig_core::selector::Selector;
use testrig_core::suite::{Request, read_param_file};
use testrig_core::template;

use crate::exit::Failure;
use crate::input::read_bounded;

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    parameters: ParamArgs,
    /// Only the Tests and Resources that match, and what they need
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Leave out what matches, and whatever needs that
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,
    /// Only the Tests with these labels, as in tier=smoke, and what they need
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Vec<Selector>,
    /// Only these values of a matrix's axis
    #[arg(long, value_name = "AXIS=V1,V2", value_parser = axis)]
    matrix: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct ParamArgs {
    /// The value of ${params.KEY}
    #[arg(long = "param", value_name = "KEY=VALUE")]
    params: Vec<String>,
    /// A YAML map of parameters; --param wins over it
    #[arg(long, value_name = "FILE")]
    param_file: Vec<PathBuf>,
}

fn axis(text: &str) -> Result<(String, String), &'static str> {
    let (axis, values) = text.split_once('=').ok_or("write it as AXIS=VALUE or AXIS=V1,V2")?;
    Ok((axis.into(), values.into()))
}

impl ParamArgs {
    pub fn values(&self) -> Result<BTreeMap<String, String>, Failure> {
        let mut params = BTreeMap::new();
        for path in &self.param_file {
            let name = path.to_string_lossy();
            let unreadable = |error| Problem::in_file(&name, format!("cannot read it: {error}"));
            let read =
                read_bounded(path).map_err(unreadable).and_then(|it| read_param_file(&name, &it));
            params.extend(read.map_err(|problem| vec![problem])?);
        }
        // A bad one is not quoted, since it may be secret.
        let malformed =
            "--param: write it as KEY=VALUE, with letters, digits, `_` and `-` in the key";
        for text in &self.params {
            let pair = text.split_once('=').filter(|(key, _)| template::is_param_key(key));
            let (key, value) = pair.ok_or_else(|| Failure::bad_input(malformed))?;
            params.insert(key.into(), value.into());
        }
        Ok(params)
    }
}

impl Choice {
    pub fn request(&self) -> Result<Request, Failure> {
        let params = self.parameters.values()?;
        let mut matrix = BTreeMap::<_, BTreeSet<_>>::new();
        for (axis, values) in &self.matrix {
            matrix.entry(axis.clone()).or_default().extend(values.split(',').map(String::from));
        }
        let (only, skip, selectors) = (self.only.clone(), self.skip.clone(), self.selector.clone());
        Ok(Request {
            params,
            selection: Selection { only, skip, selectors, matrix, resources: false },
            ..Request::default()
        })
    }

    /// Whether `path` is one of the files of parameters, which may lie among the manifests.
    pub fn reads(&self, path: &std::path::Path) -> bool {
        self.parameters.param_file.iter().any(|it| it.canonicalize().is_ok_and(|it| it == path))
    }
}

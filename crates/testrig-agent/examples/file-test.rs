//! A test with one case per file: does it hold the expected text?

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;

use serde::Deserialize;
use testrig_agent::{Agent, Case, Context, Outcome, Result, Runner, ensure};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// Paths, and the text that each must contain.
    files: BTreeMap<String, String>,
}

struct FileTest;

impl Runner for FileTest {
    type Config = Config;

    fn run(&self, config: Config, context: &Context) -> Result<Outcome> {
        let mut cases = Vec::new();
        for (path, expected) in config.files.iter().filter(|(path, _)| context.should_run(path)) {
            context.check_cancelled()?;
            context.progress(format!("Reading {path}"));
            cases.push(Case::run(path, || {
                ensure!(fs::read_to_string(path)?.contains(expected), "it lacks {expected:?}");
                Ok(())
            }));
        }
        Ok(Outcome::Cases(cases))
    }
}

fn main() -> ExitCode {
    Agent::test(FileTest).run()
}

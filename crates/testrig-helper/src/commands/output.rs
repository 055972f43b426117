use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use testrig_agent::{contract, outputs};

use super::config::step_file;

/// In a step: save one of its outputs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig output --json port 5432")]
pub struct Args {
    /// Read the value as JSON, to save a number, list or map
    #[arg(long)]
    json: bool,
    /// Treat the value as a secret from now on
    #[arg(long)]
    sensitive: bool,
    /// Take the value from a file, and give only KEY
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
    /// The output's name, then its value, which is never taken for an option
    #[arg(value_name = "KEY VALUE", required = true, trailing_var_arg = true)]
    words: Vec<String>,
}

/// `testrig output`, inside a step.
pub fn main(args: Args) -> Result<()> {
    let file = step_file(contract::OUTPUTS)?;
    let (key, text) = match (args.words.as_slice(), &args.from_file) {
        ([key, value], None) => (key, value.clone()),
        ([key], Some(path)) => {
            let text = fs::read_to_string(path);
            (key, text.with_context(|| format!("cannot read {}", path.display()))?)
        }
        _ => bail!("give options first, then KEY and VALUE; quote a value that may have spaces"),
    };
    ensure!(!key.is_empty(), "the output's KEY is empty");
    let value = if args.json {
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("the value of {key} is not JSON"))?
    } else {
        Value::String(text)
    };
    outputs::update(&file, |all| {
        if args.sensitive {
            outputs::mark_sensitive(all, key);
        }
        all.insert(key.clone(), value);
    })?;
    Ok(())
}

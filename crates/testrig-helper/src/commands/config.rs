use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use testrig_agent::contract;

/// In a step: print one value of its configuration
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig config --default 1 nodes.count")]
pub struct Args {
    /// Keys and list indexes joined by dots, such as nodes.0.name; without it, everything
    path: Option<String>,
    /// Print this if the value is absent or null
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    default: Option<String>,
}

/// `testrig config`, inside a step.
pub fn main(args: Args) -> Result<()> {
    let file = step_file(contract::CONFIG)?;
    let config: Value = (fs::read(&file).map_err(anyhow::Error::from))
        .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
        .with_context(|| format!("cannot read the configuration in {}", file.display()))?;
    let found = args.path.map_or(Ok(&config), |path| look_up(&config, "configuration", &path));
    let text = match (found, args.default) {
        (Ok(Value::Null) | Err(_), Some(default)) => default,
        (Ok(Value::String(text)), _) => text.clone(),
        (found, _) => found?.to_string(),
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// The file that one of the contract's variables names.
pub fn step_file(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty());
    path.map(PathBuf::from)
        .with_context(|| format!("{variable} is not set; this command is for use inside a step"))
}

fn look_up<'a>(value: &'a Value, owner: &str, path: &str) -> Result<&'a Value> {
    // A key may itself have dots, as labels and file names do.
    if let Some(found) = value.get(path) {
        return Ok(found);
    }
    let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
    let child = match value {
        Value::Object(fields) if !fields.is_empty() => fields.get(key).ok_or_else(|| {
            format!("it has: {}", Vec::from_iter(fields.keys().cloned()).join(", "))
        }),
        Value::Array(items) => (key.parse().ok().and_then(|index: usize| items.get(index)))
            .ok_or_else(|| format!("it is a list of {}", items.len())),
        _ => Err("it has no fields".into()),
    };
    let child = child.map_err(|hint| anyhow!("{owner} has no `{key}`; {hint}"))?;
    rest.map_or(Ok(child), |rest| look_up(child, &format!("{owner}.{key}"), rest))
}

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use testrig_step::mask::MASK;

use crate::cli::Globals;
use crate::exit::Exit;
use crate::rehearsal::{Rehearsal, TestArgs};
use crate::terminal::say;

/// Print a Test's variables, with the outputs of a run's resources, for a shell or an IDE
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(testrig env latest api)\"")]
pub struct Args {
    #[command(flatten)]
    test: TestArgs,
    /// Also print secret values, and write the files of TESTRIG_SECRETS
    #[arg(long)]
    show_secrets: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut rehearsal = Rehearsal::of(&args.test, globals).await?;
    let (step, masker) = (&mut rehearsal.step, rehearsal.secrets.masker());
    if !args.show_secrets {
        step.secrets.clear();
        let mut pending = Vec::from_iter(step.agent.configuration.as_deref_mut());
        while let Some(value) = pending.pop() {
            match value {
                serde_json::Value::Array(items) => pending.extend(items),
                serde_json::Value::Object(map) => pending.extend(map.values_mut()),
                _ if masker.finds(value.to_string().as_bytes()) => *value = MASK.into(),
                _ => {}
            }
        }
        step.agent.env.retain(|name, value| {
            let is_secret =
                step.agent.secret_env.contains_key(name) || masker.finds(value.as_bytes());
            is_secret.then(|| {
                say(&format!("note: {name} is secret, and left out without --show-secrets"))
            });
            !is_secret
        });
    }
    // Only the variables are wanted.
    step.agent.command = vec!["true".into()].into();
    let start = step.folder.clone().unwrap_or_default();
    let before =
        Vec::from_iter(step.agent.path.iter().map(|it| format!("{}:", start.join(it).display())));
    let folder = rehearsal.run.folder.handed_out().join(&step.id.name);
    let _ = std::fs::remove_dir_all(&folder);
    let command = rehearsal.command(&folder).await?;
    let text = |(name, value): (&std::ffi::OsStr, Option<&std::ffi::OsStr>)| {
        Some((name.to_string_lossy().into_owned(), value?.to_string_lossy().into_owned()))
    };
    let mut variables = BTreeMap::from_iter(command.get_envs().filter_map(text));
    variables.entry("PATH".into()).and_modify(|path| path.insert_str(0, &before.concat()));

    let mut out = std::io::stdout().lock();
    if args.json {
        writeln!(out, "{:#}", serde_json::json!(variables))?;
        return Ok(ExitCode::SUCCESS);
    }
    for (name, value) in &variables {
        let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        match is_word && !name.starts_with(|it: char| it.is_ascii_digit()) {
            true => writeln!(out, "export {name}='{}'", value.replace('\'', r"'\''"))?,
            false => say(&format!("note: a shell has no variable named {name}; use --json")),
        }
    }
    Ok(ExitCode::SUCCESS)
}

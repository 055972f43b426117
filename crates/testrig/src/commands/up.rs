use std::io::Write;
use std::path::PathBuf;

use testrig_core::template::as_text;
use testrig_report::text::one_line;

use super::run::{RunOptions, start};
use super::status::outputs_of;
use crate::choice::Choice;
use crate::cli::{Globals, On, Scope};
use crate::exit::Exit;
use crate::state::new_run_id;
use crate::terminal::say;
use crate::{input, runs};

/// Create a suite's resources, keep them until `testrig delete`, and print their outputs
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  testrig up suite.yaml db --expire 8h\n  testrig run suite.yaml --reuse latest"
)]
pub struct Args {
    /// A manifest file, a folder of them, or - for stdin
    path: PathBuf,
    /// The Resources to create, with what they need [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    options: RunOptions,
}

pub async fn main(Args { path, names, choice, mut options }: Args, globals: &Globals) -> Exit {
    let mut request = choice.request()?;
    request.selection.only.extend(names);
    (request.selection.resources, options.cleanup.keep) = (true, true);
    let (id, is_detached) = (new_run_id(), options.detach);
    let code = start(
        globals,
        id.clone(),
        input::load(globals, options.on, &[path], &choice, request).await?,
        options,
    )
    .await?;
    let Some(run) =
        runs::find(globals, Scope { on: On::Local }, &id).await.ok().filter(|_| !is_detached)
    else {
        return Ok(code);
    };
    let standing = Vec::from_iter(run.record.existing().into_keys());
    for &index in &standing {
        for (key, value) in outputs_of(&run, index) {
            let line = format!("{}.{key}={}", run.record.plan.object(index).name, as_text(&value));
            writeln!(std::io::stdout(), "{}", one_line(&line, usize::MAX))?;
        }
    }
    if !standing.is_empty() {
        say(&format!(
            "Use them with `testrig run --reuse {id}`, or `{} TEST`",
            run.command(globals, "exec")
        ));
    }
    Ok(code)
}

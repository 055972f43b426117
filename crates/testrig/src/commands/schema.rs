use std::io::Write;
use std::process::ExitCode;

use crate::exit::Exit;

/// Print the JSON Schema of manifests, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig schema > testrig.schema.json")]
pub struct Args {}

pub fn main() -> Exit {
    writeln!(std::io::stdout(), "{:#}", testrig_core::schema::for_editors())?;
    Ok(ExitCode::SUCCESS)
}

use testrig_builtins::validators;

use crate::exit::Exit;

/// Run a built-in validator, inside its Job
#[derive(clap::Args)]
pub struct Args {
    name: String,
}

pub async fn main(args: Args) -> Exit {
    Ok(validators::main(&args.name).await.into())
}

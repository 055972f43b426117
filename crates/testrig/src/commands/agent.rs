use testrig_builtins::agents;

use crate::exit::{Exit, Failure};

/// Run a built-in agent as the step that the environment describes
#[derive(clap::Args)]
pub struct Args {
    name: String,
}

pub fn main(args: &Args) -> Exit {
    if args.name == agents::GUARD {
        return Ok(agents::guard());
    }
    let unknown = || Failure::bad_input(format!("there is no built-in agent `{}`", args.name));
    Ok((agents::find(&args.name).ok_or_else(unknown)?.run)())
}

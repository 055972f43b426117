//! `cargo xtask simulate`: plays more seeds than the tests do, or one again.

use anyhow::{Context, Result, ensure};

use crate::cargo::Cargo;

#[derive(clap::Args)]
pub struct Options {
    /// `--seeds N`, `--from SEED` and `--bug NAME`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    // With the whole workspace's features, the build reuses what the tests have built.
    let built = Cargo::new(None).build(&["--workspace", "--examples", "--bin", "simulate"])?;
    let program = built.iter().find(|it| it.name == "simulate").context("Cargo built nothing")?;
    let status = std::process::Command::new(&program.path).args(&options.arguments).status()?;
    ensure!(status.success(), "the simulation failed");
    Ok(())
}

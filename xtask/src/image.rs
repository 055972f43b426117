use std::fs;

use anyhow::Result;
use testrig_testkit::{Image, settings};

use crate::cargo::Cargo;

const NAME: &str = "localhost/testrig:dev";

#[derive(clap::Args)]
pub struct Options {
    /// The Cargo profile
    #[arg(long, default_value = "dist")]
    profile: String,
    /// A Linux target, such as aarch64-unknown-linux-gnu [default: this machine's]
    #[arg(long)]
    target: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let binary = Cargo::new(options.target.as_deref()).build_testrig(&options.profile)?;
    let archive = settings::checkout("target/testrig-image.tar");
    fs::create_dir_all(settings::checkout("target"))?;
    Image::testrig(&binary)?.save(NAME, &archive)?;
    eprintln!("Wrote {NAME} to {}", archive.display());
    Ok(())
}

//! Calls Cargo so that all tasks share one build, the one that users get.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testrig_testkit::settings;

/// Cargo in the checkout, with no build settings.
pub fn plain() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(settings::checkout(""));
    // `cargo run` set these for xtask. Build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub struct Cargo {
    target: Option<String>,
}

pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    pub package_folder: PathBuf,
    pub is_test: bool,
}

impl Cargo {
    pub fn new(target: Option<&str>) -> Self {
        Self { target: target.map(String::from) }
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = plain();
        command.arg(subcommand).args(self.target.iter().map(|it| format!("--target={it}")));
        command
    }

    pub fn build(&self, args: &[&str]) -> Result<Vec<Executable>> {
        let mut command = self.command("build");
        command.args(args).arg("--message-format=json-render-diagnostics");
        let output = command.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
        ensure!(output.status.success(), "the build failed");
        Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(executable).collect())
    }

    pub fn build_testrig(&self, profile: &str) -> Result<PathBuf> {
        // With the whole workspace's features, a dev build reuses what the tests have built.
        let selection: &[&str] = match profile {
            "dev" => &["--workspace", "--examples"],
            _ => &[],
        };
        testrig_binary(
            &self.build(&[selection, &["--bin", "testrig", "--profile", profile]].concat())?,
        )
    }
}

pub fn testrig_binary(executables: &[Executable]) -> Result<PathBuf> {
    let binary = executables.iter().find(|built| built.name == "testrig" && !built.is_test);
    Ok(binary.context("Cargo did not build testrig")?.path.clone())
}

fn executable(message: &str) -> Option<Executable> {
    let message: Value = serde_json::from_str(message).ok()?;
    Some(Executable {
        name: message["target"]["name"].as_str()?.to_owned(),
        path: message["executable"].as_str()?.into(),
        package_folder: PathBuf::from(message["manifest_path"].as_str()?).parent()?.to_owned(),
        is_test: message["profile"]["test"] == true,
    })
}

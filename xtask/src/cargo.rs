//! Calls Cargo so that all tasks share one static build.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testrig_testkit::{CommandExt, settings};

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
    target: String,
    needs_static_flag: bool,
}

pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    pub package_folder: PathBuf,
    pub is_test: bool,
}

impl Cargo {
    pub fn new(target: Option<&str>) -> Result<Self> {
        let host = Command::new("rustc").args(["--print", "host-tuple"]).read()?.trim().to_owned();
        let target = target.unwrap_or(&host).to_owned();
        // If xtask is static, the user's settings have the flag. A second would rebuild everything.
        let already_static = cfg!(target_feature = "crt-static") && target == host;
        Ok(Self { needs_static_flag: target.contains("linux") && !already_static, target })
    }

    /// The explicit target keeps the flag from build scripts and macros, which cannot be static.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = plain();
        command.args([subcommand, "--target", &self.target]);
        if self.needs_static_flag {
            let variable =
                format!("CARGO_TARGET_{}_RUSTFLAGS", self.target.to_uppercase().replace('-', "_"));
            let flags = env::var(&variable).unwrap_or_default();
            command.env(variable, format!("{flags} -C target-feature=+crt-static"));
        }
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

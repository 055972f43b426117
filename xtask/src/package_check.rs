//! Installs testrig in the ways that users do, and runs the quickstart outside the checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use testrig_testkit::{Backend, CommandExt, Rig, digest, settings};

use crate::cargo;

pub fn run() -> Result<()> {
    // Always fresh: Cargo takes a registry's crates to be unchanging, and would reuse old builds.
    let work = tempfile::tempdir()?;
    let work = work.path();
    // A folder stands in for the registry: the locked dependencies, and this workspace's packages.
    let registry = work.join("registry");
    cargo::plain()
        .args(["vendor", "--locked", "--quiet", "--respect-source-config"])
        .arg(&registry)
        .read()?;
    for package in package(work)? {
        publish(&package, &registry)?;
    }

    // A file, unlike a flag, also reaches the Cargo that builds the helper.
    let sources = format!(
        "source.crates-io.replace-with = 'folder'\nsource.folder.directory = {}\n",
        json!(registry)
    );
    fs::create_dir(work.join(".cargo"))?;
    fs::write(work.join(".cargo/config.toml"), sources)?;

    let git_url = format!("file://{}", settings::checkout("").display());
    for (source, args) in [("its packages", &[][..]), ("the last commit", &["--git", &git_url])] {
        let root = tempfile::tempdir_in(work)?;
        install(work, root.path()).args(args).run()?;
        let rig = Rig::new(Backend::Local, root.path().join("bin/testrig"), None);
        let quickstart = fs::read_to_string(settings::checkout("examples/quickstart.yaml"))?;
        rig.run(&quickstart).finish().assert_code(0);
        eprintln!("Installed from {source}, testrig runs the quickstart");
    }
    Ok(())
}

/// Packages every crate that may be published, and returns the files.
fn package(work: &Path) -> Result<Vec<PathBuf>> {
    let metadata = cargo::plain().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let members = metadata["packages"].as_array().context("Cargo lists no packages")?;
    let mut command = cargo::plain();
    // Installing the packages is what verifies them.
    command.args(["package", "--locked", "--allow-dirty", "--no-verify", "--target-dir"]).arg(work);
    let mut files = Vec::new();
    for member in members.iter().filter(|member| member["publish"].is_null()) {
        let [name, version] =
            ["name", "version"].map(|key| member[key].as_str().unwrap_or_default());
        command.args(["--package", name]);
        files.push(work.join(format!("package/{name}-{version}.crate")));
    }
    command.run()?;
    Ok(files)
}

fn publish(package: &Path, registry: &Path) -> Result<()> {
    tar::Archive::new(GzDecoder::new(File::open(package)?)).unpack(registry)?;
    let folder = registry.join(package.file_stem().context("a package has no name")?);
    let checksums = json!({"files": {}, "package": digest(&fs::read(package)?)});
    Ok(fs::write(folder.join(".cargo-checksum.json"), checksums.to_string())?)
}

/// Both installations use the same sources and build folder, so dependencies are built once.
fn install(work: &Path, root: &Path) -> Command {
    let mut command = cargo::plain();
    command
        .current_dir(root)
        .args(["install", "testrig", "--locked", "--debug", "--root"])
        .arg(root);
    command.arg("--target-dir").arg(work.join("build"));
    // The workspace's profile, which a package does not carry.
    command.args(["--config=profile.dev.debug=false", "--config=profile.dev.strip='symbols'"]);
    command
}

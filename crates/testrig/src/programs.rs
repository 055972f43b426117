//! The Linux programs that this command has to send to pods.
//!
//! A static Linux build has itself and the helper inside it. The release archive has both for every
//! architecture, in a folder beside the command.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::Compression;
use testrig_core::delivery::{ARCHITECTURES, Program, Programs, no_program_for};
use testrig_core::plan::Plan;
use testrig_core::record::{Record, Settings};
use testrig_kube::connection::Connection;
use testrig_kube::nodes::Nodes;
use testrig_kube::parcels::{self, Package};

use crate::cli::Globals;
use crate::exit::Failure;

/// Empty unless this is a static Linux program.
const OWN_HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper"));
/// The version keeps an upgrade of the command from finding older programs.
const FOLDER: &str = concat!("testrig-programs-", env!("CARGO_PKG_VERSION"));

type Selector = BTreeMap<String, String>;

fn own_architecture() -> Option<&'static str> {
    let own = ARCHITECTURES.into_iter().find(|(_, machine)| *machine == std::env::consts::ARCH);
    own.map(|(name, _)| name).filter(|_| !OWN_HELPER.is_empty())
}

fn path_in(parent: &Path, architecture: &str, program: Program) -> PathBuf {
    let name = if program == Program::Whole { "testrig" } else { "testrig-helper" };
    parent.join(FOLDER).join(architecture).join(name)
}

fn own_file() -> anyhow::Result<PathBuf> {
    std::env::current_exe()
        .and_then(|it| it.canonicalize())
        .context("cannot find testrig's own file")
}

fn architectures() -> anyhow::Result<Vec<&'static str>> {
    let beside = own_file()?.with_file_name("");
    let has = |name: &&str| {
        Some(*name) == own_architecture() || path_in(&beside, name, Program::Helper).exists()
    };
    Ok(ARCHITECTURES.into_iter().map(|(name, _)| name).filter(has).collect())
}

fn open(architecture: &str, program: Program) -> anyhow::Result<Box<dyn Read>> {
    let path = match (Some(architecture) == own_architecture(), program) {
        (true, Program::Helper) => return Ok(Box::new(OWN_HELPER)),
        (true, Program::Whole) => own_file()?,
        (false, _) => path_in(&own_file()?.with_file_name(""), architecture, program),
    };
    Ok(Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?))
}

/// Writes this build's programs into `parent`, as the release archive has them.
pub fn export(parent: &Path) -> anyhow::Result<()> {
    let architecture = own_architecture().context("this is no static Linux build")?;
    for program in [Program::Helper, Program::Whole] {
        let (path, mut content) =
            (path_in(parent, architecture, program), open(architecture, program)?);
        let written = fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| io::copy(&mut content, &mut File::create(&path)?));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Enters in `settings` the programs that `plan` needs, unless an image brings them, and returns
/// them to be sent.
pub async fn for_plan(
    connection: &Connection,
    settings: &mut Settings,
    plan: &Plan,
) -> Result<Vec<Package>, Failure> {
    let steps = plan.objects().iter().filter(|object| object.preset.is_none());
    let needs = steps.filter_map(|it| {
        Some((Program::for_step(it.profile, it.agent())?, &*it.agent().node_selector))
    });
    let (programs, mut selectors): (Vec<_>, Vec<_>) = needs.unzip();
    selectors.sort();
    selectors.dedup();
    settings.programs = None;
    match programs.into_iter().max() {
        Some(program) => for_pods(Some(connection), settings, program, &selectors).await,
        None => Ok(Vec::new()),
    }
}

/// How the steps that delete a run get testrig: as its creates did, unless another image is given
/// or what was sent has since been removed from the namespace.
pub async fn for_deletion(
    globals: &Globals,
    record: &Record,
    connection: Option<&Connection>,
) -> anyhow::Result<(Settings, Vec<Package>)> {
    let mut settings = record.header.settings.clone();
    if !globals.testrig_image().is_empty() {
        settings.testrig_image = globals.testrig_image().into();
    }
    if let Some((connection, sent)) = connection.zip(settings.sent())
        && !record.debts().is_empty()
        && !parcels::are_stored(connection, sent.parcels()).await?
    {
        return match for_plan(connection, &mut settings, &record.plan).await {
            Ok(packages) => Ok((settings, packages)),
            Err(Failure::Trouble(error)) => Err(error),
            Err(Failure::BadInput(messages)) => Err(anyhow::anyhow!(messages.join("; "))),
        };
    }
    Ok((settings, Vec::new()))
}

/// As [`for_plan`], for pods with these node selectors. `program` is the most that any of them needs.
pub async fn for_pods(
    connection: Option<&Connection>,
    settings: &mut Settings,
    program: Program,
    selectors: &[&Selector],
) -> Result<Vec<Package>, Failure> {
    if !settings.testrig_image.is_empty() {
        return Ok(Vec::new());
    }
    let architectures = architectures()?;
    if architectures.is_empty() {
        return Err(Failure::bad_input(no_program_for("Linux")));
    }
    if let Some(connection) = connection {
        check_nodes(&Nodes::list(connection).await, &architectures, selectors)?;
    }
    let (mut programs, mut packages) = (Programs::default(), Vec::new());
    // The whole program is compressed less, in a fraction of the time.
    for (each, kind, effort, parcels) in [
        (Program::Helper, "helper", Compression::default(), &mut programs.helper),
        (Program::Whole, "program", Compression::new(2), &mut programs.whole),
    ] {
        for &architecture in architectures.iter().filter(|_| each <= program) {
            let package = Package::new(kind, open(architecture, each)?, effort, u8::MAX)?;
            let package =
                package.context("this build of testrig is too large to send; strip it")?;
            parcels.insert(architecture.to_owned(), package.parcel.clone());
            packages.push(package);
        }
    }
    settings.programs = Some(programs);
    Ok(packages)
}

fn check_nodes(nodes: &Nodes, served: &[&str], selectors: &[&Selector]) -> Result<(), Failure> {
    for selector in selectors {
        let mut found = nodes.architectures(selector);
        // What a template stands for is checked when its step starts.
        found.retain(|architecture| !architecture.contains("${"));
        if !found.is_empty() && !found.iter().any(|it| served.contains(it)) {
            return Err(Failure::bad_input(no_program_for(&Vec::from_iter(found).join(" or "))));
        }
    }
    Ok(())
}

//! What tests need beyond a compiler, and how each need is met.

mod cluster;
mod podman;
mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use testrig_testkit::{CommandExt, settings};

pub use cluster::TestCluster;
pub use tools::Tools;

/// A word in `#[ignore = "needs cluster, podman"]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Need {
    Cluster,
    /// The cluster of `scripts/cluster`, whose node and audit log are within reach.
    Node,
    /// The cluster to itself, for `Rig::exclusive`.
    Exclusive,
    Busybox,
    Podman,
    Postgresql,
    Chromium,
    Tmux,
    Qemu,
    Moto,
    Pytest,
    Opentofu,
    /// A real provider for OpenTofu.
    Provider,
    Helm,
    OutsideData,
}

impl Need {
    /// The needs in the reason for ignoring a test, if that is what it lists.
    pub fn parse_reason(reason: &str) -> Result<Option<BTreeSet<Self>>> {
        let Some(list) = reason.strip_prefix("needs ") else { return Ok(None) };
        let parse = |word: &str| {
            Self::from_str(word.trim(), true).map_err(|_| {
                let known: Vec<_> = Self::value_variants().iter().map(|need| need.name()).collect();
                anyhow!("{:?} is not a need; there are: {}", word.trim(), known.join(", "))
            })
        };
        list.split(',').map(parse).collect::<Result<_>>().map(Some)
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// Everything that was prepared for a test run.
pub struct Provisions {
    tools: Tools,
    variables: Vec<(&'static str, OsString)>,
    cluster: Option<TestCluster>,
    /// Why a need could not be met.
    pub missing: BTreeMap<Need, String>,
}

impl Provisions {
    pub fn prepare(needs: &BTreeSet<Need>, binary: &Path) -> Result<Self> {
        let mut provisions = Self {
            tools: Tools::open()?,
            variables: vec![(settings::BINARY, binary.into())],
            cluster: None,
            missing: BTreeMap::new(),
        };
        for &need in needs {
            if let Err(error) = provisions.meet(need, binary) {
                provisions.missing.insert(need, format!("{error:#}"));
            }
        }
        Ok(provisions)
    }

    /// A command that can find what was prepared.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let mut command = self.tools.command(program)?;
        command.envs(self.variables.iter().cloned());
        Ok(command)
    }

    fn meet(&mut self, need: Need, binary: &Path) -> Result<()> {
        match need {
            Need::Cluster | Need::Exclusive => self.cluster(binary),
            Need::Node => {
                ensure!(
                    !TestCluster::is_brought(),
                    "the node of {} is out of reach",
                    settings::KUBECONFIG
                );
                self.cluster(binary)
            }
            Need::Podman => {
                let folder = podman::prepare(&self.tools)?;
                self.variables.push((settings::PODMAN, folder.into()));
                Ok(())
            }
            Need::Busybox => self.tools.busybox(),
            Need::Postgresql => self.postgresql(),
            Need::Chromium => self.tools.debian_program("chromium", &["chromium"]),
            Need::Tmux => self.tools.debian_program("tmux", &["tmux"]),
            Need::Qemu => self.qemu(),
            Need::Moto => {
                self.tools.python_programs(&["moto_server", "aws"], &["moto[server]", "awscli"])
            }
            Need::Pytest => self.tools.python_programs(&["pytest"], &["pytest"]),
            Need::Opentofu => self.tools.conda_program("tofu", "opentofu"),
            Need::Provider => {
                let root = self.tools.conda_package("terraform-provider-time")?;
                let versions = root.join("plugins/registry.terraform.io/hashicorp/time");
                let folder =
                    newest(&versions, "linux_amd64").context("the provider is not for x86-64")?;
                let program =
                    fs::read_dir(folder)?.next().context("the provider's package is empty")??;
                self.variables.push((settings::PROVIDER, program.path().into()));
                Ok(())
            }
            Need::Helm => self.tools.conda_program("helm", "kubernetes-helm"),
            Need::OutsideData => {
                let folder = settings::optional(settings::OUTSIDE_DATA)
                    .with_context(|| format!("{} is not set", settings::OUTSIDE_DATA))?;
                let folder = folder
                    .canonicalize()
                    .with_context(|| format!("cannot find {}", folder.display()))?;
                self.variables.push((settings::OUTSIDE_DATA, folder.into()));
                Ok(())
            }
        }
    }

    fn cluster(&mut self, binary: &Path) -> Result<()> {
        if let Some(reason) = self.missing.get(&Need::Cluster) {
            return Err(anyhow!(reason.clone()));
        }
        if self.cluster.is_none() {
            let cluster = TestCluster::open(&mut self.tools, binary)?;
            self.variables.extend(cluster.variables());
            self.cluster = Some(cluster);
        }
        Ok(())
    }

    fn postgresql(&mut self) -> Result<()> {
        if self.tools.find("initdb").is_some() {
            return Ok(());
        }
        // Debian keeps the server's programs off PATH.
        let find = || newest(Path::new("/usr/lib/postgresql"), "bin/initdb");
        if find().is_none() {
            self.tools.install_debian(&["postgresql"])?;
        }
        self.tools.add_to_path(find().context("PostgreSQL has no initdb")?.with_file_name(""));
        Ok(())
    }

    fn qemu(&mut self) -> Result<()> {
        self.tools.debian_program("qemu-system-x86_64", &["qemu-system-x86"])?;
        self.tools.debian_program("qemu-img", &["qemu-utils"])?;
        self.tools.debian_program("cpio", &["cpio"])?;
        self.tools.busybox()?;
        let root = self.tools.cached("kernel", unpack_kernel)?;
        let modules = newest(&root.join("lib/modules"), "kernel")
            .or_else(|| newest(&root.join("usr/lib/modules"), "kernel"))
            .context("the kernel's package has no modules")?;
        let modules = modules.parent().unwrap_or(&modules);
        let version = modules.file_name().unwrap_or_default().display();
        self.variables
            .push((settings::KERNEL, root.join(format!("boot/vmlinuz-{version}")).into()));
        self.variables.push((settings::KERNEL_MODULES, modules.into()));
        Ok(())
    }
}

/// Unpacked rather than installed, which would change how this machine boots.
fn unpack_kernel(folder: &Path) -> Result<()> {
    ensure!(tools::can_install(), "only root on Debian can fetch a kernel for guests");
    tools::apt_get("update").read()?;
    let dependencies = Command::new("apt-cache").args(["depends", "linux-image-amd64"]).read()?;
    let package =
        dependencies.split_whitespace().skip(1).find(|word| word.starts_with("linux-image-"));
    let package = package.context("Debian offers no x86-64 kernel here")?;
    let download = tempfile::tempdir()?;
    tools::apt_get("download").arg(package).current_dir(&download).read()?;
    let archive = fs::read_dir(&download)?.next().context("apt-get downloaded nothing")??;
    Command::new("dpkg-deb").arg("--extract").arg(archive.path()).arg(folder).read().map(drop)
}

/// `parent/VERSION/path` for the last version that has it.
fn newest(parent: &Path, path: &str) -> Option<PathBuf> {
    let versions = fs::read_dir(parent).ok()?.flatten();
    versions.map(|version| version.path().join(path)).filter(|path| path.exists()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_needs_from_reasons() {
        let needs = Need::parse_reason("needs cluster, outside-data").unwrap();
        assert_eq!(needs, Some([Need::Cluster, Need::OutsideData].into()));
        assert_eq!(Need::parse_reason("too slow").unwrap(), None);
        let error = Need::parse_reason("needs clutser").unwrap_err().to_string();
        assert!(error.contains("\"clutser\" is not a need; there are: cluster, node"), "{error}");
    }
}

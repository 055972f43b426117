//! Finds programs, and installs those that are missing.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testrig_testkit::{CommandExt, settings};

pub struct Tools {
    folder: PathBuf,
    path: Vec<PathBuf>,
}

impl Tools {
    pub fn open() -> Result<Self> {
        // Root's are outside the checkout, so that they outlive it and other checkouts share them.
        let default = if is_root() {
            "/var/tmp/testrig-tools".into()
        } else {
            settings::checkout("target/tools")
        };
        let folder =
            std::path::absolute(settings::optional("TESTRIG_TEST_TOOLS").unwrap_or(default))?;
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self {
            folder,
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
        })
    }

    /// A command in the checkout, with the tools on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        command.env("PATH", env::join_paths(&self.path)?).current_dir(settings::checkout(""));
        Ok(command)
    }

    pub fn add_to_path(&mut self, folder: PathBuf) {
        self.path.insert(0, folder);
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        self.path.iter().map(|folder| folder.join(program)).find(|path| path.is_file())
    }

    /// A folder of that name, which `fill` is asked to make once.
    pub fn cached(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let done = folder.join(".complete");
        let lock = File::create(self.folder.join(format!("{name}.lock")))?;
        lock.lock()?;
        if !done.exists() {
            eprintln!("Preparing {}", folder.display());
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fill(&folder)?;
            File::create(done)?;
        }
        Ok(folder)
    }

    pub fn install_debian(&self, packages: &[&str]) -> Result<()> {
        ensure!(can_install(), "only root on Debian can install {}", packages.join(", "));
        eprintln!("Installing {}", packages.join(", "));
        let lock = File::create(self.folder.join("apt.lock"))?;
        lock.lock()?;
        apt_get("update").read()?;
        apt_get("install").arg("--no-install-recommends").args(packages).read().map(drop)
    }

    pub fn debian_program(&self, program: &str, packages: &[&str]) -> Result<()> {
        if self.find(program).is_none() {
            self.install_debian(packages).with_context(|| format!("{program} is not on PATH"))?;
        }
        Ok(())
    }

    /// The static busybox from which test images and guests are made.
    pub fn busybox(&self) -> Result<()> {
        // Debian's other busybox is linked dynamically, which is all that ldd succeeds on.
        let is_dynamic = Command::new("ldd").arg(settings::BUSYBOX).read().is_ok();
        if is_dynamic || !Path::new(settings::BUSYBOX).exists() {
            self.install_debian(&["busybox-static"])
                .with_context(|| format!("there is no static {}", settings::BUSYBOX))?;
        }
        Ok(())
    }

    pub fn conda_program(&mut self, program: &str, package: &str) -> Result<()> {
        if self.find(program).is_none() {
            let folder =
                self.conda_package(package).with_context(|| format!("{program} is not on PATH"))?;
            self.add_to_path(folder.join("bin"));
        }
        Ok(())
    }

    /// The folder in which a package from conda-forge is installed.
    pub fn conda_package(&self, package: &str) -> Result<PathBuf> {
        self.cached(package, |folder| {
            let mut micromamba = Command::new(self.micromamba()?);
            micromamba.args(["create", "--yes", "--quiet", "--channel", "conda-forge", package]);
            micromamba.arg("--prefix").arg(folder).read().map(drop)
        })
    }

    fn micromamba(&self) -> Result<PathBuf> {
        self.find("micromamba")
            .context("install it, or micromamba to have it taken from conda-forge")
    }

    /// Always from a virtual environment, since a version manager's shims need the user's home.
    pub fn python_programs(&mut self, programs: &[&str], packages: &[&str]) -> Result<()> {
        let folder = self.cached(&format!("python-{}", programs.join("-")), |folder| {
            if Command::new("python3").args(["-c", "import ensurepip"]).read().is_err() {
                self.install_debian(&["python3-venv"])?;
            }
            Command::new("python3").args(["-m", "venv"]).arg(folder).read()?;
            let mut pip = Command::new(folder.join("bin/pip"));
            pip.args(["install", "--quiet"]).args(packages).read().map(drop)
        })?;
        self.add_to_path(folder.join("bin"));
        Ok(())
    }
}

pub fn apt_get(action: &str) -> Command {
    let mut command = Command::new("apt-get");
    command.env("DEBIAN_FRONTEND", "noninteractive");
    command.args([action, "-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn can_install() -> bool {
    is_root() && Path::new("/etc/debian_version").exists()
}

//! The test cluster, with the binary under test loaded into it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testrig_testkit::{Access, Cluster, CommandExt, DEFAULT_IMAGE, Image, ImageStore, settings};

use super::tools::{Tools, can_install};

pub struct TestCluster {
    pub cluster: Cluster,
    /// The name of the image that holds the binary.
    pub image: String,
    _started: Option<Started>,
}

impl TestCluster {
    pub fn is_brought() -> bool {
        settings::optional(settings::KUBECONFIG).is_some()
    }

    pub fn open(tools: &mut Tools, binary: &Path) -> Result<Self> {
        let image = Image::testrig(binary)?;
        let (cluster, started) = match settings::optional(settings::KUBECONFIG) {
            Some(kubeconfig) => (brought(tools, &kubeconfig)?, None),
            None => own()?,
        };
        tools.add_to_path(cluster.kubectl.with_file_name(""));
        let _lock = cluster.lock(Access::Shared)?;
        let image = ImageStore::Cluster(&cluster).load(image)?;
        Ok(Self { cluster, image, _started: started })
    }

    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        vec![
            (settings::KUBECONFIG, self.cluster.kubeconfig.clone().into()),
            (settings::KUBECTL, self.cluster.kubectl.clone().into()),
            (settings::CLUSTER_SCRIPT, self.cluster.script.clone().unwrap_or_default().into()),
            (settings::IMAGE, self.image.clone().into()),
        ]
    }
}

fn brought(tools: &Tools, kubeconfig: &Path) -> Result<Cluster> {
    let cluster = Cluster {
        kubeconfig: std::path::absolute(kubeconfig)?,
        kubectl: tools.find("kubectl").context("kubectl is not on PATH")?,
        script: None,
    };
    cluster.kubectl().args(["get", "--raw", "/readyz", "--request-timeout=10s"]).read()?;
    tools.busybox()?;
    ImageStore::Cluster(&cluster).load_as(Image::busybox(), DEFAULT_IMAGE)?;
    Ok(cluster)
}

fn own() -> Result<(Cluster, Option<Started>)> {
    ensure!(
        can_install(),
        "only root on Debian can start the test cluster; set {} and {} to use another",
        settings::KUBECONFIG,
        settings::LOAD_IMAGE
    );
    let mut shell = Command::new("bash");
    shell
        .args(["-ec", r#"eval "$("$0" env)"; echo "$KUBECONFIG"; echo "${PATH%%:*}""#])
        .arg(script());
    let places = shell.read()?;
    let (kubeconfig, programs) =
        places.trim().split_once('\n').context("`cluster env` has changed")?;
    let cluster = Cluster {
        kubeconfig: kubeconfig.into(),
        kubectl: Path::new(programs).join("kubectl"),
        script: Some(script()),
    };

    let is_running = || Command::new(script()).arg("running").read().is_ok();
    let mut started = None;
    let lock = cluster.lock(if is_running() { Access::Shared } else { Access::Exclusive })?;
    if lock.access() == Access::Exclusive && !is_running() {
        eprintln!("Starting the test cluster");
        started = Some(Started(cluster.clone()));
    }
    Command::new(script()).arg("up").read()?;
    Ok((cluster, started))
}

fn script() -> PathBuf {
    settings::checkout("scripts/cluster")
}

/// Stops a cluster that this process started.
struct Started(Cluster);

impl Drop for Started {
    fn drop(&mut self) {
        eprintln!("Stopping the test cluster");
        let _lock = self.0.lock(Access::Exclusive);
        if let Err(error) = Command::new(script()).arg("down").run() {
            eprintln!("error: {error:#}");
        }
    }
}

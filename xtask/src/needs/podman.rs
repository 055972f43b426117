//! A podman with its own storage, set up to work inside a container or a small VM too.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use testrig_testkit::{CommandExt, DEFAULT_IMAGE, Image, ImageStore};

use super::Tools;

/// Returns the folder with its settings.
pub fn prepare(tools: &Tools) -> Result<PathBuf> {
    tools.debian_program("podman", &["podman", "catatonit", "runc"])?;
    tools.busybox()?;
    tools.cached("podman", |folder| {
        configure(folder)?;
        ImageStore::Podman(folder).load_as(Image::busybox(), DEFAULT_IMAGE)?;
        let trial = ImageStore::podman(folder)
            .args(["run", "--rm", "--init", DEFAULT_IMAGE, "true"])
            .read();
        trial.map(drop).context("podman cannot run a container here")
    })
}

fn configure(folder: &Path) -> Result<()> {
    let quoted = |name: &str| json!(folder.join(name));
    let containers = format!(
        r#"[containers]
# Raising limits needs CAP_SYS_RESOURCE.
default_ulimits = []
# Tests have no business on the network.
netns = "none"
# This and the next three do without systemd.
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
# crun refuses machines that mix both versions of cgroups.
runtime = "runc"
tmp_dir = {}
[network]
network_config_dir = {}
"#,
        quoted("tmp"),
        quoted("networks"),
    );
    let storage = format!(
        "[storage]\ndriver = \"overlay\"\ngraphroot = {}\nrunroot = {}\n",
        quoted("storage"),
        quoted("run")
    );
    fs::create_dir_all(folder)?;
    fs::write(folder.join("containers.conf"), containers)?;
    Ok(fs::write(folder.join("storage.conf"), storage)?)
}

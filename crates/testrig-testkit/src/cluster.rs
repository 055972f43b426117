use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::image::digest;
use crate::{Access, ClusterLock, settings};

/// The test cluster. Never the one in the ambient kubeconfig.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub kubeconfig: PathBuf,
    pub kubectl: PathBuf,
    /// `scripts/cluster`, if it manages this cluster.
    pub script: Option<PathBuf>,
}

impl Cluster {
    pub fn from_env() -> Self {
        Self {
            kubeconfig: settings::required(settings::KUBECONFIG),
            kubectl: settings::required(settings::KUBECTL),
            script: settings::optional(settings::CLUSTER_SCRIPT),
        }
    }

    /// kubectl with an administrator's rights.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        // It lives for a moment, much of which would go to collecting garbage.
        command.arg("--kubeconfig").arg(&self.kubeconfig).env("GOGC", "off");
        command
    }

    pub fn lock(&self, access: Access) -> Result<ClusterLock> {
        let key = digest(self.kubeconfig.as_os_str().as_encoded_bytes());
        let path = std::env::temp_dir().join(format!("testrig-cluster-{key:.12}.lock"));
        ClusterLock::acquire(&path, access)
    }

    /// The folder with `ca.crt` and `ca.key`. Only `scripts/cluster` has one.
    pub fn authority(&self) -> PathBuf {
        self.kubeconfig.with_file_name("etc/pki")
    }

    /// The API server's audit log, one JSON event a line. Only `scripts/cluster` keeps one.
    pub fn audit_log(&self) -> PathBuf {
        self.kubeconfig.with_file_name("log/audit.log")
    }
}

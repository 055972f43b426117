use std::process::Command;

use crate::process::{CommandExt, must};
use crate::{Access, Cluster, ClusterLock, settings, wait_until};

/// The node of the cluster that `scripts/cluster` manages, for a test marked `needs node`.
pub struct Node<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) lock: &'a ClusterLock,
}

impl Node<'_> {
    /// Runs a command on the node and returns its stdout.
    #[track_caller]
    pub fn exec(&self, command: &[&str]) -> String {
        must(script("exec").args(command).read())
    }

    /// Kills `kube-apiserver`, `kubelet` or another component, until the result is dropped.
    #[track_caller]
    pub fn stop(&self, component: &str) -> Stopped<'_> {
        self.assert_exclusive(&format!("stopping {component}"));
        let stopped = Stopped { cluster: self.cluster, component: component.to_owned() };
        must(script("stop").arg(component).read());
        stopped
    }

    /// Adds a second node, ready and with every loaded image, until the result is dropped.
    #[track_caller]
    pub fn add_worker(&self) -> Worker<'_> {
        self.add_workers(1)
    }

    /// The result stands for the first of them, and dropping it removes all.
    #[track_caller]
    pub fn add_workers(&self, count: u8) -> Worker<'_> {
        self.assert_exclusive("adding a worker");
        let worker = Worker { _lock: self.lock };
        must(script("nodes").arg((count + 1).to_string()).read());
        worker
    }

    /// Keeps new pods off the first node, until the result is dropped.
    #[track_caller]
    pub fn cordon(&self) -> Cordon<'_> {
        self.assert_exclusive("cordoning the node");
        must(self.cluster.kubectl().args(["cordon", "node-1"]).read());
        Cordon(self.cluster)
    }

    #[track_caller]
    fn assert_exclusive(&self, purpose: &str) {
        assert_eq!(self.lock.access(), Access::Exclusive, "{purpose} needs Rig::exclusive");
    }
}

#[must_use = "the node takes pods again when this is dropped"]
pub struct Cordon<'a>(&'a Cluster);

impl Drop for Cordon<'_> {
    fn drop(&mut self) {
        must(self.0.kubectl().args(["uncordon", "node-1"]).read());
    }
}

#[must_use = "the worker is removed when this is dropped"]
pub struct Worker<'a> {
    _lock: &'a ClusterLock,
}

impl Worker<'_> {
    /// Also its label `kubernetes.io/hostname`. The first node is `node-1`.
    pub const NAME: &'static str = "node-2";

    /// Ends it with all its pods and files, and tells the cluster nothing.
    #[track_caller]
    pub fn power_off(&self) {
        must(script("power-off").arg(Self::NAME).read());
    }

    /// Starts it afresh, and waits until it is ready.
    #[track_caller]
    pub fn power_on(&self) {
        must(script("nodes").arg("2").read());
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        must(script("nodes").arg("1").read());
    }
}

fn script(action: &str) -> Command {
    let mut command = Command::new(settings::required(settings::CLUSTER_SCRIPT));
    command.arg(action);
    command
}

#[must_use = "the component starts again when this is dropped"]
pub struct Stopped<'a> {
    cluster: &'a Cluster,
    component: String,
}

impl Stopped<'_> {
    /// Starts the component, and waits until the API server is ready.
    pub fn start(self) {}
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        must(script("start").arg(&self.component).read());
        wait_until("the API server", || {
            self.cluster.kubectl().args(["get", "--raw", "/readyz"]).read().is_ok()
        });
    }
}

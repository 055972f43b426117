use std::io::{Seek, Write};
use std::process::Command;
use std::thread;

use serde_json::Value;

use crate::process::{CommandExt, must};
use crate::wait::assert_drains;
use crate::{Access, Cluster, ClusterLock, Node, wait_until};

const RUN_LABEL: &str = "testrig.dev/run";
const PARCEL_LABEL: &str = "testrig.dev/parcel";
const KINDS_OF_A_RUN: &str = "jobs,pods,secrets,configmaps,serviceaccounts,roles,rolebindings";

/// A fresh namespace, deleted on drop. If the test failed, its state is printed first.
pub struct Namespace {
    name: String,
    cluster: Cluster,
    lock: ClusterLock,
}

impl Namespace {
    #[track_caller]
    pub fn create(cluster: Cluster, access: Access) -> Self {
        let lock = must(cluster.lock(access));
        let name = format!("testrig-test-{:08x}", fastrand::u32(..));
        must(cluster.kubectl().args(["create", "namespace", &name]).read());
        let namespace = Self { name, cluster, lock };
        // Pods are refused until it exists.
        wait_until("the default ServiceAccount", || {
            namespace.command().args(["get", "serviceaccount", "default"]).read().is_ok()
        });
        namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn node(&self) -> Node<'_> {
        Node { cluster: &self.cluster, lock: &self.lock }
    }

    /// kubectl in this namespace, for a call that may fail.
    pub fn command(&self) -> Command {
        let mut command = self.cluster.kubectl();
        command.args(["--namespace", &self.name]);
        command
    }

    /// Runs kubectl in this namespace and returns its stdout.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        must(self.command().args(args).read())
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        let mut input = tempfile::tempfile().expect("a temporary file");
        input.write_all(manifests.as_bytes()).and_then(|()| input.rewind()).expect("room on disk");
        must(self.command().args(["apply", "--filename", "-"]).stdin(input).read());
    }

    /// One object, named as in `pod/web`.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        let json = self.kubectl(&["get", object, "--output", "json"]);
        serde_json::from_str(&json).expect("kubectl prints JSON")
    }

    /// All objects of some kinds, named as in `jobs,pods`.
    #[track_caller]
    pub fn list(&self, kinds: &str) -> Vec<Value> {
        serde_json::from_value(self.get(kinds)["items"].take()).expect("a list has items")
    }

    /// The objects that carry a run's label, every Job, and what was sent for anyone but the
    /// controller, as `Kind/name`.
    pub fn leftovers(&self) -> Vec<String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        self.list(KINDS_OF_A_RUN)
            .iter()
            .filter(|item| {
                let Value::Object(labels) = &item["metadata"]["labels"] else {
                    return item["kind"] == "Job";
                };
                let owners =
                    item["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
                let is_installed =
                    matches!(owners, [only] if only["name"] == "testrig-controller-programs");
                item["kind"] == "Job"
                    || labels.contains_key(RUN_LABEL)
                    || labels.contains_key(PARCEL_LABEL) && !is_installed
            })
            .map(|item| format!("{}/{}", text(&item["kind"]), text(&item["metadata"]["name"])))
            .collect()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_drains("objects", || self.leftovers());
    }

    fn print_state(&self) {
        let views: [&[&str]; 3] = [
            &["get", "jobs,pods", "--output", "wide"],
            &["get", "events", "--sort-by", ".metadata.creationTimestamp"],
            &[
                "logs",
                "--selector",
                "!none",
                "--all-containers",
                "--prefix",
                "--ignore-errors",
                "--tail",
                "20",
            ],
        ];
        for view in views {
            let output = self.command().arg("--request-timeout=10s").args(view).read();
            let text = output.unwrap_or_else(|error| format!("{error:#}"));
            eprintln!("--- kubectl --namespace {} {}\n{text}", self.name, view.join(" "));
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_state();
        }
        let deletion =
            self.command().args(["delete", "namespace", &self.name, "--wait=false"]).read();
        if let Err(error) = deletion {
            eprintln!("{error:#}");
        }
        // The controller goes with its namespace, and would leave it terminating for ever.
        let held = r#"jsonpath={range .items[?(@.metadata.finalizers)]}{.kind}.testrig.dev/{.metadata.name} {end}"#;
        let kinds = "tests.testrig.dev,resources.testrig.dev";
        let held = self.command().args(["get", kinds, "--output", held]).read().unwrap_or_default();
        if !held.is_empty() {
            let release = ["patch", "--type=merge", r#"--patch={"metadata":{"finalizers":null}}"#];
            let _ = self.command().args(release).args(held.split_whitespace()).read();
        }
    }
}

//! Stand-ins for the KAI scheduler, and for whatever would allocate a DRA device.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};
use testrig_testkit::{Cluster, CommandExt, Rig};

/// Which pods of a group the scheduler binds.
#[derive(Clone, Copy, PartialEq)]
pub enum Binds {
    AllOrNone,
    ThoseThatFit,
}

/// They work until this is dropped.
pub struct Controllers(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Controllers {
    pub fn start(rig: &Rig, binds: Binds) -> Self {
        let place = Place(rig.namespace().cluster().clone(), rig.namespace().name().into());
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let work = move || {
            while !stopped.load(Ordering::Relaxed) {
                place.reconcile(binds);
                thread::sleep(Duration::from_millis(400));
            }
        };
        Self(stop, Some(thread::spawn(work)))
    }
}

impl Drop for Controllers {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        let _ = self.1.take().map(JoinHandle::join);
    }
}

struct Place(Cluster, String);

impl Place {
    fn kubectl(&self, args: &[&str]) -> Command {
        let mut command = self.0.kubectl();
        command.args(["--namespace", &self.1]).args(args);
        command
    }

    /// A request that fails is made again in the next round.
    fn reconcile(&self, binds: Binds) {
        let listing = self.kubectl(&["get", "pods,podgroups,resourceclaims", "-o=json"]).read();
        let listing: Value = serde_json::from_str(&listing.unwrap_or_default()).unwrap_or_default();
        let all = |kind: &'static str| {
            listing["items"].as_array().into_iter().flatten().filter(move |it| it["kind"] == kind)
        };
        for claim in all("ResourceClaim").filter(|it| it["status"]["allocation"].is_null()) {
            if claim["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"]
                == "gpu.nvidia.com"
            {
                let allocation = r#"-p={"status": {"allocation": {"devices": {"results": []}}}}"#;
                let patch = [
                    "patch",
                    "resourceclaim",
                    name(claim),
                    "--subresource=status",
                    "--type=merge",
                    allocation,
                ];
                let _ = self.kubectl(&patch).read();
            }
        }
        // The group that does not fit is the older, and the later by name.
        for group in all("PodGroup").rev() {
            let fitting = Vec::from_iter(all("Pod").filter(|pod| {
                pod["metadata"]["annotations"]["pod-group-name"] == name(group)
                    && pod["spec"]["schedulerName"] == "kai-scheduler"
                    && pod["spec"]["nodeSelector"] == json!({"kubernetes.io/os": "linux"})
            }));
            if binds == Binds::ThoseThatFit || group["spec"]["minMember"] == fitting.len() {
                fitting
                    .iter()
                    .filter(|pod| pod["spec"]["nodeName"].is_null())
                    .for_each(|pod| self.bind(pod));
            }
        }
    }

    fn bind(&self, pod: &Value) {
        let target = json!({"kind": "Node", "name": "node-1"});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name(pod)}, "target": target});
        let mut create = self.kubectl(&["create", "--validate=false", "-f=-"]);
        let mut child = create.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(binding.to_string().as_bytes()).unwrap();
        child.wait().unwrap();
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

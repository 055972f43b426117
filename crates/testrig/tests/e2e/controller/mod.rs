//! What only the controller does. Its share of every other scenario is in the other modules.

mod applied;
mod deposed;
mod idle;
mod installation;
mod kills;
mod losses;
mod runs;

use serde_json::Value;
use testrig_testkit::{Rig, wait_for};

const PODS: &str = "--selector=app.kubernetes.io/name=testrig-controller";

/// Shell text that waits until the test has put `file` into the world.
fn gate(file: &str) -> String {
    format!(r#"trap exit TERM; until [ -e "$WORLD/{file}" ]; do sleep 0.1; done"#)
}

/// Waits until the status of an object, named as in `test/web`, has `text` in this field.
#[track_caller]
fn await_status(rig: &Rig, object: &str, field: &str, text: &str) -> Value {
    wait_for(&format!("`{text}` in the {field} of {object}"), || {
        let status = rig.namespace().get(object)["status"].take();
        status[field].as_str().is_some_and(|it| it.contains(text)).then_some(status)
    })
}

/// The pod that has the lease, once it runs, and the id of its process on the node.
fn leader(rig: &Rig) -> (String, String) {
    wait_for("a leader", || {
        let lease = rig.namespace().get("lease/testrig-controller");
        let pod = lease["spec"]["holderIdentity"].as_str()?;
        let find = r#"pgrep -f -- "^/usr/local/bin/testrig controller --identity=$0 " || true"#;
        let process = rig.namespace().node().exec(&["sh", "-c", find, pod]);
        Some((pod.to_owned(), process.lines().next()?.to_owned()))
    })
}

/// Replaces the controller's pods, and with them a volume that is not persistent.
pub(crate) fn restart(rig: &Rig) {
    rig.namespace().kubectl(&["delete", "pods", PODS]);
    rig.namespace().kubectl(&["wait", "--for=condition=Ready", "pods", PODS, "--timeout=2m"]);
}

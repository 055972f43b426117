//! What the controller costs when it has nothing to do.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, wait_for, wait_until};

use super::{await_status, leader};
use crate::engine::{script, test};

const FINISHED: usize = 1000;
/// Half of the 64 MiB that it may take. The rest is for its code, which is far larger unoptimised.
const MOST_DATA_KIB: u64 = 32 << 10;

#[test]
#[ignore = "needs node"]
fn with_a_thousand_finished_tests_it_only_keeps_its_lease() {
    let rig = Rig::on(Backend::Controller);
    let namespace = rig.namespace();
    let after =
        |name: &str, other| test(name, json!({"agent": {"script": "true"}, "dependsOn": [other]}));
    namespace.apply(&after("patient", "latecomer"));
    let skipped = (1..FINISHED).map(|number| after(&format!("test-{number}"), "root"));
    let suite = script("root", "exit 1") + &skipped.collect::<String>();
    assert_eq!(
        rig.run(&suite).arg("--quiet").finish().assert_code(1).ctrf().entries().len(),
        FINISHED
    );
    // Events go one at a time, which on a busy machine takes longer than any one wait may.
    let mut sent = 0;
    while sent < FINISHED - 1 {
        sent = wait_for("further Events", || {
            let events = ["get", "events", "--field-selector=reason=Skipped", "--no-headers"];
            let count = namespace.kubectl(&events).lines().count();
            (count >= (sent + 100).min(FINISHED - 1)).then_some(count)
        });
    }

    let mut audit = BufReader::new(File::open(namespace.cluster().audit_log()).unwrap());
    audit.seek(SeekFrom::End(0)).unwrap();
    let account = format!("system:serviceaccount:{}:testrig-controller", namespace.name());
    let (mut renewals, mut line) = (0, String::new());
    wait_until("the lease to be renewed a few times", || {
        while audit.read_line(&mut line).unwrap() > 0 && line.ends_with('\n') {
            let event: Value = serde_json::from_str(&std::mem::take(&mut line)).unwrap_or_default();
            if event["user"]["username"] == account {
                let is_lease = event["objectRef"]["resource"] == "leases";
                assert!(is_lease || event["verb"] == "watch", "{event:#}");
                renewals += usize::from(is_lease && event["verb"] == "update");
            }
        }
        renewals >= 4
    });
    let status = namespace.node().exec(&["cat", &format!("/proc/{}/status", leader(&rig).1)]);
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kib: u64 = resident.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(kib < MOST_DATA_KIB, "{status}");

    // It asked for nothing all that time, so only a watch can tell it of this.
    namespace.apply(&script("latecomer", "true"));
    await_status(&rig, "test/patient", "verdict", "passed");
}

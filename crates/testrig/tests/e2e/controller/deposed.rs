//! A leader's write that arrives after its term.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;
use testrig_testkit::{Backend, Rig, wait_until};

use super::{await_status, gate};
use crate::engine::World;

/// The first byte of a TLS record that carries a request.
const APPLICATION_DATA: u8 = 0x17;
/// Only the patch of a status with a long progress line has as many bytes.
const LARGE: usize = 2000;

/// Stands between a controller and the API server, and can keep a large request on its way.
#[derive(Default)]
struct Relay {
    is_blocked: AtomicBool,
    has_caught: AtomicBool,
}

impl Relay {
    fn start(server: String) -> (Arc<Self>, u16) {
        let (relay, listener) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let started = (relay.clone(), listener.local_addr().unwrap().port());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&server).unwrap();
                let requests = (client.try_clone().unwrap(), server.try_clone().unwrap(), true);
                for (from, to, is_request) in [requests, (server, client, false)] {
                    let relay = relay.clone();
                    thread::spawn(move || relay.pump(from, to, is_request));
                }
            }
        });
        started
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, is_request: bool) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let is_patch = is_request && buffer[0] == APPLICATION_DATA && length > LARGE;
            if is_patch && self.is_blocked.load(SeqCst) {
                self.has_caught.store(true, SeqCst);
                while self.is_blocked.load(SeqCst) {
                    thread::sleep(Duration::from_millis(20));
                }
            }
            let _ = to.write_all(&buffer[..length]);
        }
    }
}

#[test]
#[ignore = "needs node"]
fn the_late_patch_of_a_deposed_leader_is_rejected() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let (world, namespace) = (World::of(&rig), rig.namespace());
    rig.testrig(["install", "--crds-only"]).finish().assert_code(0);
    let kubeconfig = fs::read_to_string(&namespace.cluster().kubeconfig).unwrap();
    let server = kubeconfig.split_whitespace().find_map(|it| it.strip_prefix("https://")).unwrap();
    let (relay, port) = Relay::start(server.to_owned());
    rig.write("relayed", kubeconfig.replace(server, &format!("127.0.0.1:{port}")));
    let old = rig.testrig(["controller", "--kubeconfig", "relayed"]).spawn();

    // Its progress keeps the leader writing its status.
    let counts = r#"(while :; do printf "count %0900d" $((i += 1)) > "$TESTRIG_PROGRESS"; sleep 0.1; done) &"#;
    namespace
        .apply(&world.test("t", json!({"agent": {"script": format!("{counts} {}", gate("go"))}})));
    await_status(&rig, "test/t", "progress", "count");
    relay.is_blocked.store(true, SeqCst);
    wait_until("a patch to be on its way", || relay.has_caught.load(SeqCst));
    old.signal(Signal::STOP);

    let _new = rig.testrig(["controller", "--state-dir", "new"]).spawn();
    world.put("go");
    await_status(&rig, "test/t", "verdict", "passed");
    let audit = fs::read_to_string(namespace.cluster().audit_log()).unwrap().len();
    relay.is_blocked.store(false, SeqCst);
    let uri = format!("/namespaces/{}/tests/t/status", namespace.name());
    wait_until("the patch to be refused", || {
        let log = fs::read_to_string(namespace.cluster().audit_log()).unwrap();
        let mut later = log.get(audit..).unwrap_or(&log).lines();
        later.any(|line| line.contains(&uri) && line.contains(r#""code":409"#))
    });
    assert_eq!(namespace.get("test/t")["status"]["verdict"], "passed");
}

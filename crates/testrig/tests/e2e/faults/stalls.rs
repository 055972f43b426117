//! Writes that the API server is slow to answer.

use rustix::process::Signal;
use testrig_testkit::{Backend, Rig, wait_until};

use super::webhook::Webhook;
use crate::engine::script;

#[test]
#[ignore = "needs node"]
fn a_stalled_status_delays_only_its_own_run() {
    let rig = Rig::on(Backend::Controller);
    let _webhook = Webhook::stalling(&rig, "tests/status", "stalled");
    let stalled = rig.run(&script("stalled", "true")).spawn();
    wait_until("a write to stall", || rig.path("webhook/stalled").exists());
    rig.run(&script("prompt", "true")).finish().assert_code(0);
    assert!(!stalled.stderr().contains("passed"), "{}", stalled.stderr());
    rig.write("webhook/release", "");
    stalled.finish().assert_code(0);
}

#[test]
#[ignore = "needs node"]
fn an_interrupt_ends_the_sending_of_programs() {
    let rig = Rig::sending(Backend::Kubernetes);
    let _webhook = Webhook::stalling(&rig, "secrets", "testrig-helper");
    let mut running = rig.run(&script("t", "true")).spawn();
    running.wait_until("a part to stall", |_| rig.path("webhook/stalled").exists());
    running.signal(Signal::INT);
    running.finish().assert_code(130).ctrf().assert_entry("t", "other", "interrupted");
    rig.write("webhook/release", "");
    rig.assert_nothing_left();
}

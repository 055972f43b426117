//! Runs a built-in agent's steps one at a time, so that a test can kill one or repeat one.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use testrig_testkit::{Cli, Ctrf, Finished, Namespace, Rig, Signal};

/// One Resource or Test. Its files are in the rig's folder `id`.
pub struct Steps<'a> {
    rig: &'a Rig,
    agent: &'static str,
    pub id: &'static str,
}

impl<'a> Steps<'a> {
    pub fn new(rig: &'a Rig, agent: &'static str, id: &'static str, config: Value) -> Self {
        rig.write(format!("{id}/config"), config.to_string());
        rig.write(format!("{id}/outputs"), "");
        rig.write(format!("{id}/progress"), "");
        fs::create_dir_all(rig.path(id).join("results")).unwrap();
        Self { rig, agent, id }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.rig.path(self.id).join(name)
    }

    pub fn step(&self, action: &str) -> Cli<'a> {
        let files = ["CONFIG", "OUTPUTS", "MESSAGE", "PROGRESS", "RESULTS"].into_iter();
        let step = (self.rig.testrig(["agent", self.agent]))
            .env("TESTRIG_ACTION", action)
            .env("TESTRIG_NAME", self.id)
            .env("TESTRIG_RUN_ID", "by-hand")
            .env("TESTRIG_ATTEMPT", "1")
            .env("TESTRIG_ID", self.id)
            .env("TESTRIG_SECRETS", self.rig.path("roles"));
        files.fold(step, |step, it| {
            step.env(&format!("TESTRIG_{it}"), self.path(&it.to_lowercase()))
        })
    }

    #[track_caller]
    pub fn create(&self) -> Value {
        self.step("create").finish().assert_code(0);
        self.outputs()
    }

    pub fn outputs(&self) -> Value {
        testrig_agent::outputs::read(&self.path("outputs")).unwrap().into()
    }

    /// Signals the step and its tools once `is_time`.
    #[track_caller]
    pub fn interrupt(&self, action: &str, signal: Signal, is_time: impl Fn() -> bool) -> Finished {
        let mut step = self.step(action).spawn();
        step.wait_until("the moment to interrupt", |_| is_time());
        step.signal_group(signal);
        step.finish()
    }

    /// Kills a create where a stand-in pauses.
    #[track_caller]
    pub fn kill_create_at(&self, point: &str) {
        self.rig.write(format!("stand-ins/pause-at-{point}"), "");
        let paused = self.rig.path("stand-ins/paused");
        self.interrupt("create", Signal::KILL, || paused.exists());
        fs::remove_file(paused).unwrap();
    }

    #[track_caller]
    pub fn diagnose(&self) -> String {
        self.step("diagnose").finish().assert_code(0).stdout.clone()
    }

    /// The test's cases, each with a part of its message. One that passed has none.
    #[track_caller]
    pub fn assert_cases(&self, expected: &[(&str, &str)]) {
        let report = Ctrf::read(&self.path("results").join(testrig_agent::contract::CASES_FILE));
        for (name, message) in expected {
            report.assert_entry(
                name,
                if message.is_empty() { "passed" } else { "failed" },
                message,
            );
        }
        assert_eq!(report.entries().len(), expected.len());
    }

    /// Also checks that no temporary folder is left.
    #[track_caller]
    pub fn destroy(&self) {
        self.step("destroy").finish().assert_code(0);
        assert!(!self.rig.temp_dir().join(format!("testrig-{}", self.id)).exists());
    }

    /// The second gets the same outputs, as when testrig died before it could record the first.
    #[track_caller]
    pub fn destroy_twice(&self) {
        let outputs = fs::read(self.path("outputs")).unwrap();
        self.destroy();
        fs::write(self.path("outputs"), outputs).unwrap();
        self.destroy();
    }

    /// As when the machine that ran the create is lost.
    pub fn lose_outputs(&self) {
        fs::write(self.path("outputs"), "").unwrap();
    }
}

pub fn decode(base64: &str) -> String {
    use base64::Engine;
    String::from_utf8(base64::prelude::BASE64_STANDARD.decode(base64.trim()).unwrap()).unwrap()
}

pub fn encode(text: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text)
}

/// An id that no other test of the shared cluster has, and that cluster's kubeconfig as base64.
pub fn in_cluster(namespace: &Namespace) -> (&'static str, String) {
    (
        namespace.name().replace("testrig-test", "agent").leak(),
        encode(&namespace.kubectl(&["config", "view", "--flatten"])),
    )
}

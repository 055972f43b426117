//! Scripts that stand in for tools which need a cloud, a vCenter or a container engine.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use testrig_testkit::{Rig, settings};

pub fn source(name: &str) -> PathBuf {
    settings::checkout("crates/testrig/tests/e2e/agents/stand-ins").join(name)
}

/// One of the stand-ins' parts in Python.
pub fn helper(rig: &Rig, name: &str) -> Command {
    let mut python = rig.command("python3");
    python.args(["-S", "-B"]).arg(source(&format!("{name}.py")));
    python
}

/// Has the calls of a real program recorded and counted.
pub fn watch_real(rig: &Rig, program: &str) {
    std::os::unix::fs::symlink(source("real"), rig.path("bin").join(program)).unwrap();
}

/// A local rig with these stand-ins on its `PATH`.
pub fn rig_with(tools: &[&str]) -> Rig {
    let mut rig = Rig::local();
    fs::create_dir(rig.path("stand-ins")).unwrap();
    for name in tools.iter().chain(&["common.sh"]) {
        std::os::unix::fs::symlink(source(name), rig.path("bin").join(name)).unwrap();
    }
    rig.set_env("STAND_INS", rig.path("stand-ins"));
    rig
}

/// The names of the things that a stand-in holds.
pub fn held_by(rig: &Rig, tool: &str) -> Vec<String> {
    let entries = fs::read_dir(rig.path("stand-ins").join(tool)).into_iter().flatten();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// The command lines so far that begin with `start`.
pub fn calls(rig: &Rig, start: &str) -> Vec<String> {
    rig.read("stand-ins/calls")
        .lines()
        .filter(|it| it.starts_with(start))
        .map(String::from)
        .collect()
}

#[test]
fn a_stand_in_refuses_a_flag_that_the_tool_lacks() {
    let mut rig = rig_with(&["eksctl", "govc", "kind", "sonobuoy"]);
    rig.set_env("GOVC_URL", "vcenter.invalid");
    rig.set_env("GOVC_USERNAME", "admin");
    rig.set_env("GOVC_PASSWORD", "vsphere-password");
    for call in ["eksctl delete cluster", "govc find", "kind get clusters", "sonobuoy status"] {
        let output = rig.command("sh").args(["-c", &format!("{call} --nmae=a")]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "Error: unknown flag: --nmae\n");
        assert!(!output.status.success(), "{call}");
    }
}

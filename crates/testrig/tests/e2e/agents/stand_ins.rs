//! Scripts that stand in for tools which need a cloud, a vCenter or a container engine.

use std::fs;

use testrig_testkit::{Rig, settings};

/// A local rig with these stand-ins on its `PATH`.
pub fn rig_with(tools: &[&str]) -> Rig {
    let mut rig = Rig::local();
    let folder = settings::checkout("crates/testrig/tests/e2e/agents/stand-ins");
    fs::create_dir(rig.path("stand-ins")).unwrap();
    for name in tools.iter().chain(&["common.sh"]) {
        std::os::unix::fs::symlink(folder.join(name), rig.path("bin").join(name)).unwrap();
    }
    rig.set_env("STAND_INS", rig.path("stand-ins"));
    rig
}

/// The names of the things that a stand-in holds.
pub fn held_by(rig: &Rig, tool: &str) -> Vec<String> {
    let entries = fs::read_dir(rig.path("stand-ins").join(tool)).unwrap();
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

//! Finds a step's processes, also those that left its process group or outlived their driver.
//!
//! This reads `/proc`. Where there is none, only process groups are known.

use std::fs::{self, File};
use std::io::Read;

use rustix::process::{self, Pid, Signal};
use testrig_agent::contract;

/// With few enough process ids to look at, trying each beats listing `/proc`.
const PROBE_LIMIT: i32 = 64;

struct Stat {
    zombie: bool,
    group: i32,
    started: u64,
}

/// Such a file has no size, so the standard library would take it in many small reads.
fn read_line(path: &str) -> Option<String> {
    let mut line = [0; 2048];
    let length = File::open(path).ok()?.read(&mut line).ok()?;
    Some(String::from_utf8_lossy(&line[..length]).into_owned())
}

fn stat(pid: Pid) -> Option<Stat> {
    let text = read_line(&format!("/proc/{}/stat", pid.as_raw_pid()))?;
    // The name before these fields may itself hold spaces and brackets.
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    Some(Stat {
        zombie: *fields.first()? == "Z",
        group: fields.get(2)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
    })
}

fn all() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Names a process in a way that a later one with the same id does not match.
pub fn handle(pid: Pid) -> String {
    format!("{}@{}", pid.as_raw_pid(), stat(pid).map_or(0, |stat| stat.started))
}

/// The process, if it still runs.
pub fn from_handle(handle: &str) -> Option<Pid> {
    let (pid, started) = handle.split_once('@')?;
    let pid = Pid::from_raw(pid.parse().ok().filter(|&pid| pid > 0)?)?;
    stat(pid).filter(|stat| !stat.zombie && stat.started.to_string() == started).map(|_| pid)
}

/// This process does not count. Nor do zombies: in a container, nobody may be there to reap them.
pub fn group_is_alive(leader: Pid) -> bool {
    if process::test_kill_process_group(leader).is_err() {
        return false;
    }
    let counts = |pid| {
        let member = stat(pid).filter(|it| it.group == leader.as_raw_pid())?;
        Some(!member.zombie && pid != process::getpid())
    };
    let members = Vec::from_iter(all().into_iter().filter_map(counts));
    members.is_empty() || members.contains(&true)
}

/// A group that is already gone needs no signal.
pub fn signal_group(leader: Pid, signal: Signal) {
    let _ = process::kill_process_group(leader, signal);
}

/// The processes whose environment has this `TESTRIG_ID`. If the step's first process `began`
/// only a moment ago, nothing with a lower id can be one of them.
pub fn marked(object_id: &str, began: Option<Pid>) -> Vec<Pid> {
    let recent = began.and_then(|first| {
        let newest = read_line("/proc/loadavg")?;
        let newest: i32 = newest.split_whitespace().last()?.parse().ok()?;
        let later = first.as_raw_pid() + 1..=newest;
        (0..PROBE_LIMIT).contains(&(newest - first.as_raw_pid())).then_some(later)
    });
    let mut candidates = recent.map_or_else(all, |ids| ids.filter_map(Pid::from_raw).collect());
    let marker = format!("{}={object_id}", contract::ID);
    candidates.retain(|&pid| {
        let environment =
            fs::read(format!("/proc/{}/environ", pid.as_raw_pid())).unwrap_or_default();
        pid != process::getpid()
            && environment.split(|&byte| byte == 0).any(|entry| entry == marker.as_bytes())
    });
    candidates
}

/// A process that is gone is passed over.
pub fn signal_each(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        let _ = process::kill_process(pid, signal);
    }
}

/// Servers overwrite their environment to retitle themselves, so a marked process also gives away
/// those in its group.
pub fn kill_with_groups(pids: &[Pid]) {
    // To `kill`, the group 1 means every process.
    let groups = pids.iter().filter_map(|&pid| Pid::from_raw(stat(pid)?.group));
    for group in groups.filter(|&group| !group.is_init() && group != process::getpgrp()) {
        signal_group(group, Signal::KILL);
    }
    signal_each(pids, Signal::KILL);
}

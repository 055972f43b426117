use std::fs;

use serde_json::json;
use testrig_testkit::{Rig, Signal, settings};

use super::steps::Steps;

/// A disk that copies its boot sector to the next sector, and then prints `OK` on the console.
pub fn self_writing_disk() -> Vec<u8> {
    let code: [&[u8]; 7] = [
        &[0xb8, 0x01, 0x03, 0xb9, 0x02, 0x00, 0xb6, 0x00], // write 1 sector, at sector 2
        &[0x31, 0xdb, 0x8e, 0xc3, 0xbb, 0x00, 0x7c],       // from 0000:7c00
        &[0xcd, 0x13, 0x72, 0x09],                         // call the BIOS; on failure, halt
        &[0xba, 0xf8, 0x03],                               // choose the serial port
        &[0xb0, b'O', 0xee],
        &[0xb0, b'K', 0xee],
        &[0xf4, 0xeb, 0xfd], // halt
    ];
    let mut disk = code.concat();
    disk.resize(1 << 20, 0);
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    disk
}

pub fn guests(rig: &Rig) -> usize {
    rig.processes().iter().filter(|process| process.command.contains("qemu-system")).count()
}

#[test]
#[ignore = "needs qemu"]
fn guests_come_and_go_apart_and_never_change_their_disk() {
    let rig = Rig::local();
    rig.write("a disk,x:1", self_writing_disk());
    let config = |ready| json!({"disk": "a disk,x:1", "memory": "64Mi", "readyPattern": ready});
    let ready = Steps::new(&rig, "qemu", "ready", config("^OK$"));
    let console = ready.create()["consoleLog"].as_str().unwrap().to_owned();
    assert_eq!(fs::read_to_string(console).unwrap(), "OK");

    let killed = Steps::new(&rig, "qemu", "killed", config("never"));
    let is_waiting =
        || fs::read_to_string(killed.path("progress")).is_ok_and(|it| it.contains("never"));
    killed.interrupt("create", Signal::KILL, is_waiting);
    assert_eq!(guests(&rig), 2);
    killed.lose_outputs();
    killed.destroy();
    assert_eq!(guests(&rig), 1);

    let late = Steps::new(&rig, "qemu", "late", config("never"));
    let console = rig.temp_dir().join("testrig-late/console.log");
    let timed_out =
        late.interrupt("create", Signal::TERM, || fs::read(&console).is_ok_and(|it| it == b"OK"));
    timed_out.assert_code(1).assert_stderr_has("the guest was never ready");
    assert_eq!(late.diagnose(), "qemu is running\n== console.log\nOK\n");
    late.destroy();

    ready.destroy_twice();
    rig.assert_nothing_left();
    assert_eq!(fs::read_to_string(ready.path("results/console.log")).unwrap(), "OK");
    assert!(fs::read(rig.path("a disk,x:1")).unwrap() == self_writing_disk());
}

#[test]
#[ignore = "needs qemu"]
fn a_guest_that_cannot_start_says_why() {
    let rig = Rig::local();
    let absent = Steps::new(&rig, "qemu", "absent", json!({"disk": "absent.img"}));
    absent.step("create").finish().assert_code(1).assert_stderr_has("disk: cannot find absent.img");
    rig.write("empty", "");
    let broken = Steps::new(&rig, "qemu", "broken", json!({"kernel": "empty"}));
    broken.step("create").finish().assert_code(1).assert_stderr_has("could not load kernel");
    broken.destroy();
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs qemu"]
fn the_example_reaches_a_linux_guest_through_a_forwarded_port() {
    let rig = Rig::local();
    let param =
        |name: &str, variable| format!("--param={name}={}", settings::required(variable).display());
    let run = (rig.run_path(settings::checkout("examples/qemu/suite.yaml")))
        .args([param("kernel", settings::KERNEL), param("modules", settings::KERNEL_MODULES)])
        .finish();
    let report = run.assert_code(0).ctrf();
    assert!(report.stdout("answers")[0].starts_with("Linux guest "), "{run}");
    rig.assert_nothing_left();
    assert_eq!(fs::read_dir(rig.temp_dir()).unwrap().count(), 0);
}

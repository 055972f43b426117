use serde_json::{Value, json};

use super::moto::rig_in;
use super::steps::Steps;

#[test]
#[ignore = "needs moto"]
fn a_machine_passes_only_once_it_says_that_it_runs_the_target() {
    let rig = rig_in("us-east-2", &[]);
    let expected = [
        ("mi-absent", "it is not registered"),
        ("mi-never-returns", "InvalidInstanceId"),
        ("mi-no-update", "`apiclient update apply`: Failed: No update available"),
        ("mi-rollback", "it runs 1.0.0"),
        ("mi-silent", "gave no version_id"),
        ("mi-sound", ""),
    ];
    for (id, _) in &expected[1..] {
        let machine =
            json!({"InstanceId": id, "PingStatus": "Online", "version": "1.0.0", "fault": id[3..]});
        rig.write(format!("stand-ins/ssm/{id}"), machine.to_string());
    }
    let url = "file:///it's $(mine)?a&b";
    let config = json!({
        "awsRegion": "us-east-2", "instanceIds": expected.map(|it| it.0), "migrateToVersion": "v1.1.0",
        "tufRepo": {"metadataUrl": url, "targetsUrl": "file:///targets"}, "bootTimeout": 1,
    });
    let test = Steps::new(&rig, "bottlerocket-migration", "migrates", config);
    test.step("test").finish().assert_code(1);
    test.assert_cases(&expected);
    let machine: Value = serde_json::from_str(&rig.read("stand-ins/ssm/mi-sound")).unwrap();
    let settings = json!({
        "updates.metadata-base-url": url, "updates.targets-base-url": "file:///targets",
        "updates.version-lock": "v1.1.0", "updates.ignore-waves": "true",
    });
    assert_eq!(machine["settings"], settings);
}

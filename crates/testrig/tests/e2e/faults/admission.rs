//! A webhook refuses pods, adds sidecars to them, and moves the times that their node reports.

use jiff::Timestamp;
use serde_json::json;
use testrig_testkit::{Backend, Rig};

use super::suite::{Form, Suite};
use super::webhook::Webhook;
use super::{IDLE, assert_other, object_of};

#[test]
#[ignore = "needs node"]
fn refusals_sidecars_and_a_wrong_clock() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let _webhook = Webhook::start(&rig);
    suite.script("refused", "true");
    for form in Form::BOTH_KINDS {
        suite.test("meshed", form, "echo mine").with(json!({"gracePeriod": "1s"}));
        // By the node's times the first is long overdue, and the second has far to go.
        suite.test("behind", form, "sleep 2").with(json!({"timeout": "10m"}));
        suite
            .test("ahead", form, &format!("trap exit TERM; {IDLE}"))
            .with(json!({"timeout": "2s"}));
    }

    let began = Timestamp::now();
    let report = rig.run(&suite.to_string()).arg("--no-cleanup").finish().assert_code(3).ctrf();
    let run_times = began.as_millisecond()..=Timestamp::now().as_millisecond();
    assert_other(&report, "refused", &["policy.testrig.test", "not on a Friday"]);
    let pods = rig.namespace().list("pods");
    for form in Form::BOTH_KINDS {
        let [meshed, behind, ahead] = ["meshed", "behind", "ahead"].map(|it| form.name(it));
        assert_eq!(report.assert_entry(&meshed, "passed", "").stdout(&meshed), ["mine"]);
        let mut containers =
            object_of(&pods, &meshed)["status"]["containerStatuses"].as_array().unwrap().iter();
        assert!(containers.any(|it| it["name"] == "proxy" && it["state"]["running"].is_object()));

        report.assert_entry(&behind, "passed", "");
        report.assert_entry(&ahead, "other", "Exceeded timeout of 2s");
        for name in [behind, ahead] {
            let by_node = object_of(&pods, &name)["status"]["startTime"].as_str().unwrap();
            let skew = began.duration_since(by_node.parse().unwrap());
            assert!(skew.as_mins().abs() > 20, "the node says that {name} began at {by_node}");
            let [start, stop, duration] =
                ["start", "stop", "duration"].map(|it| report.entry(&name)[it].as_i64().unwrap());
            let is_sane = run_times.contains(&start) && run_times.contains(&stop) && start <= stop;
            assert!(is_sane && (0..600_000).contains(&duration), "{:#}", report.entry(&name));
        }
    }
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
    rig.assert_nothing_left();
}

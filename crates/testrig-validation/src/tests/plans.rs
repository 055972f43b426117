use serde_json::{Value, json};
use testrig_core::outcome::Status;
use testrig_core::yaml;

use super::{catalog, recipe};
use crate::image::Overrides;
use crate::{Data, Placement, Recipe, Request, Selection, Snapshot, Validation};

const SNAPSHOT: &str = "measurements:
- {type: OS, subtypes: [{subtype: release, data: {ID: ubuntu, VERSION_ID: 22.10}}]}
- {type: SystemD, subtypes: [{subtype: containerd.service, data: {LimitNOFILE: 1048576}}]}";

const PRIVILEGED: &str = "{name: peek, phase: deployment, image: i, args: ['${a.b}'],
                           rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]}";

fn validation<T>(recipe: &Recipe, allow_rules: bool, look: impl FnOnce(Validation) -> T) -> T {
    let request = Request { allow_rules, ..Request::default() };
    look(Validation {
        selection: &Selection::new(recipe, &catalog(PRIVILEGED), &request).unwrap(),
        snapshot: &Snapshot::parse("s", SNAPSHOT.as_bytes()).unwrap(),
        data: &Data::new(recipe, SNAPSHOT.as_bytes()).unwrap(),
        run_id: "r1",
        namespace: "ns",
        no_cluster: false,
        cluster_role: None,
        pull_secrets: &[],
        placement: &Placement::default(),
        overrides: &Overrides::default(),
        testrig_image: Some("own"),
        default_image: "default",
        gpu_image: "cuda",
    })
}

#[test]
fn each_constraint_is_a_test_with_its_verdict() {
    let recipe = recipe(
        "constraints:
- {name: SystemD.containerd.service.LimitNOFILE, value: '>= 65536'}
- {name: OS.release.VERSION_ID, value: 22.10}
- {name: OS.release.VERSION_ID, value: 22.1, remediation: Reinstall}
- {name: OS.release.ID, value: '>= 1'}
- {name: os.release.id, value: ubuntu}
- {name: GPU.smi.driver, value: '>= 570', severity: warning}
validation: {readiness: {constraints: [{name: OS.release.ID, value: rhel, severity: warning}]}}",
    );
    let plan = validation(&recipe, false, |validation| validation.plan().unwrap());
    let verdicts: Vec<_> = plan.objects().iter().filter_map(|test| test.preset.as_ref()).collect();
    let expected = [
        (Status::Passed, "found `1048576`"),
        (Status::Passed, "found `22.10`"),
        (Status::Failed, "Expected `22.1`, found `22.10`. Reinstall"),
        (Status::Other, "which is not a version"),
        (Status::Other, "near paths are `OS.release.ID`"),
        (Status::Skipped, "no `GPU` measurement"),
        (Status::Skipped, "Warning: Expected `rhel`, found `ubuntu`"),
    ];
    assert_eq!(verdicts.len(), expected.len());
    for (verdict, (status, ending)) in verdicts.iter().zip(expected) {
        assert!(verdict.status == status && verdict.message.ends_with(ending), "{verdict:?}");
    }
    let report = &plan.object(2).report;
    assert_eq!(report.name.as_deref(), Some("OS.release.VERSION_ID"));
    assert_eq!(
        json!(report.extra),
        json!({"expected": "22.1", "actual": "22.10", "remediation": "Reinstall"})
    );
}

#[test]
fn rules_go_to_an_account_of_their_own_and_only_when_allowed() {
    let look = |validation: Validation| (validation.access_objects(), validation.plan().unwrap());
    let (objects, _) = validation(&Recipe::default(), false, look);
    assert_eq!(objects.len(), 5);
    assert!(!json!(objects).to_string().contains("secrets"));

    let (objects, plan) = validation(&Recipe::default(), true, look);
    let account = |name| plan.object(plan.find(name).unwrap()).agent().service_account_name.clone();
    assert_eq!(account("nodes-ready").as_deref(), Some("aicr-validator-r1"));
    assert_eq!(account("peek").as_deref(), Some("aicr-validator-r1-peek"));
    let binding = objects.iter().find(|it| it["roleRef"]["name"] == "aicr-validator-r1-peek");
    assert_eq!(
        binding.unwrap()["subjects"],
        json!([{"kind": "ServiceAccount", "name": "aicr-validator-r1-peek", "namespace": "ns"}])
    );
}

#[test]
fn the_validation_input_has_the_recipes_parts_as_they_were_spelled() {
    let recipe = recipe(
        "metadata: {version: 1.10}
deploymentOrder: [a]
componentRefs: [{name: a, overrides: {replicas: 2, mode: no, enabled: true}}]
validation: {deployment: {checks: [peek], constraints: [{name: x, value: 22.10}]}}",
    );
    let objects = validation(&recipe, false, |validation| validation.data_objects());
    assert_eq!(objects[0]["data"]["snapshot.yaml"], SNAPSHOT);
    let text = objects[2]["data"]["validation.yaml"].as_str().unwrap();
    assert!(text.contains("mode: \"no\""), "YAML 1.1 readers would take it for false: {text}");
    let input: Value = yaml::parse("v", text.as_bytes()).unwrap()[0].read("v").unwrap();
    let expected = json!({
        "apiVersion": "validator.nvidia.com/v1alpha1",
        "kind": "ValidationInput",
        "metadata": {"version": "1.10"},
        "componentRefs": [{"name": "a", "overrides": {"replicas": 2, "mode": "no", "enabled": true}}],
        "config": {"deployment": {"checks": ["peek"], "constraints": [{"name": "x", "value": "22.10"}]}},
    });
    assert_eq!(input, expected);
}

use serde_json::{Value, json};
use testrig_core::outcome::Status;
use testrig_core::yaml;

use super::{catalog, recipe};
use crate::image::Overrides;
use crate::{Data, Forwarded, Kind, Placement, Recipe, Request, Selection, Snapshot, Validation};

const SNAPSHOT: &str = "measurements:
- {type: OS, subtypes: [{subtype: release, data: {ID: ubuntu, VERSION_ID: 22.10}}]}
- {type: SystemD, subtypes: [{subtype: containerd.service, data: {LimitNOFILE: 1048576}}]}";

const PRIVILEGED: &str = "{name: peek, phase: deployment, image: i, args: ['${a.b}'],
                           rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]}";

const AICRS: &str = "
{name: inference-perf, phase: performance, image: r/aicr-validators/p:v1, timeout: 2m},
{name: nccl-all-reduce-bw-net, phase: performance, image: r/aicr-validators/p:v1, dependencyAffinity: [
    {componentRef: db, podLabelSelector: {a: b}},
    {componentRef: db, podLabelSelector: {c: d}, requirement: required, topologyKey: zone},
    {componentRef: absent, podLabelSelector: {e: f}}]}";

fn validation<T>(recipe: &Recipe, allow_rules: bool, look: impl FnOnce(Validation) -> T) -> T {
    let request = Request { allow_rules, ..Request::default() };
    let entries =
        format!("{PRIVILEGED}, {}", if recipe.component("db").is_some() { AICRS } else { "" });
    let selection = Selection::new(recipe, &catalog(&entries), &request).unwrap();
    let plural = |kind: &Kind| (kind.clone(), format!("{}s", kind.name.to_lowercase()));
    look(Validation {
        selection: &selection,
        snapshot: &Snapshot::parse("s", SNAPSHOT.as_bytes()).unwrap(),
        data: &Data::new(recipe, &selection, SNAPSHOT.as_bytes()).unwrap(),
        tolerations: &[],
        plurals: &selection.kinds_read().into_iter().map(plural).collect(),
        pull_policy: None,
        forwarded: &Forwarded::default(),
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

#[test]
fn a_recipe_opens_to_its_reader_only_what_it_names() {
    let operations = [
        ("a.io/v1", "Thing", ""),
        ("a.io/v1", "Gadget", "name: one"),
        ("v1", "Pod", ""),
    ]
    .map(|(api, kind, name)| {
        format!(
            "{{assert: {{resource: {{apiVersion: {api}, kind: {kind}, metadata: {{{name}}}}}}}}}"
        )
    });
    let recipe = json!({
        "componentRefs": [{
            "name": "a",
            "expectedResources": [{"kind": "ConfigMap", "name": "settings"}],
            "healthCheckAsserts": super::health::test_of(&operations.join(", ")),
        }],
        "validation": {"deployment": {"checks": ["expected-resources"]}},
    });
    let objects = validation(&super::recipe(&recipe.to_string()), false, |it| it.access_objects());
    let own = |it: &&Value| it["metadata"]["name"] == "aicr-validator-r1-expected-resources";
    let role = objects.iter().filter(own).find(|it| it["kind"] == "ClusterRole").unwrap();
    let expected = json!([
        {"apiGroups": ["a.io"], "resources": ["gadgets"], "verbs": ["get"], "resourceNames": ["one"]},
        {"apiGroups": ["a.io"], "resources": ["things"], "verbs": ["get", "list"]},
    ]);
    assert_eq!(role["rules"], expected);
    let role = objects.iter().filter(own).find(|it| it["kind"] == "Role").unwrap();
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["settings"]});
    assert_eq!(
        (&role["metadata"]["namespace"], &role["rules"]),
        (&json!("default"), &json!([rule]))
    );
    assert!(!json!(objects).to_string().contains("podgroups"), "no validator needs them");
}

#[test]
fn aicrs_images_get_their_time_their_variables_and_their_place() {
    let recipe = recipe(
        "componentRefs: [{name: db, namespace: data}, {name: gpu-operator}]
validation: {deployment: {checks: [peek]}, performance: {checks: [inference-perf, nccl-all-reduce-bw-net]}}",
    );
    let forwarded = Forwarded::read(|name| match name {
        "HF_TOKEN" => Some("hush".into()),
        "AICR_INFERENCE_PERF_NO_CLEANUP" => Some("True".into()),
        "AICR_NCCL_FABRIC" => Some("roce".into()),
        _ => Some(String::new()),
    });
    let (plan, owed, objects) = validation(&recipe, false, |it| {
        let it = Validation { forwarded: &forwarded, ..it };
        (it.plan().unwrap(), it.owed_namespaces(), it.data_objects())
    });
    let [other, inference, nccl] = [0, 1, 2].map(|index| plan.object(index));
    assert_eq!((other.inconclusive_from, inference.inconclusive_from), (None, Some(3)));
    let agent = inference.agent();
    assert_eq!(json!([agent.timeout, agent.grace_period]), json!(["3m", "1m"]));
    assert_eq!(agent.env["AICR_CHECK_TIMEOUT"], "2m0s");

    let given =
        |name| [other, inference, nccl].map(|it| it.agent().env.get(name).map(String::as_str));
    assert_eq!(given("AICR_INFERENCE_PERF_NO_CLEANUP"), [None, Some("1"), None]);
    assert_eq!(given("AICR_NCCL_FABRIC"), [None, None, Some("roce")]);
    assert_eq!(given("AICR_NCCL_RUNTIME_IMAGE"), [None; 3]);
    assert!(!json!(plan.objects()).to_string().contains("hush"));
    assert!(!json!(nccl).to_string().contains("HF_TOKEN"));
    assert_eq!(objects[3]["data"], json!({"HF_TOKEN": "aHVzaA=="}));
    let input = objects[2]["data"]["validation.yaml"].as_str().unwrap();
    assert!(input.contains("gpuAllocationPolicy: device-plugin-extended-resource\n"), "{input}");

    // `printf r1 | sha256sum`
    let owed = Vec::from_iter(owed.iter().map(|it| (it.name.as_str(), it.keep)));
    assert_eq!(
        owed,
        [("aicr-inference-perf-82f3e9c6", true), ("aicr-nccl-perf-net-82f3e9c6", false)]
    );

    let term = |labels: Value, key| json!({"labelSelector": {"matchLabels": labels}, "namespaces": ["data"], "topologyKey": key});
    let preferred = term(json!({"a": "b"}), "kubernetes.io/hostname");
    let expected = json!({
        "requiredDuringSchedulingIgnoredDuringExecution": [term(json!({"c": "d"}), "zone")],
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": preferred}],
    });
    assert_eq!(json!(nccl.agent().pod_template)["spec"]["affinity"]["podAffinity"], expected);
}

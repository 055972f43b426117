use super::{catalog, lines, recipe};
use crate::Phase::*;
use crate::{Catalog, GpuAllocation, Recipe, Request, Selection};

fn select(recipe: &Recipe, request: Request) -> Result<Selection, Vec<String>> {
    Selection::new(recipe, &catalog(""), &request).map_err(|problems| lines(&problems))
}

fn names(selection: &Selection) -> Vec<&str> {
    selection.to_run().map(|entry| entry.name.as_str()).collect()
}

#[test]
fn without_a_validation_block_the_whole_catalog_runs() {
    let all = select(&Recipe::default(), Request::default()).unwrap();
    assert_eq!((all.validators.len(), names(&all).len()), (18, 11));
    assert_eq!(all.idle_phases, [Readiness]);

    let skip_checks = vec!["dra-support".into()];
    let request = Request { phases: vec![Conformance], skip_checks, ..Request::default() };
    assert_eq!(
        names(&select(&Recipe::default(), request).unwrap()),
        ["pod-networking", "gang-scheduling", "gpu-operator-health"]
    );
}

#[test]
fn named_checks_run_in_catalog_order() {
    let recipe = recipe(
        "validation:
           conformance: {checks: [gpu-operator-health]}
           deployment: {checks: [operator-health, nodes-ready]}",
    );
    let selection = select(&recipe, Request::default()).unwrap();
    assert_eq!(names(&selection), ["nodes-ready", "operator-health", "gpu-operator-health"]);
    assert_eq!(selection.phases(), [Deployment, Conformance]);
    assert_eq!(selection.idle_phases, [Readiness, Performance]);
}

#[test]
fn every_bad_name_is_refused_at_once() {
    let recipe = recipe(
        "validation:
  deployment: {checks: [nodes-redy, nodes-ready, nodes-ready, dra-support]}
  conformance: {constraints: [{name: x, value: y}]}",
    );
    let request = Request {
        phases: vec![Deployment, Conformance, Performance],
        skip_checks: vec!["nccl".into()],
        ..Request::default()
    };
    let expected = [
        "recipe.yaml:2:25: the check `nodes-redy` is in no catalog; did you mean `nodes-ready`?",
        "recipe.yaml:2:50: the check `nodes-ready` is listed twice",
        "recipe.yaml:2:63: the check `dra-support` belongs to the conformance phase, not to deployment",
        "recipe.yaml:3:31: the conformance phase has constraints but no check to read them; add `checks`",
        "--skip-check: `nccl` is in no catalog; add its catalog with --catalog",
        "--phase: the recipe and the catalog have nothing to run in performance",
    ];
    assert_eq!(select(&recipe, request).unwrap_err(), expected);
    assert!(Selection::new(&Recipe::default(), &Catalog::default(), &Request::default()).is_err());
}

#[test]
fn without_a_recipe_an_idle_phase_is_not_blamed_on_one() {
    let request = Request { phases: vec![Readiness], ..Request::default() };
    let expected =
        "--phase: there is nothing to run in readiness; give a --recipe with constraints";
    assert_eq!(select(&Recipe::default(), request).unwrap_err(), [expected]);
}

#[test]
fn a_threshold_that_a_builtin_could_not_apply_is_refused_up_front() {
    let with = |constraint: &str| {
        let block = format!("{{checks: [pod-startup-latency], constraints: [{constraint}]}}");
        select(&recipe(&format!("validation: {{performance: {block}}}")), Request::default())
    };
    assert!(
        with("{name: pod-startup-latency, value: '<= 5', unit: s}").unwrap().warnings.is_empty()
    );
    assert!(
        with("{name: pod-startup-latency, value: '<= 5s'}").unwrap_err()[0].contains("decimal")
    );
    let millis = with("{name: pod-startup-latency, value: '<= 500', unit: ms}");
    assert!(millis.unwrap_err()[0].contains("measured in s"));
    let unread = with("{name: pod-start-latency, value: '<= 5'}").unwrap_err();
    assert!(unread[0].contains("no performance check reads `pod-start-latency`"));
    let unread = with("{name: pod-start-latency, value: '<= 5', severity: warning}").unwrap();
    assert!(unread.warnings[0].message.contains("no performance check reads"));
}

#[test]
fn what_is_ignored_is_mentioned() {
    let recipe = recipe("validation: {deployment: {checks: [a], constraint: []}, conformence: {}}");
    let catalog = catalog(
        "{name: a, phase: deployment, image: i, fromTheFuture: [], env: [{name: HF_TOKEN, value: x}],
          rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]}",
    );
    let selection = Selection::new(&recipe, &catalog, &Request::default()).unwrap();
    let warnings: Vec<_> = selection.warnings.iter().map(|warning| &warning.message).collect();
    let expected = [
        "`conformence` is ignored; did you mean `conformance`?",
        "`constraint` is ignored; did you mean `constraints`?",
        "`fromTheFuture` is ignored",
        "validator `a`: its HF_TOKEN is dropped; set it where you run testrig",
        "validator `a`: `rules` are ignored without --allow-rules",
    ];
    assert_eq!(warnings, expected);
}

fn skipping(names: &[&str]) -> Request {
    Request { skip_checks: names.iter().map(|&name| name.into()).collect(), ..Request::default() }
}

#[test]
fn a_listed_check_may_be_left_out_unknown_and_still_reads_its_constraints() {
    let with = |constraint| {
        recipe(&format!(
            "validation: {{performance: {{checks: [nccl], constraints: [{constraint}]}}}}"
        ))
    };
    let listed = with("{name: nccl, value: '>= 300'}");
    let problems = select(&listed, skipping(&[])).unwrap_err();
    assert!(problems.len() == 1 && problems[0].contains("or pass --skip-check"), "{problems:?}");
    let selection = select(&listed, skipping(&["nccl"])).unwrap();
    assert_eq!((selection.validators.len(), names(&selection).len()), (1, 0));
    assert!(select(&listed, skipping(&["nccl", "other"])).unwrap_err()[0].contains("`other`"));

    let by_reference = with("{name: nccl-benchmark-runtime-ref, value: gb200/eks}");
    assert!(select(&by_reference, skipping(&["nccl"])).unwrap_err()[0].contains("inline"));
}

#[test]
fn what_the_recipe_rules_out_gets_no_job() {
    let with = |component: &str| {
        let checks = "{deployment: {checks: [gke-gpu-nic-networks, gpu-operator-health]},
                       conformance: {checks: [secure-accelerator-access, workload-sandboxing]}}";
        let recipe = recipe(&format!("{{componentRefs: [{component}], validation: {checks}}}"));
        names(&select(&recipe, Request::default()).unwrap()).join(" ")
    };
    assert_eq!(with("{name: slinky-slurm}"), "gpu-operator-health workload-sandboxing");
    assert!(
        with("{name: gke-nccl-tcpxo}")
            .starts_with("gke-gpu-nic-networks gpu-operator-health secure")
    );
    assert!(
        with("{name: gke-nccl-tcpxo, overrides: {enabled: false}}").starts_with("gpu-operator")
    );
}

#[test]
fn the_allocation_policy_is_the_recipes_or_else_the_flags() {
    use GpuAllocation::*;
    let driver = |it| {
        format!(
            "{{name: nvidia-dra-driver-gpu, overrides: {{resources: {{gpus: {{enabled: {it}}}}}}}}}"
        )
    };
    let unsettled = "{name: gpu-operator}, {name: nvidia-dra-driver-gpu}".to_owned();
    for (components, gpu_allocation, expected) in [
        (driver(true), None, Ok((Some(Claim), 0))),
        (driver(false), None, Ok((Some(DevicePlugin), 0))),
        ("{name: gpu-operator-ocp}".into(), None, Ok((Some(DevicePlugin), 0))),
        (unsettled.clone(), Some(Claim), Ok((Some(Claim), 0))),
        (unsettled, None, Ok((None, 1))),
        (driver(true), Some(DevicePlugin), Err(1)),
    ] {
        let checks = "{conformance: {checks: [secure-accelerator-access]}}";
        let recipe = recipe(&format!("{{componentRefs: [{components}], validation: {checks}}}"));
        let selection = select(&recipe, Request { gpu_allocation, ..Request::default() });
        let found =
            selection.map(|it| (it.gpu_allocation, it.warnings.len())).map_err(|it| it.len());
        assert_eq!(found, expected, "{components}");
    }
}

#[test]
fn what_a_validator_could_not_be_given_is_refused() {
    let secret = recipe(
        "componentRefs: [{name: a, expectedResources: [{kind: Secret, name: key}]}]
validation: {deployment: {checks: [expected-resources]}}",
    );
    assert!(select(&secret, Request::default()).unwrap_err()[0].contains("--allow-rules"));
    select(&secret, Request { allow_rules: true, ..Request::default() }).unwrap();
    select(&secret, skipping(&["expected-resources"])).unwrap();

    let catalog = catalog(
        "{name: a, phase: deployment, image: i,
          dependencyAffinity: [{componentRef: db, podLabelSelector: {a: b}, requirement: required}]}",
    );
    let problems = Selection::new(&Recipe::default(), &catalog, &Request::default()).unwrap_err();
    assert!(problems[0].message.contains("beside the component `db`"));
}

use super::{catalog, lines, recipe};
use crate::Phase::*;
use crate::{Catalog, Recipe, Request, Selection};

fn select(recipe: &Recipe, request: Request) -> Result<Selection, Vec<String>> {
    Selection::new(recipe, &catalog(""), &request).map_err(|problems| lines(&problems))
}

fn names(selection: &Selection) -> Vec<&str> {
    selection.to_run().map(|entry| entry.name.as_str()).collect()
}

#[test]
fn without_a_validation_block_the_whole_catalog_runs() {
    let all = select(&Recipe::default(), Request::default()).unwrap();
    assert_eq!(names(&all).len(), 9);
    assert_eq!(all.idle_phases, [Readiness]);

    let skip_checks = vec!["dra-support".into()];
    let request = Request { phases: vec![Conformance], skip_checks, ..Request::default() };
    assert_eq!(names(&select(&Recipe::default(), request).unwrap()), ["pod-networking"]);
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
    let unread = with("{name: pod-start-latency, value: '<= 5'}").unwrap();
    assert!(unread.warnings[0].message.contains("no performance check reads"));
}

#[test]
fn what_is_ignored_is_mentioned() {
    let recipe = recipe("validation: {deployment: {checks: [a], constraint: []}, conformence: {}}");
    let catalog = catalog(
        "{name: a, phase: deployment, image: i, dependencyAffinity: [],
          rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]}",
    );
    let selection = Selection::new(&recipe, &catalog, &Request::default()).unwrap();
    let warnings: Vec<_> = selection.warnings.iter().map(|warning| &warning.message).collect();
    let expected = [
        "`conformence` is ignored; did you mean `conformance`?",
        "`constraint` is ignored; did you mean `constraints`?",
        "`dependencyAffinity` is ignored",
        "validator `a`: `rules` are ignored without --allow-rules",
    ];
    assert_eq!(warnings, expected);
}

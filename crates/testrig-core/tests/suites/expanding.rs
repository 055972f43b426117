//! `matrix` and `shards`.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use testrig_core::names::is_dns_label;

use super::*;

#[test]
fn each_combination_is_an_instance_with_its_values() {
    let matrix = "matrix: {v: [1.30, '1.31'], arch: [{name: arm64, ami: {id: a1}}, {name: x86_64, ami: {id: a2}}], \
                  exclude: [{v: 1.31, arch: arm64}], include: [{v: 2, arch: arm64}, {v: 1.30, arch: arm64}]}";
    let agent = "agent: {command: [run, '${matrix.v}', '$${matrix.v}'], image: 'a:${matrix.arch.ami.id}', \
                 env: {A: '${matrix.arch}'}}, locks: ['${matrix.arch.name}']";
    let suite = load(&document("Test", "api", &format!("{matrix}, {agent}"))).unwrap();
    assert_eq!(
        suite.names(),
        ["api-1-30-arm64", "api-1-30-x86-64", "api-1-31-x86-64", "api-2-arm64"]
    );
    let object = suite.get("api-1-30-x86-64");
    assert_eq!(*object.agent().command, ["run", "1.30", "$${matrix.v}"]);
    assert_eq!(
        (object.agent().image.as_deref(), &*object.agent().env["A"]),
        (Some("a:a2"), "x86_64")
    );
    assert_eq!(*object.test().unwrap().locks, ["x86_64"]);
    assert_eq!(suite.get("api-2-arm64").agent().image.as_deref(), Some("a:a1"));
}

#[test]
fn a_name_means_the_instances_that_agree() {
    let suite = [
        resource("db", "matrix: {pg: [15, 16]}, maxParallel: 1"),
        document(
            "Test",
            "api",
            "matrix: {os: [a, b], pg: [15, 16]}, shards: 2, agent: {command: [x, '${db.host}', '$${db.host}']}",
        ),
        test("on-a", "matrix: {os: [a]}, dependsOn: [api]"),
        test("last", "dependsOn: [api-b-16, on-a, api-a-15-shard-1]"),
    ];
    let suite = load(&suite.concat()).unwrap();
    assert_eq!(suite.needs("api-b-16-shard-2"), ["db-16"]);
    assert_eq!(suite.get("api-b-16-shard-2").agent().command[1], "${db-16.host}");
    assert_eq!(
        suite.needs("on-a-a"),
        ["api-a-15-shard-1", "api-a-15-shard-2", "api-a-16-shard-1", "api-a-16-shard-2"]
    );
    assert_eq!(
        suite.needs("last"),
        ["api-a-15-shard-1", "api-b-16-shard-1", "api-b-16-shard-2", "on-a-a"]
    );
    assert_eq!(suite.get("db-15").group().map(|it| (it.name, it.limit)), Some(("db", 1)));
}

#[test]
fn an_object_named_matrix_is_read_by_those_that_have_none() {
    let reads = "agent: {script: x, env: {A: '${matrix.a}'}}";
    let suite = resource("matrix", "")
        + &document("Test", "plain", reads)
        + &document("Test", "own", &format!("matrix: {{a: [one]}}, {reads}"));
    let suite = load(&suite).unwrap();
    assert_eq!((suite.needs("plain"), suite.needs("own-one")), (vec!["matrix"], vec![]));
    assert_eq!(suite.get("own-one").agent().env["A"], "one");
}

#[test]
fn a_mistake_is_told_once_at_its_line() {
    let thousand = format!("{:?}", Vec::from_iter(0..1000));
    let billion = format!("matrix: {{a: {thousand}, b: {thousand}, c: {thousand}}}");
    let with_env =
        |value: &str| format!("matrix: {{a: [1, 2]}}, agent: {{script: x, env: {{A: '{value}'}}}}");
    for (spec, cause) in [
        (&*billion, "1000 × 1000 × 1000 combinations"),
        (&format!("matrix: {{a: {thousand}}}, shards: 21"), "limit of 20,000 objects"),
        ("shards: 1000000000", "limit of 20,000 objects"),
        ("matrix: {}", "no combination"),
        ("matrix: [a]", "is a map"),
        ("matrix: {a: []}", "one value or more"),
        ("matrix: {a: [1, 1]}", "already"),
        ("matrix: {a: [{id: 1}]}", "a map with a `name`"),
        ("matrix: {a: [1], exclude: [{a: 1}]}", "no combination"),
        ("matrix: {a: [1], exclude: [{b: 1}]}", "no axis `b`"),
        ("matrix: {a: [1.30], exclude: [{a: 1.3}]}", "no value `1.3`"),
        ("matrix: {a: [1], exclude: [{}]}", "list of combinations"),
        ("matrix: {a: [1], b: [1], include: [{a: 2}]}", "give `b` too"),
        ("matrx: {a: [1]}", "did you mean `matrix`?"),
        ("matrix: {a: [1, 2]}, dependOn: []", "did you mean `dependsOn`?"),
        ("matrix: {a: [1, 2]}, resources: [dbb]", "did you mean `db`?"),
        ("matrix: {a: [1, 2]}, dependsOn: [db]", "list it under `resources`"),
        ("matrix: {pg: [17, 18]}, resources: [db]", "no instance with pg=17"),
        (&with_env("${db.host}"), "an instance for each `pg`"),
        (&with_env("${matrix.b}"), "no axis `b`"),
        (&with_env("${matrix.a.key}"), "has no `key`"),
        ("agent: {script: x, env: {A: '${matrix.a}'}}", "only an object with a `matrix`"),
        ("maxParallel: 2", "has neither"),
        ("shards: 2, maxParallel: 0", "above 0"),
        ("shards: 0", "above 0"),
        ("shards: {count: 2, split: ['3', none]}", "`none` matches nothing"),
        ("shards: {count: 2, split: []}", "matches no file"),
    ] {
        let object =
            if spec.contains("agent:") { document("Test", "t", spec) } else { test("t", spec) };
        let found = problems(&[
            resource("db", "matrix: {pg: [15, 16]}"),
            object,
            test("after", "dependsOn: [t]"),
        ]);
        let found = Vec::from_iter(found.into_iter().filter(|it| !it.contains("`db-16`")));
        assert_one(&found, "s.yaml:2:", cause);
    }
}

#[test]
fn a_name_is_written_once() {
    for [first, second] in
        [["matrix: {a: [1]}", ""], ["", "shards: 2"], ["matrix: {a: [1]}", "matrix: {a: [2]}"]]
    {
        assert_one(
            &problems(&[test("t", first), test("t", second)]),
            "s.yaml:2:",
            "`t` at s.yaml:1 already",
        );
    }
}

#[test]
fn a_small_file_cannot_come_to_a_huge_plan() {
    let axis = format!("{:?}", Vec::from_iter(0..5000));
    let script = format!("matrix: {{a: {axis}}}, agent: {{script: {}}}", "x".repeat(200_000));
    assert_one(&problems(&[document("Test", "t", &script)]), "s.yaml:1:", "512 MiB");
}

fn names_by_values(axes: &[BTreeSet<String>; 2]) -> Vec<(Vec<String>, String)> {
    let spec = json!({"agent": {"script": "x"}, "matrix": {"a": axes[0], "b": axes[1]}});
    let manifest = json!({"apiVersion": "testrig.dev/v1", "kind": "Test", "metadata": {"name": "t"}, "spec": spec});
    let suite = load(&format!("{}--- {manifest}", test("t-a-a", ""))).unwrap();
    let values = |object: &Object| object.coordinates().iter().map(|it| it.value.clone()).collect();
    suite.plan.objects().iter().map(|object| (values(object), object.name.clone())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn names_are_unique_labels_and_stay_when_values_are_added(
        axes in prop::array::uniform2(prop::collection::btree_set("[aA._é-]{0,3}|a{40}[ab]", 1..5)),
        added in prop::array::uniform2(prop::collection::btree_set("[0-9][a0-9.]{0,2}", 0..3)),
    ) {
        let before = names_by_values(&axes);
        let after = names_by_values(&[&axes[0] | &added[0], &axes[1] | &added[1]]);
        let names = BTreeSet::from_iter(after.iter().map(|it| it.1.as_str()));
        prop_assert!(names.len() == after.len() && names.into_iter().all(is_dns_label));
        prop_assert!(before.iter().all(|instance| after.contains(instance)), "{before:?} {after:?}");
    }

    #[test]
    fn each_file_goes_to_exactly_one_shard(count in 1..12usize, globs in prop::collection::vec(1..30usize, 1..4)) {
        let suite = load(&test("t", &format!("shards: {{count: {count}, split: {globs:?}}}"))).unwrap();
        let shards = Vec::from_iter(suite.plan.objects().iter().map(|it| it.shard().unwrap()));
        let (mut dealt, files) = (Vec::from_iter(shards.iter().flat_map(|it| it.files.clone())), *globs.iter().max().unwrap());
        let mut all = Numbered.files(Path::new(""), &files.to_string()).unwrap();
        all.sort();
        dealt.sort();
        prop_assert_eq!((dealt, shards.len()), (all, count.min(files)));
        for (index, shard) in shards.iter().enumerate() {
            prop_assert!(!shard.files.is_empty() && (shard.index, shard.count) == (index as u32, shards.len() as u32));
        }
    }
}

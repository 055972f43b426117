//! `split` files, dealt by their durations.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use testrig_core::plan::{FilePast, FilesPast, Plan};
use testrig_core::selection::Selection;
use testrig_core::suite::Request;

use crate::{load_files, test};

fn plan_of(count: usize, files: usize, request: &Request) -> Plan {
    let suite = test("t", &format!("shards: {{count: {count}, split: ['{files}']}}"));
    load_files(&[("s.yaml", &suite)], request).unwrap().plan
}

/// For `f0` and on: its time, the number of its last shard, and whether that failed.
fn past(files: &[(u32, usize, bool)]) -> FilesPast {
    let file = |(number, &(ms, shard, stays)): (usize, &(u32, usize, bool))| {
        (format!("f{number}"), FilePast { ms: ms.into(), shard: format!("t-shard-{shard}"), stays })
    };
    [("t".into(), files.iter().enumerate().map(file).collect())].into()
}

fn shares(plan: &Plan) -> String {
    Vec::from_iter(plan.objects().iter().map(|it| it.shard().unwrap().files.join(" "))).join(" | ")
}

fn dealt(count: usize, files: usize, past: &FilesPast) -> String {
    let mut plan = plan_of(count, files, &Request::default());
    plan.deal_by_duration(past);
    shares(&plan)
}

const SKEWED: [(u32, usize, bool); 4] =
    [(900, 1, false), (100, 2, false), (700, 1, false), (100, 2, false)];

#[test]
fn files_move_only_where_that_pays() {
    assert_eq!(dealt(2, 4, &FilesPast::new()), "f0 f2 | f1 f3");
    assert_eq!(dealt(2, 4, &past(&SKEWED)), "f0 | f1 f2 f3");
    assert_eq!(dealt(3, 4, &past(&SKEWED)), "f0 | f2 | f1 f3");
    let nearly_even = [(500, 2, false), (480, 2, false), (470, 1, false), (450, 1, false)];
    assert_eq!(dealt(2, 4, &past(&nearly_even)), "f2 f3 | f0 f1");
    assert_eq!(dealt(2, 5, &past(&nearly_even)), "f2 f3 f4 | f0 f1");
    let failed = SKEWED.map(|(ms, shard, _)| (ms, shard, shard == 1));
    assert_eq!(dealt(3, 4, &past(&failed)), "f0 f2 | f1 | f3");
}

#[test]
fn shards_that_are_run_apart_are_dealt_by_name() {
    let selection = Selection { only: vec!["t-shard-2".into()], ..Selection::default() };
    let mut plan = plan_of(2, 4, &Request { selection, ..Request::default() });
    assert!(plan.deal_by_duration(&past(&SKEWED)).is_empty());
    assert_eq!(shares(&plan), "f0 f2 | f1 f3");
}

#[test]
fn a_dealing_is_repeated_only_for_the_same_files() {
    let mut plan = plan_of(2, 4, &Request::default());
    let again = Request { shares: plan.deal_by_duration(&past(&SKEWED)), ..Request::default() };
    plan.expect(&[("t-shard-1".into(), 1600)].into());
    assert_eq!(plan.object(0).usual_ms, Some(900));
    assert_eq!(shares(&plan_of(2, 4, &again)), "f0 | f1 f2 f3");
    assert_eq!(shares(&plan_of(2, 5, &again)), "f0 f2 f4 | f1 f3");
    assert_eq!(shares(&plan_of(3, 4, &again)), "f0 f3 | f1 | f2");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_file_goes_to_exactly_one_shard_whatever_the_past(
        count in 1..8usize,
        files in 1..10usize,
        known in prop::collection::vec((prop_oneof![0..3u32, any::<u32>()], 0..9usize, any::<bool>()), 0..12),
    ) {
        let dealt = dealt(count, files, &past(&known));
        let shares = Vec::from_iter(dealt.split(" | "));
        prop_assert!(shares.len() == count.min(files) && !shares.contains(&""), "{dealt}");
        let mut all = Vec::from_iter(shares.iter().flat_map(|share| share.split(' ')));
        all.sort_unstable();
        prop_assert_eq!(all, Vec::from_iter((0..files).map(|number| format!("f{number}"))));
    }
}

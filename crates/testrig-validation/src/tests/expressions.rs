use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Answer, Expression, Scale};

fn result(expression: &str, actual: &str, scale: Scale) -> &'static str {
    match Expression::parse(expression, scale).map(|expression| expression.evaluate(actual)) {
        Ok(Answer::Met) => "pass",
        Ok(Answer::Unmet) => "fail",
        Ok(Answer::Incomparable) => "inconclusive",
        Err(_) => "refused",
    }
}

#[test]
fn every_row_of_the_table_holds() {
    for row in include_str!("constraint-cases.tsv").lines().skip(1) {
        let [expression, actual, expected] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("bad row: {row}");
        };
        assert_eq!(result(expression, actual, Scale::Versions), expected, "{row}");
    }
}

#[test]
fn measurements_compare_as_numbers() {
    for (expression, actual, expected) in [
        (">= 0.5", "0.25", "fail"),
        ("<= 2", "2.9", "fail"),
        ("> 2", "2.001", "pass"),
        ("> 1 < 2 || 5", "5.000", "pass"),
        ("<= 5s", "1", "refused"),
        ("< inf", "1", "refused"),
        ("!= 1", "NaN", "inconclusive"),
    ] {
        assert_eq!(result(expression, actual, Scale::Decimals), expected, "{expression}");
    }
}

fn dotted(numbers: &[u32]) -> String {
    numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn versions_order_as_lists_cut_to_the_expected_length(
        expected in prop::collection::vec(0..12u32, 1..4),
        mut actual in prop::collection::vec(0..12u32, 1..5),
    ) {
        let text = format!("v{}-eks-7", dotted(&actual));
        actual.resize(expected.len(), 0);
        let truths = [actual < expected, actual <= expected, actual > expected, actual >= expected];
        for (operator, truth) in ["<", "<=", ">", ">="].into_iter().zip(truths) {
            let answer = result(&format!("{operator} {}", dotted(&expected)), &text, Scale::Versions);
            prop_assert_eq!(answer, if truth { "pass" } else { "fail" });
        }
    }

    #[test]
    fn an_alternative_repeated_changes_nothing(text in "[<>=!~≥, v0-9.é+-]{0,10}", actual in "[v0-9.é-]{0,6}") {
        let twice = format!("{text} || {text}");
        prop_assert_eq!(result(&twice, &actual, Scale::Versions), result(&text, &actual, Scale::Versions));
    }
}

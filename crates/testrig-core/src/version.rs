//! Versions as clusters spell them: `v1.34.2-eks-b3126f4`, `6.14.0-1018-aws`, `580.82.07`.

use std::cmp::Ordering;

/// An optional `v`, dotted integers, and an optional suffix after `-` or `+`.
#[derive(Clone, Debug)]
pub(crate) struct Version<'a> {
    components: Vec<Integer<'a>>,
    suffix: &'a str,
}

impl<'a> Version<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (dotted, suffix) = text.split_once(['-', '+']).unwrap_or((text, ""));
        if suffix.contains(|c: char| !c.is_ascii_alphanumeric() && !".-+_~".contains(c)) {
            return None;
        }
        let components = dotted.split('.').map(Integer::parse).collect::<Option<_>>()?;
        Some(Self { components, suffix })
    }

    pub(crate) fn is_dotted(&self) -> bool {
        self.components.len() > 1
    }

    /// Orders `self` against `expected`, looking no further than `expected` goes.
    pub(crate) fn compare_to(&self, expected: &Version) -> Ordering {
        compare(&self.components, &expected.components, expected.components.len()).then_with(|| {
            let numbers = expected.suffix_numbers();
            compare(&self.suffix_numbers(), &numbers, numbers.len())
        })
    }

    /// Whether both are the same once padded with zeros, and `self` has the expected suffix.
    pub(crate) fn equals(&self, expected: &Version) -> bool {
        let length = self.components.len().max(expected.components.len());
        compare(&self.components, &expected.components, length).is_eq()
            && self.suffix_words().starts_with(&expected.suffix_words())
    }

    fn suffix_numbers(&self) -> Vec<Integer<'a>> {
        self.suffix.split(|c: char| !c.is_ascii_digit()).filter_map(Integer::parse).collect()
    }

    fn suffix_words(&self) -> Vec<&'a str> {
        self.suffix.split(['.', '-', '+']).filter(|word| !word.is_empty()).collect()
    }
}

fn compare(left: &[Integer], right: &[Integer], length: usize) -> Ordering {
    (0..length)
        .map(|i| left.get(i).unwrap_or(&Integer::ZERO).cmp(right.get(i).unwrap_or(&Integer::ZERO)))
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// Digits without leading zeros, ordered by their count first, so that no size overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Integer<'a> {
    length: usize,
    digits: &'a str,
}

impl<'a> Integer<'a> {
    const ZERO: Self = Self { length: 0, digits: "" };

    fn parse(text: &'a str) -> Option<Self> {
        let digits = text.trim_start_matches('0');
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))
            .then_some(Self { length: digits.len(), digits })
    }
}

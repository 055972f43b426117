//! What a test is known by in every run. CTRF files have it as `testId`, so it must never change.

use std::fmt;

use testrig_core::outcome::Millis;

use super::Mark;

/// A 64-bit FNV-1a hash of the names of a test's suites, and its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u64);

impl Id {
    const START: Self = Self(0xcbf2_9ce4_8422_2325);

    pub(super) fn of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        names.into_iter().fold(Self::START, |id, name| id.then(name.as_ref()))
    }

    /// Which of `count` equal ranges of ids it lies in.
    pub(super) fn range_among(self, count: usize) -> usize {
        ((u128::from(self.0) * count as u128) >> u64::BITS) as usize
    }

    /// No text has the byte that ends each name.
    pub(super) fn then(self, name: &str) -> Self {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(step(name.bytes().fold(self.0, step), 0xff))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A test as its run lists it, perhaps beside others of the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listing {
    pub name: Id,
    /// Whatever else tells it from them, such as its file.
    pub detail: Id,
    pub mark: Mark,
}

/// An id for each listing. Those of one name are numbered, the worst first, so that their order in
/// a report does not matter and one more failure among them is a new one.
pub(super) fn distinct(listings: &[Listing]) -> Vec<Id> {
    let mut order = Vec::from_iter(0..listings.len());
    order.sort_by_key(|&position| listings[position]);
    let mut ids = Vec::from_iter(listings.iter().map(|listing| listing.name));
    for namesakes in order.chunk_by(|&a, &b| listings[a].name == listings[b].name) {
        for (number, &position) in (1..).zip(namesakes).skip(1) {
            ids[position] = ids[position].then("").then(&format!("{number}"));
        }
    }
    ids
}

/// A UUID of version 8, the same whenever a run's report is written.
pub(crate) fn report_id(run: &str, start: Millis) -> String {
    let high = Id::of([run, &start.to_string()]);
    let (high, low) = (high.0 & !0xf000 | 0x8000, high.then(run).0 >> 2 | 1 << 63);
    let hex = format!("{high:016x}{low:016x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

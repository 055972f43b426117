//! What is remembered of one run.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;
use testrig_core::outcome::{Millis, Status};

use super::identity::{Id, Listing, distinct};
use super::shares::{FileTimes, Share};
use crate::text::{self, one_line};

const NAME_BYTES: usize = 200;
const SAMPLES_IN_RANGE: usize = 4;

/// Which run a snapshot is of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct About {
    /// The run's id, or the file of one that has none.
    pub name: String,
    pub report_id: String,
    /// Its suite's. Empty if another tool wrote it.
    pub title: String,
    pub start: Millis,
    pub duration: Millis,
    pub params: BTreeMap<String, String>,
    /// It was neither interrupted nor abandoned.
    pub is_finished: bool,
    /// It lacks the tests that had passed.
    pub is_rerun: bool,
    pub phases_left_out: Vec<String>,
}

impl About {
    /// `x5cwv8gz of 2031-03-15 09:30 UTC`.
    pub fn describe(&self) -> String {
        let start = text::timestamp(self.start).strftime("%F %R");
        format!("{} of {start} UTC", one_line(&self.name, NAME_BYTES))
    }
}

/// What a test came to in one run, from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    Failed,
    Other,
    /// It failed, but that was excused.
    Known,
    Flaky,
    Passed,
    Skipped,
    /// On request.
    LeftOut,
}

impl Mark {
    pub(super) fn new(status: Status, is_flaky: bool, is_excused: bool, is_left_out: bool) -> Self {
        match status {
            Status::Failed => Self::Failed,
            Status::Other => Self::Other,
            Status::Passed if is_flaky => Self::Flaky,
            Status::Passed => Self::Passed,
            Status::Skipped if is_excused => Self::Known,
            Status::Skipped if is_left_out => Self::LeftOut,
            Status::Skipped => Self::Skipped,
        }
    }

    pub(super) fn is_bad(self) -> bool {
        self <= Self::Other
    }

    pub(super) fn has_passed(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }

    pub(super) fn has_run(self) -> bool {
        self < Self::Skipped
    }

    /// One letter, for a strip of results.
    pub fn letter(self) -> char {
        match self {
            Self::Failed => 'F',
            Self::Other => 'O',
            Self::Known => 'K',
            Self::Flaky => 'R',
            Self::Passed => '.',
            Self::Skipped => 's',
            Self::LeftOut => '-',
        }
    }
}

/// What kind of thing a report lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A create or destroy, which is listed only when it fails.
    Step,
    /// Also whatever another tool lists.
    Test,
    Shard,
    /// One of a Test's instances for each node.
    Node,
    /// A case that is no test case, and so may be listed only when it fails.
    Fixture,
    Case,
}

impl Role {
    /// Whether a Test handed it back.
    pub fn is_case(self) -> bool {
        self >= Self::Fixture
    }

    /// Whether it is listed when it passes too.
    pub(super) fn is_regular(self) -> bool {
        !matches!(self, Self::Step | Self::Fixture)
    }
}

/// A test or a case, apart from any run.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub suite: Vec<String>,
    pub name: String,
    pub role: Role,
    /// The name of its Test in the manifest.
    pub family: String,
    /// Its Test with all shards, and that one's phase.
    pub(super) group: Id,
    pub(super) phase: Id,
}

impl Subject {
    /// After the suites around it.
    pub fn full_name(&self) -> String {
        text::qualified(&self.suite, &self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sample {
    pub id: Id,
    pub duration: u32,
    pub mark: Mark,
}

/// One run's results.
#[derive(Debug, Default, PartialEq)]
pub struct Snapshot {
    pub about: About,
    /// Sorted by id.
    pub(crate) samples: Vec<Sample>,
    /// Where each range of ids ends among them. A search of them all would miss the cache at each turn.
    ends: Vec<u32>,
    /// The marks of each sharded Test's shards.
    shards: HashMap<Id, Vec<Mark>>,
    /// Of each shard of a `split`.
    pub(super) shares: BTreeMap<Id, Share>,
    /// The Tests of which some shard had no chance to list all its cases.
    cut_short: HashSet<Id>,
    /// The Tests that have an instance for each node.
    pub(super) on_nodes: HashSet<String>,
    measures: HashMap<Id, BTreeMap<String, f64>>,
}

impl Snapshot {
    pub(crate) fn find(&self, id: Id) -> Option<Sample> {
        let range = id.range_among(self.ends.len());
        let start = range.checked_sub(1).map_or(0, |before| self.ends[before]);
        let near = &self.samples[start as usize..*self.ends.get(range)? as usize];
        near.binary_search_by_key(&id, |it| it.id).ok().map(|at| near[at])
    }

    /// The value of an output that the test's `expect` names.
    pub(crate) fn measure(&self, id: Id, key: &str) -> Option<f64> {
        self.measures.get(&id)?.get(key).copied()
    }

    /// Whether the subject's Test, or any shard of it, has such a mark.
    pub(super) fn group_has(&self, subject: &Subject, wanted: impl Fn(Mark) -> bool) -> bool {
        match self.shards.get(&subject.group) {
            Some(marks) => marks.iter().copied().any(wanted),
            None => self.find(subject.group).is_some_and(|it| wanted(it.mark)),
        }
    }

    /// Whether a shard had the same files in both runs. Whatever is no such shard had none.
    pub(super) fn has_share_of(&self, other: &Self, id: Id) -> bool {
        let both = self.shares.get(&id).zip(other.shares.get(&id));
        both.is_none_or(|(ours, theirs)| ours.files.keys().eq(theirs.files.keys()))
    }

    /// Whether nothing was left out on request.
    pub fn is_whole(&self) -> bool {
        !self.about.is_rerun
            && self.about.phases_left_out.is_empty()
            && self.samples.iter().all(|it| it.mark != Mark::LeftOut)
    }

    /// Whether the run was not meant to say anything of it, or could not.
    pub(super) fn leaves_out(&self, id: Id, subject: &Subject) -> bool {
        if let Some(sample) = self.find(id) {
            return sample.mark == Mark::LeftOut;
        }
        self.group_has(subject, |mark| mark == Mark::LeftOut)
            || subject.role.is_case() && self.cut_short.contains(&subject.group)
            || self.about.is_rerun && self.find(subject.group).is_none()
            || self.about.phases_left_out.iter().any(|phase| Id::of([phase]) == subject.phase)
    }
}

/// The Test that the following lines are of.
#[derive(Default)]
pub(super) struct Owner {
    pub family: String,
    pub group: Id,
    pub phase: Id,
}

impl Owner {
    /// `unsharded` is the name that its cases are listed under.
    pub fn new(suite: &[impl AsRef<str>], unsharded: &str, family: &str) -> Self {
        let (group, phase) = (Id::of(suite).then(unsharded), Id::of(suite.first()));
        Self { family: family.into(), group, phase }
    }
}

/// Makes a snapshot from a run's tests, and adds those that are new to `subjects`.
pub(super) struct Builder<'a> {
    subjects: &'a mut HashMap<Id, Subject>,
    listings: Vec<Listing>,
    durations: Vec<u32>,
    snapshot: Snapshot,
    /// The owner's group if it has failed: it was cut short unless it lists a case.
    awaits_case: Option<Id>,
    pub owner: Owner,
}

impl<'a> Builder<'a> {
    pub fn new(about: About, subjects: &'a mut HashMap<Id, Subject>) -> Self {
        let (listings, durations, owner) = Default::default();
        let snapshot = Snapshot { about, ..Snapshot::default() };
        Self { subjects, listings, durations, snapshot, awaits_case: None, owner }
    }

    /// `names` gives its suites and its name, and is called only for a new subject.
    pub fn add(
        &mut self,
        listing: Listing,
        role: Role,
        duration: Millis,
        names: impl FnOnce() -> (Vec<String>, String),
    ) {
        let Owner { ref family, group, phase } = self.owner;
        self.subjects.entry(listing.name).or_insert_with(|| {
            let (suite, name) = names();
            Subject { suite, name, role, family: family.clone(), group, phase }
        });
        match role {
            Role::Shard => self.snapshot.shards.entry(group).or_default().push(listing.mark),
            Role::Node => self.snapshot.on_nodes.extend([family.clone()]),
            _ => {}
        }
        if !role.is_case() {
            self.snapshot.cut_short.extend(self.awaits_case.take());
            match listing.mark {
                Mark::Failed => self.awaits_case = Some(group),
                mark => self.snapshot.cut_short.extend((!mark.has_passed()).then_some(group)),
            }
        } else if role == Role::Case {
            self.awaits_case = None;
        }
        self.listings.push(listing);
        self.durations.push(duration.try_into().unwrap_or(u32::MAX));
    }

    pub fn measure(&mut self, id: Id, values: BTreeMap<String, f64>) {
        self.snapshot.measures.extend((!values.is_empty()).then_some((id, values)));
    }

    pub fn share(&mut self, id: Id, [test, shard]: [&str; 2], files: FileTimes) {
        if !files.is_empty() {
            self.snapshot
                .shares
                .insert(id, Share { test: test.into(), shard: shard.into(), files });
        }
    }

    pub fn finish(self) -> Snapshot {
        let Self { subjects, listings, durations, mut snapshot, awaits_case, .. } = self;
        snapshot.cut_short.extend(awaits_case);
        let sample = |((id, listing), duration): ((Id, &Listing), u32)| {
            if id != listing.name && !subjects.contains_key(&id) {
                subjects.extend(subjects.get(&listing.name).cloned().map(|it| (id, it)));
            }
            Sample { id, duration, mark: listing.mark }
        };
        let numbered = distinct(&listings).into_iter().zip(&listings);
        snapshot.samples = numbered.zip(durations).map(sample).collect();
        snapshot.samples.sort_unstable_by_key(|sample| sample.id);
        let (samples, count) =
            (&snapshot.samples, snapshot.samples.len().div_ceil(SAMPLES_IN_RANGE));
        let end = |range| samples.partition_point(|it| it.id.range_among(count) <= range) as u32;
        snapshot.ends = (0..count).map(end).collect();
        snapshot
    }
}

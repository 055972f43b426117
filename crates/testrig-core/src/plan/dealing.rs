//! Deals the files of a `split` again, by how long each has taken.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use super::{Index, Plan};
use crate::instance::Shard;

/// Files move only if that makes the longest shard shorter by this much.
const LEAST_GAIN: f64 = 0.1;

/// By the name that a Test's shards have together, the files of each.
pub type Shares = BTreeMap<String, Vec<Vec<String>>>;

/// By that name and then by path, what earlier runs say of each file.
pub type FilesPast = HashMap<String, HashMap<String, FilePast>>;

/// What earlier runs say of one file of a `split`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FilePast {
    pub ms: f64,
    /// The name of the shard that had it last.
    pub shard: String,
    /// That shard failed. It keeps its files, so that the next run can say whether it still does.
    pub stays: bool,
}

impl Plan {
    /// Evens out the shards of each Test that has a `past`, and returns their new shares.
    ///
    /// A Test of which only some shards are to run keeps the shares that it has by the files'
    /// names: other machines may run the rest, and their past may be another.
    pub fn deal_by_duration(&mut self, past: &FilesPast) -> Shares {
        let mut dealt = Shares::new();
        for (test, shards) in self.splits() {
            let all_run = shards.iter().all(|&it| self.objects[it].preset.is_none());
            let Some(past) = past.get(&test).filter(|_| all_run) else { continue };
            let names = Vec::from_iter(shards.iter().map(|&it| self.objects[it].name.as_str()));
            let Some(hands) = deal(self.files_of(&shards), &names, past) else { continue };
            for (&index, hand) in shards.iter().zip(&hands) {
                self.objects[index].usual_ms = Some(hand.ms);
            }
            dealt.insert(test, hands.into_iter().map(|hand| hand.files).collect());
        }
        self.deal_as(&dealt);
        dealt
    }

    /// Gives each Test its `shares`, if they are of the same files for as many shards.
    pub fn deal_as(&mut self, shares: &Shares) {
        for (test, shards) in self.splits() {
            let Some(shares) = shares.get(&test) else { continue };
            let mut files = Vec::from_iter(shares.iter().flatten());
            files.sort();
            if shares.len() != shards.len() || !files.into_iter().eq(self.files_of(&shards)) {
                continue;
            }
            for (&index, share) in shards.iter().zip(shares) {
                let instance = self.objects[index].instance_mut().as_mut();
                if let Some(shard) = instance.and_then(|it| it.shard.as_mut()) {
                    shard.files.clone_from(share);
                }
            }
        }
    }

    /// Whether any Test has a `split`.
    pub fn has_splits(&self) -> bool {
        !self.splits().is_empty()
    }

    /// The shards of each Test with a `split`, if all are here and in order.
    fn splits(&self) -> BTreeMap<String, Vec<Index>> {
        let mut splits = BTreeMap::<String, Vec<Index>>::new();
        for (index, object) in self.objects.iter().enumerate() {
            if let Some(shard) = object.shard().filter(|it| !it.files.is_empty()) {
                splits.entry(shard.of.clone()).or_default().push(index);
            }
        }
        splits.retain(|_, all| {
            let place = |it: &Shard| (it.index as usize, it.count as usize);
            let places = all.iter().filter_map(|&it| self.objects[it].shard().map(place));
            places.eq((0..all.len()).map(|index| (index, all.len())))
        });
        splits
    }

    fn files_of(&self, shards: &[Index]) -> BTreeSet<&String> {
        shards.iter().filter_map(|&it| self.objects[it].shard()).flat_map(|it| &it.files).collect()
    }
}

/// What one shard is dealt.
#[derive(Clone, Default)]
struct Hand {
    files: Vec<String>,
    ms: u64,
}

/// Nothing if no file has a past.
fn deal(
    files: BTreeSet<&String>,
    shards: &[&str],
    past: &HashMap<String, FilePast>,
) -> Option<Vec<Hand>> {
    let mut known = Vec::from_iter(files.iter().filter_map(|&it| Some(past.get(it)?.ms)));
    known.sort_by(f64::total_cmp);
    let middling = *known.get(known.len() / 2)?;
    let weigh = |file| u64::from((past.get(file).map_or(middling, |it| it.ms) as u32).max(1));
    let mut files = Vec::from_iter(files.into_iter().map(|file| (weigh(file), file)));
    files.sort_by_key(|&(ms, _)| Reverse(ms));

    let places: HashMap<&str, usize> = shards.iter().copied().zip(0..).collect();
    let keeping = |stays: fn(&FilePast) -> bool| {
        let place =
            |file: &str| places.get(&*past.get(file).filter(|it| stays(it))?.shard).copied();
        let hands = longest_first(&files, shards.len(), place);
        hands.iter().all(|hand| !hand.files.is_empty()).then_some(hands)
    };
    let longest = |hands: &[Hand]| hands.iter().map(|hand| hand.ms).max().unwrap_or(0) as f64;
    let anew = keeping(|it| it.stays).or_else(|| keeping(|_| false))?;
    let as_before =
        keeping(|_| true).filter(|it| longest(&anew) > longest(it) * (1.0 - LEAST_GAIN));
    Some(as_before.unwrap_or(anew))
}

/// Each of `files` in turn goes to the lightest hand, after those that have their `place`.
fn longest_first(
    files: &[(u64, &String)],
    count: usize,
    place: impl Fn(&str) -> Option<usize>,
) -> Vec<Hand> {
    let mut hands = vec![Hand::default(); count];
    let give = |hand: &mut Hand, &(ms, file): &(u64, &String)| {
        hand.files.push(file.clone());
        hand.ms += ms;
    };
    let mut loose = Vec::new();
    for file in files {
        match place(file.1) {
            Some(at) => give(&mut hands[at], file),
            None => loose.push(file),
        }
    }
    let mut lightest = BinaryHeap::from_iter(hands.iter().map(|it| it.ms).zip(0..).map(Reverse));
    for file in loose {
        if let Some(mut next) = lightest.peek_mut() {
            let Reverse((ms, at)): &mut Reverse<(u64, usize)> = &mut next;
            give(&mut hands[*at], file);
            *ms = hands[*at].ms;
        }
    }
    hands.iter_mut().for_each(|hand| hand.files.sort());
    hands
}

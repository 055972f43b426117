//! How long each file of a `split` takes, which only its shard and its cases can tell.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use testrig_core::outcome::{Case, Millis};
use testrig_core::plan::{FilePast, FilesPast};

use super::{Mark, Past};
use crate::model::Entry;

/// Each file of a shard, with the time of the cases that are known to be its own.
pub(super) type FileTimes = BTreeMap<String, Millis>;

/// The files that one shard had in one run.
#[derive(Debug, PartialEq)]
pub(super) struct Share {
    /// The name of all its Test's shards together, and its own.
    pub test: String,
    pub shard: String,
    pub files: FileTimes,
}

/// Empty unless the entry is a shard of a `split`.
pub(crate) fn file_times(entry: &Entry) -> FileTimes {
    let mut times = FileTimes::from_iter(entry.shard_files.iter().map(|it| (it.clone(), 0)));
    if times.is_empty() {
        return times;
    }
    let files = Files::new(&entry.shard_files);
    for cases in entry.cases.chunk_by(|a, b| (&a.file, &a.suite) == (&b.file, &b.suite)) {
        if let Some(time) = files.of(&cases[0]).and_then(|file| times.get_mut(file)) {
            *time = cases.iter().map(|it| it.duration_ms).fold(*time, Millis::saturating_add);
        }
    }
    times
}

/// Paths, each as the words before its extension, by the last of them.
struct Files<'a>(HashMap<&'a str, Vec<(Vec<&'a str>, &'a str)>>);

impl<'a> Files<'a> {
    fn new(paths: &'a [String]) -> Self {
        let mut files = HashMap::<_, Vec<_>>::new();
        for path in paths {
            let mut words = words(path);
            words.truncate(words.len().saturating_sub(Path::new(path).extension().iter().len()));
            if let Some(&last) = words.last() {
                files.entry(last).or_default().push((words, path.as_str()));
            }
        }
        Self(files)
    }

    /// Tools name a case's file as a path, or in its class: `tests.test_api.TestLogin`. Either may
    /// start from another folder, so the file is the one of whose end the most is named.
    fn of(&self, case: &Case) -> Option<&'a str> {
        let names = case.suite.iter().map(String::as_str).chain([&*case.file]);
        let mut found = Vec::new();
        for name in names.map(words) {
            for (end, word) in name.iter().enumerate() {
                for (words, path) in self.0.get(word).into_iter().flatten() {
                    let pairs = words.iter().rev().zip(name[..=end].iter().rev());
                    found.push((pairs.take_while(|(a, b)| a == b).count(), *path));
                }
            }
        }
        let &(most, best) = found.iter().max()?;
        found.iter().all(|&(count, path)| count < most || path == best).then_some(best)
    }
}

fn words(name: &str) -> Vec<&str> {
    name.split(['/', '\\', '.', ':', '$']).filter(|word| !word.is_empty()).collect()
}

impl Past {
    /// For [`testrig_core::plan::Plan::deal_by_duration`].
    pub fn of_split_files(&self) -> FilesPast {
        let mut past = FilesPast::new();
        // A rerun may have run only the cases that had failed.
        for run in self.runs.iter().filter(|run| !run.about.is_rerun) {
            for (&id, Share { test, shard, files }) in &run.shares {
                let Some(sample) = run.find(id).filter(|it| it.mark.has_run()) else { continue };
                let known = past.entry(test.clone()).or_default();
                let times = apportion(sample.duration.into(), files, known);
                for (file, ms) in files.keys().zip(times) {
                    let (shard, stays) = (shard.clone(), sample.mark <= Mark::Known);
                    known.insert(file.clone(), FilePast { ms, shard, stays });
                }
            }
        }
        past
    }
}

/// Divides a shard's time among its files: by their cases or, without any, by what is `known` of
/// them. Files that meet in other company in each run thus come to show their own times.
fn apportion(total: f64, files: &FileTimes, known: &HashMap<String, FilePast>) -> Vec<f64> {
    let (count, in_cases) = (files.len() as f64, files.values().map(|&it| it as f64).sum::<f64>());
    let weight = |(file, &own): (&String, &Millis)| match known.get(file) {
        Some(earlier) if in_cases == 0.0 => earlier.ms,
        _ => own as f64 + (total - in_cases).max(0.0) / count,
    };
    let weights = Vec::from_iter(files.iter().map(|file| weight(file).max(1.0)));
    let scale = total / weights.iter().sum::<f64>();
    weights.into_iter().map(|weight| weight * scale).collect()
}

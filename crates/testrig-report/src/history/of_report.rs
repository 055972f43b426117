//! A snapshot of a report that is at hand. It equals the one of that report's CTRF.

use testrig_core::outcome::Case;

use super::identity::{Id, Listing, distinct, report_id};
use super::snapshot::{Builder, Owner};
use super::{About, Mark, Past, Role, Snapshot, file_times};
use crate::ctrf::case_path;
use crate::model::{Conclusion, Entry, Report};
use crate::surroundings::is_test_case;

fn entry_listing(entry: &Entry) -> Listing {
    let is_excused = entry.known_failure || entry.warning;
    let mark = Mark::new(entry.verdict.status, entry.flaky, is_excused, entry.left_out);
    Listing { name: Id::of(&entry.suite).then(&entry.name), detail: Id::default(), mark }
}

fn case_listing(entry: &Entry, case: &Case) -> Listing {
    let (suite, name) = case_path(entry, case);
    let mark = Mark::new(case.status, case.flaky, case.known_failure, false);
    Listing { name: Id::of(suite).then(&name), detail: Id::default(), mark }
}

/// The ids of a report's entries and cases.
pub(crate) struct Ids {
    all: Vec<Id>,
    /// Where each entry's id is. Those of its cases follow it.
    starts: Vec<usize>,
}

impl Ids {
    pub fn of(report: &Report) -> Self {
        let (mut listings, mut starts) = (Vec::new(), Vec::new());
        for entry in &report.entries {
            starts.push(listings.len());
            listings.push(entry_listing(entry));
            listings.extend(entry.cases.iter().map(|case| case_listing(entry, case)));
        }
        Self { all: distinct(&listings), starts }
    }

    /// Of the entry at this position, and of each of its cases.
    pub fn at(&self, position: usize) -> (Id, &[Id]) {
        let end = self.starts.get(position + 1).copied().unwrap_or(self.all.len());
        (self.all[self.starts[position]], &self.all[self.starts[position] + 1..end])
    }
}

impl Report {
    /// Whether it has ended by itself, so that it can be compared with others.
    pub fn is_finished(&self) -> bool {
        !matches!(self.conclusion, Conclusion::Interrupted | Conclusion::Unfinished)
    }
}

impl Past {
    /// Learns the names in `report`. Its results count once they are added.
    pub fn read_report(&mut self, report: &Report) -> Snapshot {
        let about = About {
            name: report.run_id.clone(),
            report_id: report_id(&report.run_id, report.start),
            title: report.title.clone(),
            start: report.start,
            duration: report.duration(),
            params: report.params.clone(),
            is_finished: report.is_finished(),
            is_rerun: report.rerun_of.is_some(),
            phases_left_out: report.phases_left_out.clone(),
        };
        let mut builder = Builder::new(about, &mut self.subjects);
        for entry in &report.entries {
            let role = match *entry.resource {
                Some(_) => Role::Step,
                None if entry.name != entry.cases_under => Role::Shard,
                None if entry.node.is_some() => Role::Node,
                None => Role::Test,
            };
            let (listing, names) =
                (entry_listing(entry), || (entry.suite.to_vec(), entry.name.to_string()));
            builder.owner = Owner::new(&entry.suite, &entry.cases_under, &entry.family);
            builder.add(listing, role, report.running_time(entry), names);
            builder.measure(listing.name, (*entry.measures).clone());
            builder.share(listing.name, [&entry.cases_under, &entry.name], file_times(entry));
            for case in entry.cases.iter() {
                let role = if is_test_case(case) { Role::Case } else { Role::Fixture };
                builder.add(case_listing(entry, case), role, case.duration_ms, || {
                    case_path(entry, case)
                });
            }
        }
        builder.finish()
    }
}

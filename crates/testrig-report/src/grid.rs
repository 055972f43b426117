//! A Test's matrix as a table, in which a failure that is confined to one axis stands out.

use std::collections::HashMap;

use serde::Serialize;
use testrig_core::outcome::Status;

use crate::model::{Entry, Report};
use crate::text::one_line;

const MOST_COLUMNS: usize = 8;
const VALUE_BYTES: usize = 40;

#[derive(Serialize)]
pub(crate) struct Grid<'a> {
    pub name: &'a str,
    /// The axes that the rows go through, and the one that the columns do.
    pub down: Vec<String>,
    pub across: String,
    pub columns: Vec<String>,
    pub rows: Vec<Row<'a>>,
    /// The values that all failures share, such as `arch=arm64`, where that says something.
    pub confined: String,
}

#[derive(Serialize)]
pub(crate) struct Row<'a> {
    pub values: Vec<String>,
    /// For each column, its instance, or the worst of that one's shards.
    #[serde(serialize_with = "names")]
    pub cells: Vec<Option<&'a Entry>>,
}

fn names<S: serde::Serializer>(cells: &[Option<&Entry>], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(cells.iter().map(|cell| cell.map(|entry| &entry.name)))
}

impl Row<'_> {
    pub fn has_trouble(&self) -> bool {
        self.cells.iter().flatten().any(|entry| entry.verdict.status.is_bad())
    }
}

/// Those with a failure come first.
pub(crate) fn grids(report: &Report) -> Vec<Grid<'_>> {
    let instances = report.entries().filter(|it| !it.matrix.is_empty() && it.resource.is_none());
    // Entries are sorted by what is new, which must not move an axis's values.
    let places = HashMap::<_, _>::from_iter(report.graph.iter().map(|node| &node.name).zip(0..));
    let mut instances = Vec::from_iter(instances);
    instances.sort_by_key(|entry| places.get(&entry.name));
    let families = grouped(instances.into_iter(), |entry| &*entry.family);
    let mut grids = Vec::from_iter(families.into_iter().map(|(name, all)| Grid::new(name, &all)));
    grids.sort_by_key(|grid| !grid.rows.iter().any(Row::has_trouble));
    grids
}

impl<'a> Grid<'a> {
    fn new(name: &'a str, entries: &[&'a Entry]) -> Self {
        let pairs = entries.iter().flat_map(|entry| &entry.matrix);
        let axes = Vec::from_iter(grouped(pairs, |it| it.0.as_str()).into_iter().map(|it| it.0));
        let values = |axis: &str| {
            let groups = grouped(entries.iter().copied(), |entry| value(entry, axis));
            Vec::from_iter(groups.into_iter().map(|(value, _)| value))
        };
        let across = axes.iter().copied().rfind(|axis| values(axis).len() <= MOST_COLUMNS);
        let columns = across.map_or(vec![""], values);
        let down = Vec::from_iter(axes.iter().copied().filter(|&axis| Some(axis) != across));
        let place = |entry: &&'a Entry| Vec::from_iter(down.iter().map(|axis| value(entry, axis)));
        let row = |(values, row): (Vec<&str>, Vec<&'a Entry>)| {
            let cell = |&column: &&str| {
                let is_in = |it: &&Entry| across.is_none_or(|axis| value(it, axis) == column);
                row.iter().copied().filter(is_in).min_by_key(|entry| rank(entry))
            };
            Row { values: shown(&values), cells: columns.iter().map(cell).collect() }
        };
        let rows = Vec::from_iter(grouped(entries.iter().copied(), place).into_iter().map(row));

        let cells = rows.iter().flat_map(|row| row.cells.iter().flatten());
        let bad = Vec::from_iter(cells.filter(|entry| entry.verdict.status.is_bad()));
        let shared = axes.iter().filter(|_| bad.len() > 1).filter_map(|&axis| {
            let first = value(bad[0], axis);
            let is_shared = bad.iter().all(|entry| value(entry, axis) == first);
            (is_shared && values(axis).len() > 1).then(|| shown(&[axis, first]).join("="))
        });
        Self {
            name,
            confined: Vec::from_iter(shared).join(", "),
            down: shown(&down),
            across: one_line(across.unwrap_or_default(), VALUE_BYTES),
            columns: shown(&columns),
            rows,
        }
    }
}

fn value<'a>(entry: &'a Entry, axis: &str) -> &'a str {
    entry.matrix.iter().find(|(name, _)| name == axis).map_or("", |(_, value)| value)
}

fn shown(values: &[&str]) -> Vec<String> {
    values.iter().map(|value| one_line(value, VALUE_BYTES)).collect()
}

fn rank(entry: &Entry) -> u8 {
    match entry.verdict.status {
        Status::Failed => 0,
        Status::Other => 1,
        _ if entry.known_failure => 2,
        _ if entry.flaky => 3,
        Status::Skipped => 4,
        Status::Passed => 5,
    }
}

/// In the order in which the keys first occur.
fn grouped<T, K: Clone + Eq + std::hash::Hash>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut positions) = (Vec::<(K, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert_with_key(|key: &K| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(item);
    }
    groups
}

//! The matrices of a run, as tables of text.

use std::io::{self, Write};

use super::{BOLD, DIM, more, style};
use crate::grid::{Grid, grids};
use crate::model::{Entry, Report};

const GRIDS: usize = 6;
const ROWS: usize = 16;
const ABSENT: &str = "·";

pub(super) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let grids = grids(report);
    let left_out = grids.len().saturating_sub(GRIDS);
    grids.into_iter().take(GRIDS).try_for_each(|grid| table(grid, out))?;
    if left_out == 0 {
        Ok(())
    } else {
        writeln!(out, "{DIM}… and {left_out} more matrices{DIM:#}\n")
    }
}

fn table(mut grid: Grid, out: &mut impl Write) -> io::Result<()> {
    let left_out = grid.rows.len().saturating_sub(ROWS);
    if left_out > 0 {
        grid.rows.sort_by_key(|row| !row.has_trouble());
        grid.rows.truncate(ROWS);
    }
    let heading = |value: &String| match grid.across.is_empty() {
        true => (DIM, String::new()),
        false => (DIM, format!("{}={value}", grid.across)),
    };
    let cell = |cell: &Option<&Entry>| match cell {
        Some(entry) => (style(entry.verdict.status), entry.word()),
        None => (DIM, ABSENT.into()),
    };
    let corner = grid.down.iter().map(|_| (DIM, String::new()));
    let mut lines = vec![Vec::from_iter(corner.chain(grid.columns.iter().map(heading)))];
    for row in &grid.rows {
        let place =
            grid.down.iter().zip(&row.values).map(|(axis, it)| (DIM, format!("{axis}={it}")));
        lines.push(place.chain(row.cells.iter().map(cell)).collect());
    }

    let confined = if grid.confined.is_empty() { "" } else { ": goes wrong only with " };
    writeln!(out, "{BOLD}{}{BOLD:#}{confined}{}", crate::text::plain(grid.name), grid.confined)?;
    let width = |column: usize| lines.iter().map(|line| line[column].1.chars().count()).max();
    for line in lines.iter().skip(usize::from(grid.across.is_empty())) {
        for (column, (style, text)) in line.iter().enumerate() {
            let width = width(column).filter(|_| column + 1 < line.len()).unwrap_or(0);
            write!(out, "  {style}{text:width$}{style:#}")?;
        }
        writeln!(out)?;
    }
    more(left_out, "  ", out)?;
    writeln!(out)
}

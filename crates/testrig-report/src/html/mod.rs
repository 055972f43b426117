//! Writes one self-contained page. The run goes in as JSON, and the page's scripts draw only what
//! is in view, which keeps large runs quick.

mod data;
mod trends;

use std::io::{self, Write};

use askama::Template;

use crate::inert::{Inert, Syntax};
use crate::model::Report;
use crate::{summary, text};

/// Browsers open a page with this much output in a few seconds.
const OUTPUT_BYTES: usize = 48 * 1024 * 1024;

const SCRIPT: &str = concat!(
    include_str!("../../page/common.js"),
    include_str!("../../page/address.js"),
    include_str!("../../page/list.js"),
    include_str!("../../page/grids.js"),
    include_str!("../../page/history.js"),
    include_str!("../../page/names.js"),
    include_str!("../../page/cases.js"),
    include_str!("../../page/overview.js"),
    include_str!("../../page/results.js"),
    include_str!("../../page/files.js"),
    include_str!("../../page/details.js"),
    include_str!("../../page/timeline.js"),
    include_str!("../../page/layout.js"),
    include_str!("../../page/graph.js"),
    include_str!("../../page/main.js"),
);

const STYLE: &str = concat!(
    include_str!("../../page/base.css"),
    include_str!("../../page/overview.css"),
    include_str!("../../page/results.css"),
    include_str!("../../page/charts.css"),
    include_str!("../../page/history.css"),
    include_str!("../../page/phone.css"),
);

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    title: String,
    /// Shown where scripts are off, as they are by default for what Jenkins serves.
    summary: &'a str,
    shows_images: bool,
    style: &'a str,
    script: &'a str,
    json: &'a str,
}

/// Without a `<`, nothing in JSON can end its script element or start a comment in it.
struct InScript<'a>(&'a mut Vec<u8>);

impl Write for InScript<'_> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        for (position, piece) in json.split(|&byte| byte == b'<').enumerate() {
            self.0.extend_from_slice(if position > 0 { b"\\u003c" } else { b"" });
            self.0.extend_from_slice(piece);
        }
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The report as one HTML page.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut summary = Vec::new();
    summary::write(report, &mut summary)?;
    let (mut json, trends) = (Vec::new(), trends::Trends::of(report));
    let in_script = Inert::new(InScript(&mut json), Syntax::Json);
    serde_json::to_writer(
        io::BufWriter::new(in_script),
        &data::Run::new(report, trends.as_ref(), OUTPUT_BYTES),
    )?;
    let page = Page {
        title: format!("{}: {}", text::plain(&report.title), report.conclusion),
        summary: &String::from_utf8_lossy(&summary),
        shows_images: report.has_files_beside,
        style: STYLE,
        script: SCRIPT,
        json: &String::from_utf8_lossy(&json),
    };
    page.write_into(out)
}

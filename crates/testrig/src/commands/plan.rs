use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde_json::json;
use testrig_core::plan::{Index, Plan};
use testrig_report::text::count;

use crate::cli::Globals;
use crate::exit::Exit;
use crate::files::{Files, Selection};
use crate::input::SuiteArgs;

/// Check a suite and show its order; start nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig plan suites/ --param version=1.34 --format mermaid")]
pub struct Args {
    #[command(flatten)]
    suite: SuiteArgs,
    /// How to show it
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
}

pub fn main(args: &Args, globals: &Globals) -> Exit {
    let (plan, files) = args.suite.load(globals)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let rows = rows(&plan, &files);
    match args.format {
        Format::Text => text(&plan, &rows, &mut out)?,
        Format::Json => writeln!(out, "{:#}", as_json(&plan, &rows))?,
        Format::Mermaid => mermaid(&plan, &rows, &mut out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

struct Row<'a> {
    files: Option<&'a Selection>,
    index: Index,
    /// One more than that of the last thing it waits for.
    level: usize,
    /// No test needs this resource, so it is never created.
    unused: bool,
}

fn rows<'a>(plan: &Plan, files: &'a Files) -> Vec<Row<'a>> {
    let mut levels = vec![1; plan.objects().len()];
    for &index in plan.order() {
        let deepest = plan.links(index).dependencies.iter().map(|&it| levels[it]).max();
        levels[index] += deepest.unwrap_or(0);
    }
    let needed = plan.needed_by(plan.indices().filter(|&index| plan.object(index).is_root()));
    let shown = plan.indices().filter(|&index| plan.object(index).preset.is_none());
    let mut rows = Vec::from_iter(shown.map(|index| Row {
        index,
        files: files.of(index),
        level: levels[index],
        unused: !needed[index],
    }));
    rows.sort_by_key(|row| row.level);
    rows
}

fn names<'a>(plan: &'a Plan, indices: &[Index]) -> Vec<&'a str> {
    indices.iter().map(|&index| plan.object(index).name.as_str()).collect()
}

fn text(plan: &Plan, rows: &[Row], out: &mut impl Write) -> io::Result<()> {
    let width = plan.objects().iter().map(|object| object.name.len()).max().unwrap_or(0);
    for row in rows {
        let (object, links) = (plan.object(row.index), plan.links(row.index));
        let list = |words, indices: &[Index]| {
            (!indices.is_empty()).then(|| format!("{words} {}", names(plan, indices).join(", ")))
        };
        let remarks = [
            object
                .agent()
                .name
                .as_ref()
                .map(|label| format!("agent {}", testrig_report::text::one_line(label, 80))),
            list("after", &links.dependencies),
            list("never with", &links.conflicts),
            (object.policy() != Default::default())
                .then(|| format!("destroyed {}", object.policy())),
            row.files.map(Selection::describe),
            row.unused.then(|| "not created: no test needs it".into()),
        ];
        let remarks = Vec::from_iter(remarks.into_iter().flatten()).join("; ");
        let line =
            format!("{:>3}  {:8}  {:width$}  {remarks}", row.level, object.kind(), object.name);
        writeln!(out, "{}", line.trim_end())?;
    }
    let tests = rows.iter().filter(|row| plan.object(row.index).is_test()).count();
    let (tests, resources) = (count(tests, "test"), count(rows.len() - tests, "resource"));
    writeln!(out, "\n{tests} and {resources}. Each starts as soon as what it needs is there.")
}

fn as_json(plan: &Plan, rows: &[Row]) -> serde_json::Value {
    let describe = |row: &Row| {
        let (object, links) = (plan.object(row.index), plan.links(row.index));
        json!({
            "name": object.name,
            "kind": object.kind(),
            "level": row.level,
            "needs": names(plan, &links.dependencies),
            "conflictsWith": names(plan, &links.conflicts),
            "destructionPolicy": object.resource().map(|resource| resource.destruction_policy),
            "unused": row.unused,
            "files": row.files.map(|it| json!({"count": it.count(), "bytes": it.bytes()})),
        })
    };
    json!({"objects": Vec::from_iter(rows.iter().map(describe))})
}

/// Nodes go by number, since a name such as `end` is a keyword there.
fn mermaid(plan: &Plan, rows: &[Row], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "flowchart LR")?;
    for &Row { index, .. } in rows {
        let (object, links) = (plan.object(index), plan.links(index));
        let (open, close) = if object.is_test() { ("[", "]") } else { ("[(", ")]") };
        writeln!(out, "  n{index}{open}\"{}\"{close}", object.name)?;
        for dependency in &links.dependencies {
            writeln!(out, "  n{dependency} --> n{index}")?;
        }
        for rival in links.conflicts.iter().filter(|&&rival| rival < index) {
            writeln!(out, "  n{rival} x-.-x n{index}")?;
        }
    }
    Ok(())
}

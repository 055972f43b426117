use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;
use testrig_core::manifest::API_VERSION;
use testrig_core::object::Object;
use testrig_core::plan::{Index, Plan};
use testrig_core::record::Header;
use testrig_core::suite::{Declaration, Params};
use testrig_core::yaml;
use testrig_kube::connection::Connection;
use testrig_kube::nodes;
use testrig_report::text::{count, duration, one_line};
use testrig_step::clock::now;

use crate::cli::{Globals, On};
use crate::exit::Exit;
use crate::files::{Files, Selection};
use crate::history::EarlierRuns;
use crate::input::{Loaded, SuiteArgs};
use crate::terminal::say;

/// Check a suite and show its order; start nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig plan suites/ --param version=1.34 --format mermaid")]
pub struct Args {
    #[command(flatten)]
    suite: SuiteArgs,
    /// Where steps would run. A cluster is asked only for the nodes of a Test with `nodes`
    #[arg(long, value_name = "BACKEND", default_value = "local")]
    on: On,
    /// How to show it
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten, next_help_heading = "History, by which `split` files are dealt")]
    earlier: EarlierRuns,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
    /// The expanded objects, for `kubectl apply`
    Yaml,
}

pub async fn main(args: &Args, globals: &Globals) -> Exit {
    let Loaded { title, paths_digest, params, mut plan, files, .. } =
        args.suite.load(globals, args.on).await?;
    if plan.has_splits() {
        let next =
            Header { title: title.clone(), paths_digest, started: now(), ..Header::default() };
        plan.deal_by_duration(&args.earlier.read(globals, &next).of_split_files());
    }
    if plan.has_nodes() && args.on == On::Local {
        say("note: here `nodes` is only this machine; pass --on kubernetes for a cluster's");
    } else if plan.has_nodes() {
        let connection = Connection::open(&globals.target()).await?;
        plan = plan.on_nodes(&nodes::survey(&connection).await?, false);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let rows = rows(&plan, &files);
    match args.format {
        Format::Text => {
            list_params(&params, &mut out)?;
            text(&plan, &rows, &mut out)?;
        }
        Format::Json => writeln!(out, "{:#}", as_json((&title, &params), &plan, &rows))?,
        Format::Yaml => {
            for key in params.values(true).keys() {
                say(&format!(
                    "note: the secret `{key}` stays a template, which kubectl cannot fill in; use `agent.secrets` there"
                ));
            }
            for object in plan.objects().iter().filter(|object| object.preset.is_none()) {
                let document =
                    yaml::to_string(&as_manifest(object)).map_err(anyhow::Error::from)?;
                write!(out, "---\n{document}")?;
            }
        }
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

fn list_params(params: &Params, out: &mut impl Write) -> io::Result<()> {
    let width = params.declared().map(|(key, ..)| key.len()).max();
    let Some(width) = width else { return Ok(()) };
    writeln!(out, "Parameters:")?;
    for (key, Declaration { description, choices, secret, .. }, value) in params.declared() {
        let value = value.map_or("(not given)", |it| if *secret { "(secret)" } else { it });
        let choices =
            (!choices.is_empty() && !secret).then(|| format!("one of {}", choices.join(", ")));
        let about = Vec::from_iter(description.iter().cloned().chain(choices)).join("; ");
        let line = format!("  {key:width$} = {}  {}", one_line(value, 80), one_line(&about, 200));
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out)
}

fn as_manifest(object: &Object) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Manifest<'a> {
        api_version: &'a str,
        kind: &'a str,
        metadata: serde_json::Value,
        spec: serde_json::Value,
    }
    let mut metadata = json!({"name": object.name});
    if !object.labels.is_empty() {
        metadata["labels"] = json!(object.labels);
    }
    let spec = object.test().map_or_else(|| json!(object.resource()), |test| json!(test));
    Manifest { api_version: API_VERSION, kind: object.kind(), metadata, spec }
}

fn text(plan: &Plan, rows: &[Row], out: &mut impl Write) -> io::Result<()> {
    let width = plan.objects().iter().map(|object| object.name.len()).max().unwrap_or(0);
    for row in rows {
        let (object, links) = (plan.object(row.index), plan.links(row.index));
        let list = |words, indices: &[Index]| {
            (!indices.is_empty()).then(|| format!("{words} {}", names(plan, indices).join(", ")))
        };
        let remarks = [
            object.agent().name.as_ref().map(|label| format!("agent {}", one_line(label, 80))),
            list("after", &links.dependencies),
            list("never with", &links.conflicts),
            (object.policy() != Default::default())
                .then(|| format!("destroyed {}", object.policy())),
            object.shard().filter(|it| !it.files.is_empty()).map(|it| {
                let time = object.usual_ms.map(|ms| format!(", about {}", duration(ms)));
                format!("a share of {}{}", count(it.files.len(), "file"), time.unwrap_or_default())
            }),
            (!object.labels.is_empty()).then(|| {
                let pairs = object.labels.iter().map(|(key, value)| format!("{key}={value}"));
                one_line(&Vec::from_iter(pairs).join(","), 80).to_string()
            }),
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

fn as_json((title, params): (&str, &Params), plan: &Plan, rows: &[Row]) -> serde_json::Value {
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
            "labels": object.labels,
            "instance": object.instance(),
            "files": row.files.map(|it| json!({"count": it.count(), "bytes": it.bytes()})),
        })
    };
    let params = params.declared().map(|(key, Declaration { description, choices, secret, .. }, value)| {
        let (value, choices) = if *secret { (None, None) } else { (value, Some(choices)) };
        json!({"name": key, "value": value, "description": description, "enum": choices, "secret": secret})
    });
    let objects = Vec::from_iter(rows.iter().map(describe));
    json!({"title": title, "params": Vec::from_iter(params), "objects": objects})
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

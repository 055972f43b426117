use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::json;
use testrig_controller::custom::APPLIED;
use testrig_core::engine::Engine;
use testrig_core::outcome::{Action, Status};
use testrig_core::plan::Index;
use testrig_core::record::{Backend, CaseCounts, History};
use testrig_core::state::Phase;
use testrig_core::template::Outputs;
use testrig_report::inert::Syntax;
use testrig_report::text;
use testrig_step::clock;
use testrig_step::mask::Secrets;
use testrig_step::step::object_id;

use crate::assemble;
use crate::cli::{Globals, Scope};
use crate::exit::{self, Exit};
use crate::remote;
use crate::runs::{self, Life, Run, Unreadable};
use crate::state::vault::Vault;
use crate::terminal::say;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const CELL_WIDTH: usize = 100;

/// Show runs, or one run's objects, and every resource that still exists
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig status latest --watch")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Show every change, until nothing is running
    #[arg(short, long)]
    watch: bool,
    /// Print JSON; with --watch, one line for each change
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunStatus {
    id: String,
    title: String,
    backend: Backend,
    server: Option<String>,
    namespace: Option<String>,
    started: jiff::Timestamp,
    state: Life,
    exit_code: Option<u8>,
    tests: CaseCounts,
    existing: Vec<Existing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<Vec<ObjectStatus>>,
    /// What it would be without `--fail-on-error=false`.
    #[serde(skip)]
    strict_code: Option<u8>,
    #[serde(skip)]
    delete_command: Option<String>,
}

#[derive(Serialize)]
struct Existing {
    name: String,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ObjectStatus {
    name: String,
    kind: &'static str,
    phase: Phase,
    status: Option<Status>,
    message: String,
    attempts: u32,
    duration_ms: Option<u64>,
    /// A resource's `TESTRIG_ID`.
    id: Option<String>,
    outputs: Outputs,
    expires: Option<String>,
    borrowed_from: Option<String>,
}

pub async fn main(mut args: Args, globals: &Globals) -> Exit {
    let mut shown = String::new();
    loop {
        let (runs, unreadable) = match &args.run {
            Some(name) => (vec![runs::find(globals, args.scope, name).await?], Vec::new()),
            None => runs::list_all(globals, args.scope).await?,
        };
        // `latest` keeps meaning the same run.
        args.run = args.run.and(runs.first().map(|run| run.id().to_owned()));
        let statuses =
            Vec::from_iter(runs.iter().map(|run| describe(globals, run, args.run.is_some())));
        let text = render(&args, &statuses, &unreadable)?;
        if text != shown {
            unreadable.iter().for_each(|run| say(&format!("warning: {}", run.cause)));
            let redraws = args.watch && !args.json && std::io::stdout().is_terminal();
            redraws.then(|| console::Term::stdout().clear_screen()).transpose()?;
            let syntax = if args.json { Syntax::Json } else { Syntax::Text };
            writeln!(crate::terminal::stdout(syntax), "{text}")?;
            shown = text;
        }
        if !args.watch || runs.iter().all(|run| run.life != Life::Running) {
            return Ok(ExitCode::SUCCESS);
        }
        let is_remote = runs.iter().any(|run| run.remote.is_some());
        tokio::time::sleep(if is_remote { remote::POLL } else { WATCH_INTERVAL }).await;
    }
}

fn describe(globals: &Globals, run: &Run, with_objects: bool) -> RunStatus {
    let (record, header) = (&run.record, &run.record.header);
    let existing = assemble::leftovers(record)
        .into_iter()
        .map(|it| Existing { name: it.name, reason: it.reason });
    let objects = with_objects.then(|| {
        let mut engine = record.engine();
        engine.decide();
        record.plan.indices().map(|index| describe_object(run, &engine, index)).collect()
    });
    let is_deletable = run.life != Life::Running && run.needs_deleting() && run.id() != APPLIED;
    RunStatus {
        id: header.id.clone(),
        title: header.title.clone(),
        backend: header.backend,
        server: header.cluster.as_ref().map(|cluster| cluster.server.clone()),
        namespace: header.cluster.as_ref().map(|cluster| cluster.namespace.clone()),
        started: jiff::Timestamp::from_second(header.started as i64 / 1000).unwrap_or_default(),
        state: run.life,
        exit_code: record.ended.and(exit::code_of_run(record)),
        strict_code: record.ended.and(exit::code_of(record.conclusion())),
        tests: record.histories.iter().filter_map(History::verdict).map(|it| it.status).collect(),
        existing: existing.collect(),
        objects,
        delete_command: is_deletable.then(|| run.command(globals, "delete")),
    }
}

fn describe_object(run: &Run, engine: &Engine, index: Index) -> ObjectStatus {
    let (object, history) = (run.record.plan.object(index), &run.record.histories[index]);
    let state = history.state;
    let last = history.steps.iter().rfind(|step| step.action != Action::Diagnose);
    let last = last.and_then(|step| step.outcome.as_ref());
    let trouble = last.into_iter().chain(history.last_outcome(Action::Create));
    let trouble = trouble.map(|outcome| &outcome.verdict).find(|verdict| verdict.status.is_bad());
    let told = run.remote.as_ref().and_then(|it| it.customs.get(&object.name)?.status.as_ref());
    let waiting = engine.waiting_for(index).filter(|_| run.life == Life::Running);
    let message = (history.verdict().or(trouble).map(|verdict| verdict.message.clone()))
        .or(told.map(|status| status.message.clone()).filter(|it| !it.is_empty()))
        .or(waiting.map(|what| format!("Waiting for {what}")));
    ObjectStatus {
        name: object.display_name().into(),
        kind: object.kind(),
        phase: state.phase,
        status: state.status,
        message: message.unwrap_or_default(),
        attempts: state.attempts,
        duration_ms: last.and_then(|outcome| outcome.duration_ms).filter(|_| object.is_test()),
        id: told.and_then(|status| status.id.clone()).or_else(|| {
            (!object.is_test() && state.attempts > 0 && object.loan.is_none())
                .then(|| object_id(run.id(), &object.name, state.attempts))
        }),
        outputs: history
            .last_outcome(Action::Test)
            .map_or_else(|| outputs_of(run, index), |it| (*it.outputs).clone()),
        expires: state.expires.filter(|_| state.exists()).map(clock::text),
        borrowed_from: object.loan.as_ref().map(|loan| loan.run.clone()),
    }
}

/// Those of a resource that exists, as they may be shown.
pub(super) fn outputs_of(run: &Run, index: Index) -> Outputs {
    let (object, state) = (run.record.plan.object(index), run.record.histories[index].state);
    let told = run.remote.as_ref().and_then(|it| it.customs.get(&object.name)?.status.as_ref());
    let memory = state.exists().then(|| Vault::of(&run.folder).load(&object.name).ok()).flatten();
    let outputs = memory.map(|memory| {
        let secrets = Secrets::default();
        memory.recall_into(&secrets);
        let keys = testrig_builtins::agents::sensitive_outputs(object);
        memory.public_outputs(&secrets, &keys)
    });
    outputs.map(|own| told.map_or(own, |it| it.outputs.clone())).unwrap_or_default()
}

fn render(args: &Args, runs: &[RunStatus], unreadable: &[Unreadable]) -> anyhow::Result<String> {
    if args.json {
        let json = match (&args.run, runs) {
            (Some(_), [run]) => serde_json::to_value(run)?,
            _ if unreadable.is_empty() => json!({"runs": runs}),
            _ => json!({"runs": runs, "unreadable": unreadable}),
        };
        return Ok(if args.watch { json.to_string() } else { format!("{json:#}") });
    } else if runs.is_empty() && unreadable.is_empty() {
        return Ok("No runs.".into());
    }
    let unread =
        unreadable.iter().map(|run| [&*run.id, "", "", run.state, "", ""].map(String::from));
    let rows = unread.chain(runs.iter().map(run_row));
    let mut parts = vec![table(["RUN", "STARTED", "ON", "STATE", "TESTS", "SUITE"], rows)];
    for objects in runs.iter().filter_map(|run| run.objects.as_ref()) {
        parts.push(table(
            ["NAME", "KIND", "STATE", "TIME", "MESSAGE"],
            objects.iter().map(object_row),
        ));
    }
    let existing = runs.iter().flat_map(|run| run.existing.iter().map(move |it| (run, it)));
    let existing = Vec::from_iter(
        existing.map(|(run, it)| [it.name.clone(), run.id.clone(), it.reason.clone()]),
    );
    if !existing.is_empty() {
        parts.push(table(["STILL EXISTS", "RUN", "BECAUSE"], existing));
    }
    let commands = Vec::from_iter(runs.iter().filter_map(|run| run.delete_command.as_deref()));
    parts.extend(
        (!commands.is_empty()).then(|| format!("To clean up:\n  {}", commands.join("\n  "))),
    );
    Ok(parts.join("\n\n"))
}

fn run_row(run: &RunStatus) -> [String; 6] {
    let state = match (run.state, run.strict_code) {
        (Life::Running, _) => "running",
        (Life::Abandoned, _) => "abandoned",
        (_, Some(exit::PASSED)) => "passed",
        (_, Some(exit::FAILED)) => "failed",
        (_, Some(exit::INCONCLUSIVE)) => "inconclusive",
        (_, Some(exit::INTERRUPTED)) => "interrupted",
        _ => "finished",
    };
    let CaseCounts { passed, failed, skipped, other } = run.tests;
    let counts = [(passed, "passed"), (failed, "failed"), (skipped, "skipped"), (other, "other")];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"));
    let started = run.started.to_zoned(jiff::tz::TimeZone::system()).strftime("%F %R").to_string();
    let tests = Vec::from_iter(counts).join(", ");
    [run.id.clone(), started, run.backend.to_string(), state.into(), tests, run.title.clone()]
}

fn object_row(object: &ObjectStatus) -> [String; 5] {
    let state = match (object.phase, object.status) {
        (Phase::Finished, Some(status)) => status.to_string(),
        (Phase::Testing, _) => "running".into(),
        (Phase::Standing | Phase::Destroyed, Some(Status::Passed))
            if object.borrowed_from.is_some() =>
        {
            "borrowed".into()
        }
        (Phase::Standing, _) => "exists".into(),
        (phase, _) => format!("{phase:?}").to_lowercase(),
    };
    let time = object.duration_ms.map(text::duration).unwrap_or_default();
    [object.name.clone(), object.kind.into(), state, time, object.message.clone()]
}

pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| text::one_line(&cell, CELL_WIDTH))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

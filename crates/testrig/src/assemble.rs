//! Puts a run's record and evidence together into what every report shows.

use std::collections::BTreeMap;

use testrig_core::object::Object;
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::plan::Index;
use testrig_core::record::{Record, StepRecord};
use testrig_core::template::as_text;
use testrig_report::model::{Entry, Kind, Leftover, Node, Report, Step};
use testrig_step::clock::now;
use testrig_step::frame::Channel;
use testrig_step::perform::Earlier;
use testrig_step::screening::listed_artifacts;
use testrig_step::store::StepFolder;

use crate::cli::Globals;
use crate::exit;
use crate::runs::{Life, Run};

/// Thousands of noisy steps share this, so that their report still fits in memory.
const TAIL_BYTES_IN_ALL: usize = 64 << 20;

pub fn report(globals: &Globals, run: &Run) -> Report {
    let (record, header) = (&run.record, &run.record.header);
    let step_count: usize = record.histories.iter().map(|history| history.steps.len()).sum();
    let tail_bytes = TAIL_BYTES_IN_ALL / (Channel::BOTH.len() * step_count.max(1));
    let mut assembler = Assembler {
        run,
        logs_command: run.command(globals, "logs"),
        tail_bytes,
        uncreated: record.uncreated(),
        steps: Vec::new(),
    };
    let mut entries = Vec::from_iter(record.plan.indices().flat_map(|it| assembler.entries(it)));
    let steps = in_order_of_start(assembler.steps, &mut entries);
    let conclusion = record.conclusion();
    let can_rerun = !header.validation && record.rerun_plan().is_some();
    let command_if = |helps, verb| if helps { run.command(globals, verb) } else { String::new() };
    let last_heard = steps.iter().map(|step| step.stop).max().unwrap_or(header.started);
    let stop = record.ended.unwrap_or(if run.life == Life::Running { now() } else { last_heard });
    Report {
        run_id: header.id.clone(),
        title: header.title.clone(),
        backend: header.backend.to_string(),
        start: header.started,
        stop: stop.max(header.started),
        conclusion,
        exit_code: exit::code_of(conclusion),
        problems: record.problems(),
        entries,
        steps,
        graph: record.plan.indices().map(|index| node(record, index)).collect(),
        leftovers: leftovers(record),
        delete_command: command_if(run.needs_deleting(), "delete"),
        rerun_command: command_if(can_rerun, "rerun"),
        has_files_beside: false,
    }
}

pub fn leftovers(record: &Record) -> Vec<Leftover> {
    let resources = record.existing().into_iter().map(|(index, reason)| Leftover {
        name: record.plan.object(index).name.clone(),
        reason: reason.unwrap_or_else(|| match record.vanished.contains(&index) {
            true => "it may never have been destroyed: its object is gone".into(),
            false => "it has not been destroyed yet".into(),
        }),
    });
    let kept = record
        .kept
        .iter()
        .map(|name| Leftover { name: name.clone(), reason: "it was kept on request".into() });
    resources.chain(kept).collect()
}

fn node(record: &Record, index: Index) -> Node {
    let name = |index| record.plan.object(index).display_name().to_owned();
    Node {
        name: name(index),
        kind: if record.plan.object(index).is_test() { Kind::Test } else { Kind::Resource },
        needs: record.plan.links(index).dependencies.iter().map(|&it| name(it)).collect(),
    }
}

/// Sorts the steps, and keeps the entries pointing at theirs.
fn in_order_of_start(steps: Vec<Step>, entries: &mut [Entry]) -> Vec<Step> {
    let mut numbered = Vec::from_iter(steps.into_iter().enumerate());
    numbered.sort_by_key(|(_, step)| step.queued);
    let mut moved_to = vec![0; numbered.len()];
    numbered.iter().enumerate().for_each(|(new, &(old, _))| moved_to[old] = new);
    entries.iter_mut().flat_map(|entry| &mut entry.attempts).for_each(|it| *it = moved_to[*it]);
    numbered.into_iter().map(|(_, step)| step).collect()
}

struct Assembler<'a> {
    run: &'a Run,
    logs_command: String,
    tail_bytes: usize,
    uncreated: BTreeMap<Index, String>,
    steps: Vec<Step>,
}

impl Assembler<'_> {
    /// Adds an object's steps, and returns its entries.
    fn entries(&mut self, index: Index) -> Vec<Entry> {
        let record = &self.run.record;
        let (object, history) = (record.plan.object(index), &record.histories[index]);
        let first = self.steps.len();
        for step in &history.steps {
            self.steps.push(self.step(object, step));
        }
        let entry = |name: String, verdict: Verdict, action: Action| {
            let positions = (first..).zip(&history.steps).filter(|(_, step)| step.action == action);
            let attempts = Vec::from_iter(positions.map(|(position, _)| position));
            let flag = if action == Action::Destroy { " --action destroy" } else { "" };
            let logs_command = match attempts.is_empty() {
                true => String::new(),
                false => format!("{} {}{flag}", self.logs_command, object.name),
            };
            let resource = (!object.is_test()).then(|| object.display_name().to_owned());
            Entry { resource, attempts, logs_command, ..Entry::new(name, verdict) }
        };
        if !object.is_test() {
            let failed = record.failed_resource_steps(history).into_iter();
            let describe = |(action, verdict): (Action, &Verdict)| {
                entry(format!("{action} {}", object.name), Verdict::other(&verdict.message), action)
            };
            let uncreated = self.uncreated.get(&index).map(Verdict::other);
            let uncreated = uncreated.iter().map(|verdict| (Action::Create, verdict));
            return failed.chain(uncreated).map(describe).collect();
        }
        let verdict = history.verdict().cloned().unwrap_or_else(|| self.unfinished());
        let cases =
            Earlier::of(history, &self.run.folder.steps(), &object.name).unwrap_or_default().cases;
        let mut extra = object.report.extra.clone();
        let warning = extra.remove("warning").is_some();
        vec![Entry {
            suite: object.report.suite.clone(),
            flaky: verdict.status == Status::Passed && history.steps.len() > 1,
            warning,
            cases,
            extra: extra.iter().map(|(key, value)| (key.clone(), as_text(value).into())).collect(),
            ..entry(object.display_name().into(), verdict, Action::Test)
        }]
    }

    fn step(&self, object: &Object, step: &StepRecord) -> Step {
        let folder =
            StepFolder::new(&self.run.folder.steps(), &object.name, step.action, step.attempt);
        let has_evidence = folder.path().exists();
        let tail = |channel| {
            if has_evidence { folder.tail(channel, self.tail_bytes) } else { Default::default() }
        };
        let outcome = step.outcome.clone().unwrap_or_else(|| self.unfinished().into());
        let span = step.span();
        Step {
            object: object.display_name().into(),
            action: step.action,
            attempt: step.attempt,
            queued: step.started,
            start: span.filter(|_| outcome.duration_ms.is_some()).map(|(start, _)| start),
            stop: span.map_or(step.started, |(_, stop)| stop),
            verdict: outcome.verdict,
            stdout: tail(Channel::Stdout),
            stderr: tail(Channel::Stderr),
            merged_streams: outcome.merged_streams,
            notes: outcome.notes,
            artifacts: if has_evidence { listed_artifacts(&folder) } else { Vec::new() },
            logs: Vec::new(),
            folder: folder.path().into(),
        }
    }

    fn unfinished(&self) -> Verdict {
        match (self.run.life, &self.run.record.stop) {
            (Life::Running, _) => Verdict::other("Not finished: the run is still going"),
            // The controller has no one to tell of a Test that was deleted.
            (Life::Ended, Some(stop)) => stop.verdict(),
            _ => Verdict::other("Not finished: the run was abandoned"),
        }
    }
}

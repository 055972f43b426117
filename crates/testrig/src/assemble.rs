//! Puts a run's record and evidence together into what every report shows.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use testrig_core::object::{Object, Profile};
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::plan::Index;
use testrig_core::record::{CaseCounts, History, Record, StepRecord};
use testrig_core::state::State;
use testrig_core::template::{self, Outputs, Reference, SELF, as_text};
use testrig_report::model::{Artifact, Entry, Kind, Leftover, Node, Report, Step};
use testrig_step::clock::{self, now};
use testrig_step::frame::Channel;
use testrig_step::markers;
use testrig_step::mask::{Masker, Secrets};
use testrig_step::perform::Earlier;
use testrig_step::screening::listed_artifacts;
use testrig_step::store::StepFolder;

use crate::cli::Globals;
use crate::exit;
use crate::runs::{Life, Run};
use crate::state::vault::Vault;

/// Thousands of noisy steps share this, so that their report still fits in memory.
const TAIL_BYTES_IN_ALL: usize = 64 << 20;

pub fn report(globals: &Globals, run: &Run) -> Report {
    let (record, header) = (&run.record, &run.record.header);
    let step_count: usize = record.histories.iter().map(|history| history.steps.len()).sum();
    let tail_bytes = TAIL_BYTES_IN_ALL / (Channel::BOTH.len() * step_count.max(1));
    let first_step = |next: &mut usize, history: &History| {
        Some(std::mem::replace(next, *next + history.steps.len()))
    };
    // Each of these may make an engine, whose room the entries can then have.
    let (conclusion, leftovers, needs_deleting) =
        (record.conclusion(), leftovers(record), run.needs_deleting());
    let exit_code = exit::code_of_run(record);
    let can_rerun = !header.validation && record.rerun_plan().is_some();
    let mut assembler = Assembler {
        run,
        names: record.plan.objects().iter().map(|it| it.display_name().into()).collect(),
        tail_bytes,
        uncreated: record.uncreated(),
        remembered: OnceCell::new(),
        first_steps: record.histories.iter().scan(0, first_step).collect(),
        steps: Vec::with_capacity(step_count),
    };
    let mut entries = Vec::with_capacity(record.histories.len());
    entries.extend(record.plan.indices().flat_map(|index| assembler.entries(index)).map(Box::new));
    let graph = record.plan.indices().map(|index| assembler.node(index)).collect();
    let steps = in_order_of_start(assembler.steps, &mut entries);
    let command_if = |helps, verb| if helps { run.command(globals, verb) } else { String::new() };
    let lender = |it: &Object| Some((it.name.clone(), it.loan.as_ref()?.run.clone()));
    let last_heard = steps.iter().map(|step| step.stop).max().unwrap_or(header.started);
    let stop = record.ended.unwrap_or(if run.life == Life::Running { now() } else { last_heard });
    Report {
        run_id: header.id.clone(),
        title: header.title.clone(),
        params: header.params.clone(),
        backend: header.backend.to_string(),
        start: header.started,
        stop: stop.max(header.started),
        conclusion,
        exit_code,
        problems: record.problems(),
        entries,
        steps,
        graph,
        leftovers,
        borrowed: record.plan.objects().iter().filter_map(lender).collect(),
        logs_command: run.command(globals, "logs"),
        delete_command: command_if(needs_deleting, "delete"),
        rerun_command: command_if(can_rerun, "rerun"),
        has_files_beside: false,
        rerun_of: header.rerun_of.clone(),
        phases_left_out: header.phases_left_out.clone(),
        comparison: None,
    }
}

pub fn leftovers(record: &Record) -> Vec<Leftover> {
    let resources = record.existing().into_iter().map(|(index, reason)| Leftover {
        name: record.plan.object(index).name.clone(),
        reason: reason.unwrap_or_else(|| match record.vanished.contains(&index) {
            true => "it may never have been destroyed: its object is gone".into(),
            false => "it has not been destroyed yet".into(),
        }) + &expiry(record.histories[index].state),
    });
    let kept = record.kept.iter().map(|kept| {
        let (name, reason) = kept.split_once(": ").unwrap_or((kept, "it was kept on request"));
        Leftover { name: name.into(), reason: reason.into() }
    });
    resources.chain(kept).collect()
}

fn expiry(state: State) -> String {
    let verb = |then| if then <= now() { "expired" } else { "expires" };
    state
        .expires
        .map(|then| format!("; it {} at {}", verb(then), clock::text(then)))
        .unwrap_or_default()
}

/// What is odd about a test that passed.
fn remarks(object: &Object, verdict: &Verdict, cases: CaseCounts) -> Vec<String> {
    let is_marked = object.test().is_some_and(|test| test.known_failure.is_some());
    let remarks = [
        (
            cases.skipped > 0 && cases.passed == 0,
            "All its cases were skipped; `minCases` would fail it",
        ),
        (is_marked, "It passed, so its `knownFailure` can go"),
    ];
    let remarks = remarks.into_iter().filter(|it| it.0 && verdict.status == Status::Passed);
    remarks.map(|(_, remark)| remark.into()).collect()
}

fn measures(object: &Object, outputs: &Outputs) -> BTreeMap<String, f64> {
    let measure = |path: &String| {
        let value = template::field(outputs, Reference { name: SELF, path }).ok()?;
        Some((path.clone(), as_text(value).trim().parse().ok().filter(|it: &f64| it.is_finite())?))
    };
    object.test().iter().flat_map(|test| test.expect.keys()).filter_map(measure).collect()
}

/// Sorts the steps, and keeps the entries pointing at theirs.
fn in_order_of_start(mut steps: Vec<Step>, entries: &mut [Box<Entry>]) -> Vec<Step> {
    let mut order = Vec::from_iter(0..steps.len());
    order.sort_by_key(|&old| steps[old].queued);
    let mut moved_to = vec![0; order.len()];
    order.into_iter().enumerate().for_each(|(new, old)| moved_to[old] = new);
    entries
        .iter_mut()
        .flat_map(|it| it.attempts.iter_mut().chain(&mut it.witnesses))
        .for_each(|it| *it = moved_to[*it]);
    // As stable as the sort above, and it needs no second copy of the steps.
    steps.sort_by_cached_key(|step| step.queued);
    steps
}

struct Assembler<'a> {
    run: &'a Run,
    /// Each object's, for its entry, its steps and the graph to share.
    names: Vec<Arc<str>>,
    tail_bytes: usize,
    uncreated: BTreeMap<Index, String>,
    remembered: OnceCell<Arc<Masker>>,
    /// Where each object's steps begin among `steps`.
    first_steps: Vec<usize>,
    steps: Vec<Step>,
}

impl Assembler<'_> {
    fn node(&self, index: Index) -> Node {
        let plan = &self.run.record.plan;
        let name = |&index: &Index| self.names[index].clone();
        Node {
            name: name(&index),
            kind: if plan.object(index).is_test() { Kind::Test } else { Kind::Resource },
            needs: plan.links(index).dependencies.iter().map(name).collect(),
        }
    }

    /// Adds an object's steps, and returns its entries.
    fn entries(&mut self, index: Index) -> Vec<Entry> {
        let record = &self.run.record;
        let (object, history) = (record.plan.object(index), &record.histories[index]);
        let first = self.first_steps[index];
        for step in &history.steps {
            self.steps.push(self.step(index, step));
        }
        let entry = |name: Arc<str>, verdict: Verdict, action: Action| {
            let positions = (first..).zip(&history.steps).filter(|(_, step)| step.action == action);
            let attempts = Box::<[_]>::from_iter(positions.map(|(position, _)| position));
            let logs_of = (!attempts.is_empty()).then(|| match *object.report.name {
                Some(_) => object.name.as_str().into(),
                None => self.names[index].clone(),
            });
            let resource = (!object.is_test()).then(|| object.display_name().to_owned());
            let last = history.steps.iter().rfind(|step| step.action == action);
            let failure = last.filter(|_| verdict.status.is_bad() && action != Action::Destroy);
            let matrix = object.coordinates().iter().map(|it| (it.axis.clone(), it.value.clone()));
            Entry {
                resource: resource.into(),
                attempts,
                logs_of,
                witnesses: failure
                    .map(|step| self.witnesses(index, step))
                    .unwrap_or_default()
                    .into(),
                matrix: matrix.collect(),
                labels: object.labels.clone(),
                ..Entry::new(name, verdict)
            }
        };
        if !object.is_test() {
            let failed = record.failed_resource_steps(history).into_iter();
            let describe = |(action, verdict): (Action, &Verdict)| {
                let name = format!("{action} {}", object.name);
                entry(name.into(), Verdict::other(&verdict.message), action)
            };
            let uncreated = self.uncreated.get(&index).map(Verdict::other).or(self.flaw(object));
            let uncreated = uncreated.iter().map(|verdict| (Action::Create, verdict));
            return failed.chain(uncreated).map(describe).collect();
        }
        let verdict = history
            .verdict()
            .cloned()
            .or_else(|| self.flaw(object))
            .unwrap_or_else(|| self.unfinished());
        let last = history.last_outcome(Action::Test);
        let cases =
            Earlier::of(history, &self.run.folder.steps(), &object.name).unwrap_or_default().cases;
        let mut extra = BTreeMap::clone(&object.report.extra);
        let warning = extra.remove("warning").is_some();
        let shown = |name: &str| match object.report.name.is_some() || name == object.name {
            true => self.names[index].clone(),
            false => name.into(),
        };
        let judged = history.steps.last().filter(|_| object.profile == Profile::Validator);
        let given =
            judged.map(|step| markers::facts(&self.folder(object, step))).unwrap_or_default();
        extra.extend(given.clone());
        let plain = entry(self.names[index].clone(), verdict.clone(), Action::Test);
        vec![Entry {
            family: shown(object.written_name()),
            node: object.instance().and_then(|instance| instance.node.clone()).into(),
            cases_under: shown(object.unsharded_name()),
            suite: object.report.suite.clone(),
            flaky: verdict.status == Status::Passed && history.steps.len() > 1,
            warning,
            known_failure: verdict.status == Status::Skipped
                && last.is_some_and(|it| it.known_failure),
            remarks: remarks(object, &verdict, last.map(|it| it.cases).unwrap_or_default()).into(),
            left_out: object.is_left_out(),
            shard_files: object.shard().map(|it| it.files.clone()).unwrap_or_default().into(),
            measures: last.map(|it| measures(object, &it.outputs)).unwrap_or_default().into(),
            outputs: last.map(|it| it.outputs.clone()).unwrap_or_default(),
            cases: if cases.is_empty() { plain.cases.clone() } else { cases.into() },
            given: given.into(),
            extra: extra.iter().map(|(key, value)| (key.clone(), as_text(value).into())).collect(),
            ..plain
        }]
    }

    /// The steps that may explain a failure: the diagnoses that followed it, and the services that
    /// it stood on.
    fn witnesses(&self, index: Index, failure: &StepRecord) -> Vec<usize> {
        let Record { plan, histories, .. } = &self.run.record;
        let steps = |it: Index| {
            histories[it].steps.iter().enumerate().map(move |(at, step)| (it, at, step))
        };
        let under = plan.resources_under(index);
        let diagnosed = if failure.action == Action::Test { &under } else { &[index].into() };
        let follows = |it: &StepRecord| failure.stopped.is_some_and(|end| it.started >= end);
        let diagnoses = diagnosed.iter().filter_map(|&it| {
            steps(it).find(|(.., step)| step.action == Action::Diagnose && follows(step))
        });
        let services = under.iter().filter(|&&it| plan.object(it).service().is_some());
        let services = services.filter_map(|&it| {
            steps(it).rfind(|(.., it)| it.action == Action::Create && it.started <= failure.started)
        });
        diagnoses.chain(services).map(|(it, at, _)| self.first_steps[it] + at).collect()
    }

    fn folder(&self, object: &Object, step: &StepRecord) -> StepFolder {
        StepFolder::new(&self.run.folder.steps(), &object.name, step.action, step.attempt)
    }

    fn step(&self, index: Index, step: &StepRecord) -> Step {
        let (object, history) =
            (self.run.record.plan.object(index), &self.run.record.histories[index]);
        let folder = self.folder(object, step);
        let has_evidence = folder.path().exists();
        let tail = |channel| {
            let tail = has_evidence.then(|| folder.tail(channel, self.tail_bytes));
            let mut tail = tail.unwrap_or_default();
            tail.lines.retain(|line| object.profile == Profile::Agent || !markers::is_marker(line));
            tail.into()
        };
        let outcome = step.outcome.clone().unwrap_or_else(|| self.unfinished().into());
        let span = step.span();
        // Those of the last attempt that has ended are its entry's.
        let is_retried =
            history.steps.iter().any(|it| it.attempt > step.attempt && it.outcome.is_some());
        let cases = (is_retried && outcome.cases.failed + outcome.cases.other > 0)
            .then(|| folder.cases_where(|case| case.status.is_bad() && !case.carried).ok());
        let artifacts = match (has_evidence, &step.outcome) {
            (false, _) => Vec::new(),
            (true, Some(_)) => listed_artifacts(&folder),
            (true, None) => self.unscreened_artifacts(&folder),
        };
        Step {
            object: self.names[index].clone(),
            action: step.action,
            attempt: step.attempt,
            queued: step.started,
            start: span.filter(|_| outcome.duration_ms.is_some()).map(|(start, _)| start),
            stop: span.map_or(step.started, |(_, stop)| stop),
            verdict: outcome.verdict,
            cases: cases.flatten().unwrap_or_default().into(),
            nodes: outcome.nodes,
            stdout: tail(Channel::Stdout),
            stderr: tail(Channel::Stderr),
            merged_streams: outcome.merged_streams,
            notes: outcome.notes,
            artifacts: artifacts.into(),
            logs: Default::default(),
            folder: has_evidence.then(|| folder.path().into()),
        }
    }

    /// Those of a step that has not ended. Its run still remembers the secrets that may be in a name.
    fn unscreened_artifacts(&self, folder: &StepFolder) -> Vec<Artifact> {
        let masker = self.remembered.get_or_init(|| {
            let (secrets, vault) = (Secrets::default(), Vault::of(&self.run.folder));
            let objects = self.run.record.plan.objects().iter();
            objects.flat_map(|it| vault.load(&it.name)).for_each(|it| it.recall_into(&secrets));
            secrets.masker()
        });
        let masked = |Artifact { name, path, size }| Artifact {
            name: masker.mask_text(&name),
            path: masker.mask_text(&path),
            size,
        };
        listed_artifacts(folder).into_iter().map(masked).collect()
    }

    /// Why the controller is not going to start an object as it stands.
    fn flaw(&self, object: &Object) -> Option<Verdict> {
        let status = self.run.remote.as_ref()?.customs.get(&object.name)?.status.as_ref()?;
        let is_invalid = status.conditions.iter().any(|it| it.reason == "Invalid");
        let lacks_object = status.message.ends_with("which does not exist");
        (status.attempts == 0 && (is_invalid || lacks_object))
            .then(|| Verdict::other(&status.message))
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

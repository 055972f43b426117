//! From all that a step has left to its outcome.

use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::record::Outcome;

use crate::criteria::{self, Circumstances};
use crate::evidence::Remarks;
use crate::executor::{Cancel, Ending, Executor, Exit};
use crate::mask::Secrets;
use crate::memory::{Memory, bounded_outputs};
use crate::perform::Assignment;
use crate::step::Step;
use crate::store::StepFolder;
use crate::{cases, clock, environment, gang, judge, survivor};

/// A step whose evidence is all in its folder.
pub(crate) struct Ended<'a> {
    pub assignment: &'a Assignment,
    pub step: &'a Step,
    pub memory: &'a Memory,
    pub folder: &'a StepFolder,
}

impl Ended<'_> {
    /// Judges it and saves its cases. `knownFailure` comes last, so that it sees every `other`.
    pub async fn conclude(
        self,
        exit: &Exit,
        Remarks { mut notes, mut lost, merged_streams, nodes, decider, unkept, .. }: Remarks,
        executor: &dyn Executor,
        secrets: &Secrets,
        cancel: &Cancel,
    ) -> Outcome {
        let Self { assignment, step, memory, folder } = self;
        let masker = secrets.masker();
        let last_lines = || gang::words_of(decider.as_ref(), folder.last_words(merged_streams));
        let by_exit = judge::by_exit(step, exit, cancel.reason(), last_lines);
        let by_exit = judge::by_convention(by_exit, &assignment.object, exit, folder);

        let (crash, never_started) = (judge::crash(exit), judge::never_started(exit, &by_exit));

        let test = assignment.object.test();
        let reports = test
            .map(|test| cases::read(test, &folder.artifacts(), &unkept, &masker))
            .unwrap_or_default();
        let complete_report = matches!(exit.ending, Ending::Exited(_))
            && crash.is_none()
            // The other ranks of a gang were stopped.
            && decider.is_none()
            && reports.problem.is_none()
            && !reports.cases.is_empty();
        let rule = test.map(|test| test.retry_cases).unwrap_or_default();
        let mut cases =
            cases::merge(&assignment.earlier.cases, reports.cases, rule, step.id.attempt > 1);
        let readable = reports.is_readable.then_some(&cases[..]);
        let is_narrowed = step.failed.is_some();
        let shortfall =
            test.and_then(|test| criteria::shortfall(test, readable, is_narrowed, memory, &masker));

        // A destroy that worked has paid its debt, even if the disk is too full to keep its log.
        let decisive_loss = lost.as_deref().filter(|_| step.id.action != Action::Destroy);
        let shortfall = shortfall.as_ref();
        let mut verdict =
            judge::by_evidence(by_exit, &cases, reports.problem, decisive_loss, shortfall);
        if verdict.status == Status::Skipped {
            verdict = judge::by_earlier_attempts(verdict, assignment.failed_before);
        }
        environment::explain_path(&step.agent, &mut verdict);
        if verdict.status != Status::Passed
            && !exit.unstarted
            && cancel.reason().is_none()
            && let Some(cause) = survivor::recent_end(&assignment.services, executor).await
        {
            verdict = Verdict::other(format!("{cause}\nThis step: {}", verdict.message));
        }
        let known_failure = test.and_then(|it| it.known_failure.as_ref()).is_some_and(|known| {
            let (lost, now) = (decisive_loss, clock::now());
            let at = Circumstances { crash, never_started, complete_report, lost, shortfall, now };
            criteria::excuse(known, &mut verdict, &mut cases, &at)
        });

        if !cases.is_empty()
            && let Err(error) = folder.save_cases(&cases)
        {
            let loss = format!("Cases cannot be saved in {}: {error}", folder.path().display());
            verdict = judge::by_evidence(verdict, &[], None, Some(&loss), None);
            lost.get_or_insert(loss);
        }
        let outputs = test.map(|_| memory.public_outputs(secrets, &assignment.sensitive_outputs));
        notes.extend(lost.filter(|it| *it != verdict.message).map(|it| masker.mask_text(&it)));
        decider.inspect(|decider| decider.sign(&mut verdict));
        verdict.message = masker.mask_text(&verdict.message);
        Outcome {
            verdict,
            duration_ms: exit.duration_ms,
            unstarted: exit.unstarted,
            cases: cases.iter().map(|case| case.status).collect(),
            complete_report,
            known_failure,
            outputs: bounded_outputs(outputs.unwrap_or_default()).into(),
            merged_streams,
            notes: notes.into(),
            nodes: nodes.into(),
        }
    }
}

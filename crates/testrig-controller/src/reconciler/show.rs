//! An object's state, as its status shows it.

use testrig_core::machine::RunMachine;
use testrig_core::outcome::{Action, Status};
use testrig_core::plan::Index;
use testrig_core::record::CaseCounts;
use testrig_core::state::Phase;
use testrig_step::step::object_id;

use super::group::Group;
use super::member::Member;
use crate::custom::ABANDON;
use crate::status::{Condition, FORMAT, ObjectStatus, RunStatus, SHORT_TEXT, bound, clip};

impl Group {
    pub fn status_of(&self, machine: &RunMachine, index: Index) -> ObjectStatus {
        let member = &self.members[&machine.keys()[index]];
        let mut history = machine.record().histories[index].clone();
        bound(&mut history);
        let (custom, state) = (&member.custom, history.state);
        let verdict = history.verdict().map(|verdict| verdict.status);
        let message = clip(&message_of(member, machine, index), SHORT_TEXT);
        let is_invalid = member.flaw.as_ref().is_some_and(|flaw| flaw.missing.is_none());
        let reason = match (state.phase, verdict) {
            (_, Some(verdict)) => format!("{verdict:?}"),
            (Phase::Waiting, _) if is_invalid => "Invalid".into(),
            _ if state.is_stuck() => "DestroyFailed".into(),
            _ if state.is_ready() => "Created".into(),
            _ if !custom.object.is_test()
                && state.status.is_some_and(|it| it != Status::Passed) =>
            {
                "CreateFailed".into()
            }
            (phase, _) => format!("{phase:?}"),
        };
        let condition = |name: &str, is_true: Option<bool>| {
            let status =
                is_true.map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
            let mut earlier = member.written.iter().flat_map(|written| &written.conditions);
            let unchanged = earlier.find(|it| it.r#type == name && it.status == status);
            Condition {
                r#type: name.into(),
                status: status.into(),
                reason: reason.clone(),
                message: message.clone(),
                last_transition_time: unchanged.map_or_else(
                    || format!("{:.0}", jiff::Timestamp::now()),
                    |condition| condition.last_transition_time.clone(),
                ),
                observed_generation: custom.meta.generation,
            }
        };
        let conditions = match custom.object.is_test() {
            true => vec![
                condition("Finished", Some(verdict.is_some())),
                condition("Passed", verdict.map(|verdict| verdict == Status::Passed)),
            ],
            false => vec![condition("Ready", Some(state.is_ready()))],
        };
        let step = state.running().map(|_| &member.step);
        let cases = history.last_outcome(Action::Test).map(|outcome| outcome.cases);
        ObjectStatus {
            version: FORMAT.newest,
            observed_generation: custom.meta.generation,
            phase: state.phase,
            verdict,
            message,
            progress: step.map(|it| it.progress.clone()).unwrap_or_default(),
            attempts: state.attempts,
            cases: cases.filter(|cases| *cases != CaseCounts::default()),
            outputs: member.outputs.clone(),
            id: (!custom.object.is_test() && state.attempts > 0)
                .then(|| object_id(&custom.run_of_steps(), &custom.object.name, state.attempts)),
            conditions,
            history,
            excerpts: Default::default(),
            run: self.run.as_ref().filter(|_| index == 0).map(|run| of_run(&run.status, machine)),
        }
    }
}

fn of_run(earlier: &RunStatus, machine: &RunMachine) -> RunStatus {
    let record = machine.record();
    RunStatus {
        began: earlier.began,
        stop: record.stop.clone(),
        deletion: earlier.deletion.clone(),
        ended: record.ended,
        at_rest: record.at_rest,
        released: machine.is_discharged() || record.is_paid_off(),
        kept: record.kept.clone(),
        leftover: record.leftover.clone(),
    }
}

fn message_of(member: &Member, machine: &RunMachine, index: Index) -> String {
    let (history, engine) = (&machine.record().histories[index], machine.engine());
    let state = history.state;
    let failure = |action| {
        let verdict = &history.last_outcome(action)?.verdict;
        (verdict.status != Status::Passed).then_some(&verdict.message)
    };
    if let Some(verdict) = history.verdict() {
        return verdict.message.clone();
    } else if state.phase == Phase::Abandoned {
        return "Abandoned: it may still exist".into();
    } else if let Some(cause) = failure(Action::Destroy).filter(|_| state.failed_destroys > 0) {
        let failures = state.failed_destroys;
        return format!("Destroy failed ({failures} in a row; {ABANDON}=true gives up): {cause}");
    } else if state.running().is_some() {
        return member.step.stall.clone();
    } else if let Some(cause) = failure(Action::Create) {
        return format!("Create failed: {cause}");
    }
    let message = match (&member.flaw, state.exists()) {
        (_, true) => (engine.why_kept(index).map(|why| format!("Kept because {why}")))
            .or_else(|| Some(format!("In use by {}", engine.used_by(index)?))),
        (Some(flaw), _) => Some(match &flaw.missing {
            Some(name) => format!("Waiting for {name}, which does not exist"),
            None => format!("Invalid: {}", flaw.message),
        }),
        (None, _) => (engine.waiting_for(index))
            .or((state.phase == Phase::Waiting).then(|| "a test to need it".into()))
            .map(|what| format!("Waiting for {what}")),
    };
    message.unwrap_or_default()
}

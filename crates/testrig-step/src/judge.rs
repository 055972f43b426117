//! From how a process ended to a verdict: the same on every backend.

use testrig_agent::contract::SKIP_EXIT_CODE;
use testrig_core::manifest::PullPolicy;
use testrig_core::object::{Object, Profile};
use testrig_core::outcome::{Action, Case, Status, Verdict};
use testrig_core::problem::excerpt;

use crate::cases::LISTED_TWICE;
use crate::executor::{Ending, Exit};
use crate::markers;
use crate::step::Step;
use crate::store::StepFolder;

const QUOTED_LINES: usize = 5;
const QUOTED_BYTES: usize = 1024;
const CASES_NAMED: usize = 3;
const CARRIED_ADVICE: &str = "\nA case that is not run again keeps its result. If every attempt runs \
    everything, set `retryCases: all`";

/// `last_lines` gives the end of stderr, or of all output where the streams are merged.
pub(crate) fn by_exit(
    step: &Step,
    exit: &Exit,
    cancelled: Option<&str>,
    last_lines: impl Fn() -> Vec<String>,
) -> Verdict {
    match &exit.ending {
        // A validator that measures something says what it found.
        Ending::Exited(0) if step.profile == Profile::Validator => {
            Verdict { message: exit.message.clone(), ..Verdict::passed() }
        }
        Ending::Exited(0) => Verdict::passed(),
        &Ending::Exited(code) => {
            let mut lines = last_lines();
            lines.retain(|line| step.profile == Profile::Agent || !markers::is_marker(line));
            by_code(step, code, &exit.message, &lines)
        }
        &Ending::Signalled(signal) => Verdict::other(format!("Killed by {}", signal_name(signal))),
        Ending::TimedOut => {
            let limit = step.agent.timeout.map(|limit| format!(" of {limit}")).unwrap_or_default();
            Verdict::other(format!("Exceeded timeout{limit}"))
        }
        Ending::Terminated => {
            Verdict::other(cancelled.unwrap_or("Stopped from outside by signal SIGTERM"))
        }
        Ending::OutOfMemory => Verdict::other(match step.agent.limits.get("memory") {
            Some(limit) => format!("Container OOMKilled at its memory limit of {}", limit.0),
            None => "Container OOMKilled; `limits` sets no memory limit".into(),
        }),
        Ending::Fault(message) => Verdict::other(message),
    }
}

/// What a validator's further conventions make of the verdict that its exit gave.
pub(crate) fn by_convention(
    verdict: Verdict,
    object: &Object,
    exit: &Exit,
    folder: &StepFolder,
) -> Verdict {
    let only_observed =
        || markers::facts(folder).get("observationOnly").is_some_and(|it| it == "true");
    let forces_a_pull = object.profile == Profile::Validator
        && object.agent().image_pull_policy == Some(PullPolicy::Always);
    match exit.ending {
        Ending::Exited(code) if object.inconclusive_from.is_some_and(|first| code >= first) => {
            Verdict::other(verdict.message)
        }
        Ending::Exited(0) if object.profile == Profile::Validator && only_observed() => {
            let message = format!("Only observed, not exercised. {}", verdict.message);
            Verdict { message: message.trim_end().into(), ..verdict }
        }
        Ending::Fault(_) if forces_a_pull && verdict.message.contains("cannot pull the image") => {
            let advice = "If the nodes have the image, pass --image-pull-policy IfNotPresent.";
            Verdict::other(format!("{}\n{advice}", verdict.message))
        }
        _ => verdict,
    }
}

fn by_code(step: &Step, code: i32, message: &str, last_lines: &[String]) -> Verdict {
    if code == SKIP_EXIT_CODE && step.id.action == Action::Test {
        match step.profile {
            Profile::Validator if ends_in_go_panic(last_lines) => {
                let cause = last_lines.iter().rfind(|line| starts_go_panic(line));
                return Verdict::failed(cause.map_or("The validator panicked", String::as_str));
            }
            _ if !message.is_empty() => return Verdict::skipped(message),
            Profile::Validator => return Verdict::skipped("Validator not applicable"),
            Profile::Agent => {}
        }
    }
    if !message.is_empty() {
        return Verdict::failed(message);
    }
    let quoted = last_lines[last_lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
    let quoted = quoted.trim();
    match quoted.ceil_char_boundary(quoted.len().saturating_sub(QUOTED_BYTES)) {
        _ if quoted.is_empty() => Verdict::failed(format!("Exit code {code}")),
        0 => Verdict::failed(format!("Exit code {code}: {quoted}")),
        start => Verdict::failed(format!("Exit code {code}: …{}", &quoted[start..])),
    }
}

/// The exit code, if it is one of a shell's for a command that could not run or was killed.
pub(crate) fn crash(exit: &Exit) -> Option<i32> {
    let Ending::Exited(code @ 126..) = exit.ending else { return None };
    Some(code)
}

/// Whether it was testrig's launcher that failed, as `by_exit` quotes it, and not the program.
pub(crate) fn never_started(exit: &Exit, by_exit: &Verdict) -> bool {
    let complaints = ["Cannot run ", "Cannot enter its workingDir"];
    crash(exit).is_some() && complaints.iter().any(|it| by_exit.message.contains(it))
}

fn starts_go_panic(line: &str) -> bool {
    line.starts_with("panic: ") || line.starts_with("fatal error: ")
}

/// Go exits 2 when it panics. Its trace ends with a frame's location, such as `\t/a.go:7 +0x1d`.
fn ends_in_go_panic(lines: &[String]) -> bool {
    let is_header = |line: &String| line.starts_with("goroutine ") && line.ends_with("]:");
    let is_location = |line: &String| line.contains(".go:") || line.contains(".s:");
    let ending = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    lines.iter().any(is_header)
        && (ending.iter().any(is_location) || lines.iter().any(|line| starts_go_panic(line)))
}

fn signal_name(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal);
    name.map_or(format!("signal {signal}"), |name| format!("signal {name} ({signal})"))
}

/// What the evidence makes of a verdict that the exit gave. It can only make it worse.
pub(crate) fn by_evidence(
    verdict: Verdict,
    cases: &[Case],
    bad_report: Option<String>,
    lost: Option<&str>,
    shortfall: Option<&Verdict>,
) -> Verdict {
    if verdict.status.is_bad() {
        let bare = verdict.status == Status::Failed && verdict.message.starts_with("Exit code ");
        return match name_cases(cases, Status::Failed, "failed").filter(|_| bare) {
            Some(named) => Verdict::failed(format!("{named}\n{}", verdict.message)),
            None => verdict,
        };
    }
    // A test that skipped itself has promised nothing.
    let bad_report = bad_report.filter(|_| verdict.status == Status::Passed);
    let shortfall = shortfall.filter(|_| verdict.status == Status::Passed);
    (name_cases(cases, Status::Failed, "failed").map(Verdict::failed))
        .or(lost.map(Verdict::other))
        .or(shortfall.filter(|it| it.status == Status::Failed).cloned())
        .or(bad_report.map(Verdict::other))
        .or(shortfall.cloned())
        .or(name_cases(cases, Status::Other, "inconclusive").map(Verdict::other))
        .unwrap_or(verdict)
}

/// A retry cannot skip its way out of a failure.
pub(crate) fn by_earlier_attempts(skip: Verdict, failed_before: Option<bool>) -> Verdict {
    let reason = &skip.message;
    match failed_before {
        Some(true) => Verdict::failed(format!("Failed, and then skipped its retry: {reason}")),
        None => Verdict::other(format!("Skipped after an attempt whose result is lost: {reason}")),
        Some(false) => skip,
    }
}

fn name_cases(cases: &[Case], status: Status, word: &str) -> Option<String> {
    let matching = Vec::from_iter(cases.iter().filter(|case| case.status == status));
    let name = |case: &&Case| {
        let remark = match case.carried {
            true => " (not run again)",
            false if case.message.starts_with(LISTED_TWICE) => " (listed twice, once as passed)",
            false => "",
        };
        excerpt(if case.name.is_empty() { "(unnamed)" } else { &case.name }) + remark
    };
    let names = Vec::from_iter(matching.iter().take(CASES_NAMED).map(name));
    let more = if matching.len() > CASES_NAMED { ", …" } else { "" };
    let (count, total, names) = (matching.len(), cases.len(), names.join(", "));
    let advice = if matching.iter().any(|case| case.carried) { CARRIED_ADVICE } else { "" };
    (count > 0).then(|| format!("{count} of {total} cases {word}: {names}{more}{advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skip_stands_only_if_no_attempt_can_have_failed() {
        let after = |failed| by_earlier_attempts(Verdict::skipped("gone"), failed).status;
        assert_eq!(
            [Some(false), Some(true), None].map(after),
            [Status::Skipped, Status::Failed, Status::Other]
        );
    }

    #[test]
    fn a_go_trace_is_told_from_talk_of_panics() {
        let lines = |text: &str| Vec::from_iter(text.lines().map(String::from));
        let trace = "panic: boom\n\ngoroutine 1 [running]:\nmain.main()\n\t/app/main.go:5 +0x25";
        assert!(ends_in_go_panic(&lines(trace)));
        assert!(ends_in_go_panic(&lines(&trace.replace("panic: boom", "…"))));
        assert!(!ends_in_go_panic(&lines("panic: none seen\nmain.go:5 no GPU, skipping")));
    }
}

//! Runs the ranks of a gang as one step, with one exit and one folder of evidence.
//!
//! To an executor each rank is a step of its own. The ranks first learn each other's addresses
//! through the [`Roster`], and none gets Go until all have asked for it.

mod lines;
mod roster;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use testrig_agent::contract::SKIP_EXIT_CODE;
use testrig_core::outcome::{Status, Verdict};
use tokio_util::sync::CancellationToken;

use crate::evidence::Evidence;
use crate::executor::{Cancel, Ending, Executor, Exit};
use crate::step::{Mode, Step};
pub(crate) use lines::Lines;
pub use lines::tag;
pub use roster::Roster;
use roster::Seat;

/// The rank whose exit is its gang's.
pub(crate) struct Decider {
    pub rank: u32,
    pub node: Option<String>,
}

impl Decider {
    /// Says whose verdict it is.
    pub fn sign(&self, verdict: &mut Verdict) {
        if verdict.status != Status::Passed {
            let node = self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            verdict.message.insert_str(0, &format!("Rank {}{node}: ", self.rank));
        }
    }
}

/// Those of a step's last `lines` that its verdict may quote.
pub(crate) fn words_of(decider: Option<&Decider>, lines: Vec<String>) -> Vec<String> {
    let Some(tag) = decider.map(|it| tag(it.rank)) else { return lines };
    lines.iter().filter_map(|line| line.strip_prefix(&tag)).map(String::from).collect()
}

/// As [`Executor::run`], for all ranks. The first that does not pass stops the rest.
pub(crate) async fn run(
    step: &Step,
    executor: &dyn Executor,
    evidence: &mut Evidence,
    cancel: &Cancel,
) -> Exit {
    let ranks = Vec::from_iter(step.parts());
    let roster = Arc::new(Roster::new(ranks.len()));
    let (ranks, mut own): (Vec<_>, Vec<_>) =
        ranks.into_iter().map(|rank| seated(rank, &roster, evidence)).unzip();
    let (stop, has_turn) = (Cancel::default(), CancellationToken::new());
    let placing = async {
        let placing = Box::pin(async {
            has_turn.cancel();
            tokio::select! {
                () = roster.until_placed() => {}
                () = stop.requested() => {}
            }
        });
        let placed = executor.in_turn(step, evidence, &stop, placing).await;
        if placed.is_err() {
            stop.request("Its gang cannot be placed".into());
        }
        has_turn.cancel();
        placed
    };
    let run_rank = async |rank: &Step, evidence: &mut Evidence| {
        has_turn.cancelled().await;
        let exit = match stop.reason() {
            Some(_) if rank.mode == Mode::Start => Exit::from(Ending::Terminated).unstarted(),
            _ => executor.run(rank, evidence, &stop).await,
        };
        match exit.ending {
            Ending::Exited(0) => roster.excuse(rank.id.rank),
            _ => stop.request(format!("Rank {} did not pass", rank.id.rank)),
        }
        (rank.id.rank, exit)
    };
    let running = FuturesUnordered::new();
    for (rank, evidence) in ranks.iter().zip(&mut own) {
        running.push(run_rank(rank, evidence));
    }
    let relay = async {
        cancel.requested().await;
        stop.request(cancel.reason().unwrap_or_default().into());
        std::future::pending().await
    };
    let (placed, exits): (_, Vec<_>) = tokio::select! {
        biased;
        never = relay => never,
        ended = futures::future::join(placing, running.collect()) => ended,
    };

    let (decider, exit) = match placed {
        Ok(()) => decide(&exits),
        Err(error) => (None, Exit::fault(format!("Not started: {error:#}")).unstarted()),
    };
    let is_blameless = exit.ending == Ending::Terminated && cancel.reason().is_some();
    evidence.absorb(own, decider.filter(|_| !is_blameless));
    let others = exits.iter().filter(|(rank, exit)| Some(*rank) != decider && has_failed(exit));
    let others = Vec::from_iter(others.map(|(rank, _)| rank.to_string()));
    if !others.is_empty() {
        evidence.note(format!("Ranks that ended badly too, unstopped: {}", others.join(", ")));
    }
    exit
}

fn seated(mut step: Step, roster: &Arc<Roster>, of_gang: &Evidence) -> (Step, Evidence) {
    let (rank, host, gate) = (step.id.rank, of_gang.host(), step.gate);
    let seat = Arc::new(Seat { rank, roster: roster.clone(), host, gate });
    (step.gate, step.roster) = (seat.clone(), Some(roster.clone()));
    // The saved handle is rank 0's. The others are found by their names.
    if let Mode::Resume { handle } = &mut step.mode {
        handle.take_if(|_| rank > 0);
    }
    (step, of_gang.of_rank(rank, seat))
}

/// Whether a rank came to a bad end that nobody asked for.
fn has_failed(exit: &Exit) -> bool {
    !is_skip(exit) && !matches!(exit.ending, Ending::Exited(0) | Ending::Terminated)
}

fn is_skip(exit: &Exit) -> bool {
    exit.ending == Ending::Exited(SKIP_EXIT_CODE) && !exit.message.is_empty()
}

/// The gang's exit and whose it is, from those of its ranks in the order in which they came.
fn decide(exits: &[(u32, Exit)]) -> (Option<u32>, Exit) {
    let first = exits.iter().find(|(_, exit)| exit.ending != Ending::Exited(0));
    // One rank's skip does not excuse another's failure.
    let failed = exits.iter().find(|(_, exit)| has_failed(exit));
    let decider = failed.filter(|_| first.is_some_and(|(_, exit)| is_skip(exit))).or(first);
    let exit = Exit {
        duration_ms: exits.iter().filter_map(|(_, exit)| exit.duration_ms).max(),
        unstarted: exits.iter().all(|(_, exit)| exit.unstarted),
        ..decider.map_or(Ending::Exited(0).into(), |(_, exit)| exit.clone())
    };
    (decider.map(|(rank, _)| *rank), exit)
}

#[cfg(test)]
mod tests {
    use Ending::*;

    use super::*;

    #[test]
    fn the_first_that_does_not_pass_decides_but_a_skip_hides_no_failure() {
        for (endings, expected) in [
            (vec![Exited(0), Exited(0)], None),
            (vec![Exited(0), TimedOut, Exited(1), Terminated], Some(1)),
            (vec![Terminated, Exited(1)], Some(0)),
            (vec![Exited(2), Terminated, Exited(2), Exited(0)], Some(0)),
            (vec![Exited(2), Terminated, Exited(1)], Some(2)),
        ] {
            let exits =
                endings.iter().map(|it| Exit { message: "why".into(), ..it.clone().into() });
            let (decider, exit) = decide(&Vec::from_iter((0..).zip(exits)));
            assert_eq!(decider, expected, "{endings:?}");
            assert_eq!(exit.ending, endings[expected.unwrap_or(0) as usize]);
        }
    }
}

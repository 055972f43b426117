//! `cargo xtask simulate`: the real machine and loop, against stores and pods that are not.
//!
//! A seed gives a [`scenario`]. The [`conductor`] plays it once with each kind of [`stores`], in
//! paused time, and the [`world`] applies the [`checks`] as it goes.

mod checks;
mod conductor;
mod loans;
mod pods;
mod replica;
mod scenario;
mod stores;
mod world;

use std::ops::Range;
use std::process::ExitCode;

use clap::Parser;

use scenario::{Bug, Kind, Scenario};

#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Args {
    /// How many seeds to play
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Put a fault of release 0.1.1 back, to see it caught
    #[arg(long)]
    bug: Option<Bug>,
}

fn main() -> ExitCode {
    let Args { seeds, from, bug } = Args::parse();
    match first_failure(from..from.saturating_add(seeds), bug) {
        None => println!("{seeds} seeds kept every promise"),
        Some((seed, _)) => {
            eprintln!("{}", account(seed, bug));
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// Plays a seed. An error is the promise that was broken, and the history if that was `traced`.
fn play(seed: u64, bug: Option<Bug>, traced: bool) -> Result<(), (String, Vec<String>)> {
    let scenario = std::sync::Arc::new(Scenario::draw(seed, bug));
    let [journal, statuses] =
        [Kind::Journal, Kind::Statuses].map(|kind| conductor::conduct(&scenario, kind, traced));
    let disagreement = checks::same_verdicts(&journal.verdicts, &statuses.verdicts);
    match (journal.broken, statuses.broken, disagreement) {
        (Some(promise), ..) => Err((promise, journal.history)),
        (_, Some(promise), _) => Err((promise, statuses.history)),
        (.., Some(promise)) => Err((promise, [journal.history, statuses.history].concat())),
        _ => Ok(()),
    }
}

/// The lowest seed that fails, and the promise that it breaks.
fn first_failure(seeds: Range<u64>, bug: Option<Bug>) -> Option<(u64, String)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let share = |first| {
            let mut seeds = seeds.clone().skip(first).step_by(threads);
            scope.spawn(move || seeds.find_map(|it| Some((it, play(it, bug, false).err()?.0))))
        };
        let shares = Vec::from_iter((0..threads).map(share));
        let joined = shares.into_iter().map(|share| share.join());
        joined.filter_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).min()
    })
}

fn account(seed: u64, bug: Option<Bug>) -> String {
    let (promise, history) = play(seed, bug, true).err().unwrap_or_default();
    format!(
        "{}\n{}\n\nSeed {seed}: {promise}\nAgain: cargo xtask simulate --from {seed} --seeds 1",
        Scenario::draw(seed, bug),
        history.join("\n")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_seeds_keep_every_promise() {
        if let Some((seed, _)) = first_failure(0..10_000, None) {
            panic!("{}", account(seed, None));
        }
    }

    #[test]
    fn each_old_fault_is_caught_when_it_is_put_back() {
        for (bug, broken) in [
            (Bug::UnfencedDriver, "after it had lost the lease"),
            (Bug::LingeringStream, "never ends"),
            (Bug::MissingTestLeftOut, "exit 0"),
            (Bug::VanishedReadAsDestroyed, "is not listed"),
            (Bug::CancelledEntrypointUnstarted, "was forgotten"),
            (Bug::ReleasedBeforeRecorded, "released before"),
            (Bug::LatePatchWins, "overwrote"),
            (Bug::BorrowerOverlooked, "borrowed it"),
        ] {
            let mut failures = (0..3000).filter_map(|seed| play(seed, Some(bug), false).err());
            assert!(failures.any(|(promise, _)| promise.contains(broken)), "{bug:?} goes unseen");
        }
    }

    #[test]
    fn a_seed_always_has_the_same_history() {
        for seed in 0..50 {
            let scenario = std::sync::Arc::new(Scenario::draw(seed, None));
            let history = || conductor::conduct(&scenario, Kind::Statuses, true).history;
            assert_eq!(history(), history());
        }
    }
}

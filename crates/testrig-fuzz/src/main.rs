//! A mutation fuzzer for the readers, on stable Rust. See `docs/development.md`.
//!
//! It has no coverage to go by. An input is kept for further mutation if the reader's answer to it
//! is of a new kind.

mod journals;
mod mutate;
mod reports;
// The CLI is a program and no library, so its files are compiled here once more.
#[allow(dead_code, reason = "only the journal's reader is fuzzed")]
#[path = "../../testrig/src/state/mod.rs"]
mod state;

use std::collections::HashSet;
use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;

const LARGEST_INPUT: usize = 16 << 10;

#[derive(Parser)]
struct Options {
    target: Target,
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// The same seed gives the same inputs [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Try only this file, such as one that an earlier run has found
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Target {
    Junit,
    Ctrf,
    Journal,
}

/// What a reader made of an input.
struct Answer {
    is_accepted: bool,
    /// Equal for answers that are alike.
    kind: String,
}

impl Answer {
    fn refused(cause: impl std::fmt::Display) -> Self {
        let words = format!("{cause:#}").replace(|c: char| !c.is_ascii_lowercase(), "");
        Self { is_accepted: false, kind: words.chars().take(24).collect() }
    }
}

impl Target {
    /// The samples of the tests.
    fn seeds(self) -> Result<Vec<Vec<u8>>> {
        let (folder, ending) = match self {
            Self::Junit => ("testrig-report/tests/reports/samples", ".xml"),
            Self::Ctrf => ("testrig-report/tests/reports/samples", ".json"),
            Self::Journal => ("testrig/tests/formats", "journal.jsonl"),
        };
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(folder);
        let files = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
        let files = files.filter(|file| file.file_name().to_string_lossy().ends_with(ending));
        files.map(|file| Ok(fs::read(file.path())?)).collect()
    }

    fn words(self) -> &'static [&'static str] {
        match self {
            Self::Junit => reports::XML_WORDS,
            Self::Ctrf => reports::JSON_WORDS,
            Self::Journal => journals::WORDS,
        }
    }

    /// Fails if the reader panics, or hides a failure.
    fn try_out(self, input: &[u8], scratch: &Path) -> Result<Answer> {
        let tried = catch_unwind(|| match self {
            Self::Junit | Self::Ctrf => reports::try_out(input),
            Self::Journal => journals::try_out(input, scratch),
        });
        tried.unwrap_or_else(|_| Err(anyhow!("the reader panicked")))
    }
}

fn main() -> Result<()> {
    let Options { target, seconds, seed, replay } = Options::parse();
    let folder = tempfile::tempdir()?;
    let scratch = folder.path().join("journal.jsonl");
    if let Some(file) = replay {
        return target.try_out(&fs::read(file)?, &scratch).map(drop);
    }
    let seed = seed.unwrap_or_else(|| fastrand::u64(..));
    let (mut random, mut kept) = (fastrand::Rng::with_seed(seed), target.seeds()?);
    ensure!(!kept.is_empty(), "the samples are gone");
    let (samples, end) = (kept.len(), Instant::now() + Duration::from_secs(seconds));
    let (mut kinds, mut tried, mut accepted) = (HashSet::new(), 0_u64, 0_u64);
    while Instant::now() < end {
        let among = if random.bool() { samples } else { kept.len() };
        let mut input = kept[random.usize(..among)].clone();
        for _ in 0..random.usize(1..4) {
            let other = &kept[random.usize(..kept.len())];
            mutate::once(&mut input, other, target.words(), &mut random);
        }
        let answer = target.try_out(&input, &scratch);
        let answer = answer.with_context(|| match save(&input) {
            Ok(path) => format!("input {tried} of seed {seed}; try it with --replay {path}"),
            Err(_) => format!("input {tried} of seed {seed}: {}", input.escape_ascii()),
        })?;
        (tried, accepted) = (tried + 1, accepted + u64::from(answer.is_accepted));
        if kinds.insert(answer.kind) && answer.is_accepted && input.len() <= LARGEST_INPUT {
            kept.push(input);
        }
    }
    let kinds = kinds.len();
    println!(
        "{target:?}, seed {seed}: {tried} inputs, {accepted} accepted, {kinds} kinds of answer"
    );
    Ok(())
}

fn save(input: &[u8]) -> Result<String> {
    let (_, path) = tempfile::Builder::new().prefix("testrig-fuzz-").tempfile()?.keep()?;
    fs::write(&path, input)?;
    Ok(path.display().to_string())
}

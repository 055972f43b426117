use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::process::ExitCode;
use std::time::Duration;

use testrig_core::outcome::Action;
use testrig_core::record::{History, StepRecord};
use testrig_core::state::Phase;
use testrig_report::inert::Syntax;
use testrig_report::text;
use testrig_step::frame::Channel;
use testrig_step::gang;
use testrig_step::store::StepFolder;

use crate::cli::{Globals, Scope};
use crate::exit::{Exit, Failure};
use crate::remote;
use crate::remote::mirror::{self, Wanted};
use crate::runs::{self, Life};
use crate::terminal::{self, say};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
const CHUNK: u64 = 1 << 20;

/// Print all that a step printed: its stdout, then its stderr
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig logs latest database --action destroy")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    /// The Test or Resource
    name: String,
    #[command(flatten)]
    scope: Scope,
    /// Wait for the step, and keep printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// Which kind of step [default: test, or create]
    #[arg(long)]
    action: Option<StepAction>,
    /// Which attempt, from 1 [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Only this stream
    #[arg(long)]
    stream: Option<Stream>,
    /// Only this rank of a gang, from 0 [default: all, with the rank before each line]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StepAction {
    Test,
    Create,
    Diagnose,
    Destroy,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Stream {
    Stdout,
    Stderr,
}

pub async fn main(mut args: Args, globals: &Globals) -> Exit {
    let (mut offsets, mut out) = ([0; 2], terminal::stdout(Syntax::Text));
    loop {
        let mut run = runs::find_with_evidence(globals, args.scope, &args.run).await?;
        args.run = run.id().to_owned();
        let index = run.find_object(&args.name)?;
        mirror::fetch(globals, &mut run, Wanted { only: Some(index), artifacts: false }).await;
        let (object, history) = (run.record.plan.object(index), &run.record.histories[index]);
        let action = match args.action {
            Some(StepAction::Test) => Action::Test,
            Some(StepAction::Create) => Action::Create,
            Some(StepAction::Destroy) => Action::Destroy,
            Some(StepAction::Diagnose) => Action::Diagnose,
            None if object.is_test() => Action::Test,
            None => Action::Create,
        };
        let ranks = object.gang().map_or(0, |gang| gang.size.get());
        if let Some(rank) = args.rank.filter(|&rank| rank >= ranks) {
            return Err(Failure::bad_input(match ranks {
                0 => format!("{} is no gang; drop --rank", args.name),
                _ => format!("{} has no rank {rank}; its last is {}", args.name, ranks - 1),
            }));
        }
        let goes_on = args.follow && run.life == Life::Running;
        let wanted = |step: &&StepRecord| {
            step.action == action && args.attempt.is_none_or(|it| it == step.attempt)
        };
        match history.steps.iter().rfind(wanted) {
            Some(step) => {
                args.attempt = Some(step.attempt);
                let folder =
                    StepFolder::new(&run.folder.steps(), &object.name, action, step.attempt);
                for (channel, stream) in
                    Channel::BOTH.into_iter().zip([Stream::Stdout, Stream::Stderr])
                {
                    if args.stream.is_none_or(|only| only == stream) {
                        let offset = &mut offsets[channel as usize];
                        print_from(&folder, channel, args.rank, offset, &mut out)?;
                    }
                }
                if step.outcome.is_some() && !history.is_serving(object, step) || !goes_on {
                    let notes = step.outcome.iter().flat_map(|outcome| &outcome.notes);
                    notes.for_each(|note| say(&format!("note: {note}")));
                    return Ok(ExitCode::SUCCESS);
                }
            }
            None if goes_on && history.state.phase != Phase::Finished => {}
            None => return Err(no_such_step(&args.name, history)),
        }
        tokio::time::sleep(run.remote.as_ref().map_or(FOLLOW_INTERVAL, |_| remote::POLL)).await;
    }
}

fn no_such_step(name: &str, history: &History) -> Failure {
    let steps =
        Vec::from_iter(history.steps.iter().map(|it| format!("{} {}", it.action, it.attempt)));
    Failure::bad_input(match (&history.settled, steps.is_empty()) {
        (Some(verdict), _) => format!("{name} has no logs, as it did not run: {}", verdict.message),
        (None, true) => format!("{name} has not run; pass --follow to wait for it"),
        (None, false) => format!(
            "{name} has no such step; choose with --action and --attempt from: {}",
            steps.join(", ")
        ),
    })
}

/// A pipe gets the bytes as they are. A terminal gets only text, which cannot move its cursor.
fn print_from(
    folder: &StepFolder,
    channel: Channel,
    rank: Option<u32>,
    offset: &mut u64,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut log = match File::open(folder.log(channel)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    log.seek(SeekFrom::Start(*offset))?;
    let mut chunk = Vec::new();
    while (&mut log).take(CHUNK).read_to_end(&mut chunk)? > 0 {
        if let Some(rank) = rank {
            // The rest of a line is read again with what follows it.
            let Some(last) = chunk.iter().rposition(|&byte| byte == b'\n') else { break };
            *offset = log.seek(SeekFrom::Start(*offset + last as u64 + 1))?;
            let (tag, lines) = (gang::tag(rank), chunk[..=last].split_inclusive(|&it| it == b'\n'));
            chunk =
                lines.filter_map(|it| it.strip_prefix(tag.as_bytes())).flatten().copied().collect();
        } else {
            *offset += chunk.len() as u64;
        }
        match io::stdout().is_terminal() {
            true => out.write_all(text::plain(&String::from_utf8_lossy(&chunk)).as_bytes())?,
            false => out.write_all(&chunk)?,
        }
        chunk.clear();
    }
    out.flush()
}

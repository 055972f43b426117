//! The collector's end of a stream: frames go out, and orders come in.

use std::io::{self, BufReader, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::collect::{Collector, Sweep};
use crate::frame::Frame;

use super::bell::Bell;
use super::{Flag, SUBCOMMAND, private_workspace, turn};

/// Between passes. A wrapper rings at its step's end.
const PAUSE: Duration = Duration::from_millis(100);
/// Between early sweeps of the artifacts, which are also the stream's signs of life.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// One byte from the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Order {
    Go = b'g',
    Stop = b's',
    /// The step's container has ended, whether or not it left an exit.
    Finish = b'f',
    /// The driver has received everything.
    Collected = b'c',
    Release = b'r',
}

impl Order {
    const ALL: [Self; 5] = [Self::Go, Self::Stop, Self::Finish, Self::Collected, Self::Release];
}

#[derive(clap::Args)]
pub struct Args {
    stdout_offset: u64,
    stderr_offset: u64,
    artifact_limit: u64,
    /// First take the step's turn.
    #[arg(long)]
    warm: bool,
}

/// Why a stream wakes before its next pass is due.
enum Wake {
    Order(Order),
    Bell,
    DriverGone,
}

impl Args {
    pub(super) fn from_the_start(artifact_limit: u64, warm: bool) -> Self {
        Self { stdout_offset: 0, stderr_offset: 0, artifact_limit, warm }
    }
}

/// `testrig` is where the collector has the program.
pub fn stream_command(
    testrig: &str,
    [stdout, stderr]: [u64; 2],
    artifact_limit: u64,
) -> Vec<String> {
    let numbers = [stdout, stderr, artifact_limit].map(|number| number.to_string());
    [testrig, SUBCOMMAND, "stream"].map(String::from).into_iter().chain(numbers).collect()
}

/// The same for the first stream of a warm pod.
pub fn warm_stream_command(testrig: &str, artifact_limit: u64) -> Vec<String> {
    [stream_command(testrig, [0, 0], artifact_limit), vec!["--warm".into()]].concat()
}

/// A newer stream ends this one by `hang_up`, since a driver that is paused may be blocking it.
pub(super) fn stream(
    args: &Args,
    mut orders: impl Read + Send + 'static,
    mut frames: impl Write,
    hang_up: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    if args.warm {
        turn::take(&mut orders, &mut frames)?;
    }
    let is_displaced = displace_others();
    let (_open, closed) = mpsc::channel::<()>();
    let watch = is_displaced.clone();
    std::thread::spawn(move || {
        while closed.recv_timeout(SWEEP_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if watch() {
                return hang_up();
            }
        }
    });
    let wakes = wakes(orders);
    let workspace = private_workspace();
    let offsets = [args.stdout_offset, args.stderr_offset];
    let mut collector = Collector::new(workspace.clone(), offsets, args.artifact_limit);
    let mut out = Sender { frames, attended: Instant::now() };
    out.attend();
    let (mut next_sweep, mut ended) = (Instant::now(), false);
    loop {
        let mut finish = false;
        match wakes.recv_timeout(PAUSE) {
            Ok(Wake::Order(_)) if is_displaced() => return Ok(()),
            Ok(Wake::Order(Order::Go)) => Flag::Go.raise()?,
            Ok(Wake::Order(Order::Stop)) => Flag::Stop.raise()?,
            Ok(Wake::Order(Order::Finish)) => finish = true,
            Ok(Wake::Order(Order::Collected)) => return Flag::Collected.raise(),
            Ok(Wake::Order(Order::Release)) => return Flag::Released.raise(),
            Ok(Wake::DriverGone) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Ok(Wake::Bell) | Err(RecvTimeoutError::Timeout) => {}
        }
        if ended {
            continue;
        }
        let exit = workspace.read_exit();
        ended = finish || exit.is_some();
        let message = (ended && exit.is_none()).then(|| workspace.read_message());
        let message = message.filter(|message| !message.is_empty()).map(Frame::Message);
        let (sweep, closing) = if ended {
            (Sweep::Last, Some(Frame::End(exit)))
        } else if next_sweep <= Instant::now() {
            next_sweep = Instant::now() + SWEEP_INTERVAL;
            (Sweep::Early, Some(Frame::Idle))
        } else {
            (Sweep::None, None)
        };
        collector.begin_pass(sweep);
        collector.by_ref().chain(message).chain(closing).try_for_each(|it| out.send(it))?;
    }
}

/// Makes this the newest stream, and gives a test of whether it no longer is.
fn displace_others() -> impl Fn() -> bool + Clone {
    let name = format!("{} {:?}", std::process::id(), Instant::now());
    // On a full volume the stream is all the more needed.
    let is_named = std::fs::write(Flag::Stream.path(), &name).is_ok();
    move || {
        let newest = std::fs::read_to_string(Flag::Stream.path()).unwrap_or_default();
        is_named && !newest.is_empty() && newest != name
    }
}

fn wakes(input: impl Read + Send + 'static) -> mpsc::Receiver<Wake> {
    let (sender, wakes) = mpsc::channel();
    if let Ok(bell) = Bell::Stream.hang() {
        let sender = sender.clone();
        std::thread::spawn(move || bell.recv(&mut [0]).map(|_| sender.send(Wake::Bell)));
    }
    std::thread::spawn(move || {
        let bytes = BufReader::new(input).bytes().map_while(Result::ok);
        let orders = bytes.filter_map(|byte| Order::ALL.into_iter().find(|&it| it as u8 == byte));
        orders.map(Wake::Order).chain([Wake::DriverGone]).try_for_each(|wake| sender.send(wake))
    });
    wakes
}

struct Sender<W> {
    frames: W,
    attended: Instant,
}

impl<W: Write> Sender<W> {
    fn attend(&mut self) {
        self.attended = Instant::now();
        // On a full volume the stream is all the more needed.
        let _ = Flag::Attended.raise();
    }

    fn send(&mut self, frame: Frame) -> io::Result<()> {
        if self.attended.elapsed() > SWEEP_INTERVAL / 2 {
            self.attend();
        }
        frame.write_to(&mut self.frames)
    }
}

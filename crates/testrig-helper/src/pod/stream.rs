//! The collector's end of a stream: frames go out, and orders come in.

use std::io::{self, BufReader, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::collect::{Collector, Sweep};
use crate::frame::Frame;

use super::{Flag, SUBCOMMAND, private_workspace};

/// Passes start this close together, for steps that end at once, and slow down to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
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
}

impl Args {
    pub(super) fn from_the_start(artifact_limit: u64) -> Self {
        Self { stdout_offset: 0, stderr_offset: 0, artifact_limit }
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

/// A newer stream ends this one by `hang_up`, since a driver that is paused may be blocking it.
pub(super) fn stream(
    args: &Args,
    orders: impl Read + Send + 'static,
    frames: impl Write,
    hang_up: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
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
    let orders = read_orders(orders);
    let workspace = private_workspace();
    let offsets = [args.stdout_offset, args.stderr_offset];
    let mut collector = Collector::new(workspace.clone(), offsets, args.artifact_limit);
    let mut out = Sender { frames, attended: Instant::now() };
    out.attend();
    let (mut pause, mut next_sweep, mut ended) = (SHORTEST_PAUSE, Instant::now(), false);
    loop {
        let mut finish = false;
        match orders.recv_timeout(pause) {
            Ok(_) if is_displaced() => return Ok(()),
            Ok(Order::Go) => Flag::Go.raise()?,
            Ok(Order::Stop) => Flag::Stop.raise()?,
            Ok(Order::Finish) => finish = true,
            Ok(Order::Collected) => return Flag::Collected.raise(),
            Ok(Order::Release) => return Flag::Released.raise(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => pause = LONGEST_PAUSE.min(pause + SHORTEST_PAUSE),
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

fn read_orders(input: impl Read + Send + 'static) -> mpsc::Receiver<Order> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        let bytes = BufReader::new(input).bytes().map_while(Result::ok);
        let mut orders =
            bytes.filter_map(|byte| Order::ALL.into_iter().find(|&it| it as u8 == byte));
        orders.try_for_each(|order| sender.send(order))
    });
    orders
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

//! The thread that writes to stderr, and the queue that feeds it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use testrig_core::plan::Index;

use super::live::Outlook;
use super::screen::{Screen, Stall};
use super::view::{Change, View};

const FRAME: Duration = Duration::from_millis(100);
/// Gathers a burst of messages into one write and one redraw.
const PAUSE: Duration = Duration::from_millis(20);
const BACKLOG_LIMIT: usize = 4 << 20;

static PRINTER: OnceLock<Printer> = OnceLock::new();
/// The weight of the messages in the queue.
static BACKLOG: AtomicUsize = AtomicUsize::new(0);

pub(super) enum Message {
    /// Lines whose only escape sequences are colours.
    Text(String),
    Open(View),
    Change(Index, Change),
    Outlook(Outlook),
    Close,
    /// Dropped once all before it is written.
    Drain(Sender<()>),
}

impl Message {
    /// Roughly the memory taken by one that may be left out.
    fn weight(&self) -> usize {
        const OVERHEAD: usize = 128;
        match self {
            Self::Change(_, Change::Printed(_, bytes)) => OVERHEAD + bytes.len(),
            Self::Change(_, Change::Progress(text) | Change::Stalled(text)) => {
                OVERHEAD + text.len()
            }
            Self::Outlook(outlook) => OVERHEAD * (1 + outlook.waiting.len()),
            _ => 0,
        }
    }
}

pub(super) struct Printer {
    queue: Sender<Message>,
    stall: Stall,
}

impl Printer {
    pub fn start() -> &'static Self {
        PRINTER.get_or_init(|| {
            let ((queue, messages), stall) = (mpsc::channel(), Stall::default());
            let screen = Screen::new(stall.clone());
            std::thread::spawn(move || print_all(&messages, screen));
            Self { queue, stall }
        })
    }

    pub fn started() -> Option<&'static Self> {
        PRINTER.get()
    }

    pub fn send(&self, message: Message) {
        BACKLOG.fetch_add(message.weight(), Relaxed);
        let _ = self.queue.send(message);
    }

    /// Sends the message if the queue has room, and tells whether it had.
    pub fn offer(&self, message: Message) -> bool {
        let has_room = message.weight() == 0 || BACKLOG.load(Relaxed) < BACKLOG_LIMIT;
        if has_room {
            self.send(message);
        }
        has_room
    }

    /// Waits until the queue is written, or stderr has taken nothing for `patience`.
    pub fn drain(&self, patience: Duration) {
        let (marker, written) = mpsc::channel();
        self.send(Message::Drain(marker));
        while written.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout)
            && self.stall.duration() < patience
        {}
    }
}

fn print_all(messages: &Receiver<Message>, mut screen: Screen) {
    let mut view: Option<View> = None;
    loop {
        let first = messages.recv_timeout(FRAME).ok();
        let frame = Instant::now();
        for message in first.into_iter().chain(messages.try_iter()) {
            BACKLOG.fetch_sub(message.weight(), Relaxed);
            match (message, &mut view) {
                (Message::Text(text), _) => text.split('\n').for_each(|line| screen.print(line)),
                (Message::Open(opened), _) => view = Some(opened),
                (Message::Change(index, change), Some(view)) => {
                    view.apply(index, change, Instant::now(), &mut |line| screen.print(line));
                }
                (Message::Outlook(outlook), Some(view)) => view.outlook = outlook,
                (Message::Close, _) => view = None,
                (Message::Drain(_marker), _) => {
                    screen.erase();
                    screen.flush();
                }
                (_, None) => {}
            }
            if frame.elapsed() > FRAME {
                break;
            }
        }
        match &mut view {
            Some(view) if view.live => screen.draw(&view.live_area(screen.rows(), Instant::now())),
            Some(view) => view.remind(Instant::now(), &mut |line| screen.print(line)),
            None => screen.erase(),
        }
        screen.flush();
        std::thread::sleep(PAUSE.saturating_sub(frame.elapsed()));
    }
}

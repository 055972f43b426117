//! Takes in a step's frames: masks them, stores them and tells the driver.

mod artifacts;
mod log;
mod outputs;
mod ranks;

use std::sync::Arc;

use futures::future::BoxFuture;
use testrig_core::delivery::Parcel;
use testrig_core::loan::Loan;

use crate::frame::{Channel, Frame, Unkept};
use crate::freight::Freight;
use crate::gang::Decider;
use crate::mask::{Masker, Secrets};
use crate::memory::Memory;
use crate::screening;
use crate::store::StepFolder;
pub use artifacts::Artifacts;
use log::Log;
use outputs::OutputsFile;

const NOTE_LIMIT: usize = 10;

/// See [`Host::lent`].
pub type Lent = (Option<Memory>, Arc<dyn crate::executor::Executor>);

/// The driver, as one step sees it.
pub trait Host: Send + Sync {
    /// Keeps the object's memory where it survives this process.
    fn remember<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>>;

    /// Keeps a create's inputs for as long as its memory, which must have been saved.
    fn keep_inputs(&self, _inputs: Freight) -> BoxFuture<'_, anyhow::Result<Kept>> {
        Box::pin(async { Ok(Kept::InPlace) })
    }

    /// What was kept in `parcel`.
    fn inputs<'a>(&'a self, _parcel: &'a Parcel) -> BoxFuture<'a, anyhow::Result<Vec<u8>>> {
        Box::pin(async { anyhow::bail!("no inputs are kept here") })
    }

    /// What the lender remembers of its resource `name`, once it can know of this run, and where its steps ran.
    fn lent<'a>(&'a self, _name: &'a str, _loan: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>> {
        Box::pin(async { anyhow::bail!("nothing is lent here") })
    }

    /// Must not block. Text in a notice is masked, but may hold control characters.
    fn notice(&self, notice: Notice);
}

/// Where a create's inputs are kept for its destroy.
pub enum Kept {
    /// Among the run's evidence, which is wherever its debts are.
    InPlace,
    In(Parcel),
    /// The cluster does not store so much.
    TooLarge,
}

/// An error that passes once a quota has room.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(pub String);

/// What a step tells its driver as it goes.
pub enum Notice<'a> {
    /// The process or Job exists, and the executor can find it again by this handle.
    Launched(&'a str),
    /// How far a start has got that nothing is in the way of.
    Starting(&'a str),
    /// What keeps the process from starting.
    Waiting(&'a str),
    Running,
    Progress(&'a str),
    Printed(Channel, &'a [u8]),
    /// Evidence cannot be written, for this reason.
    StoreFailed(&'a str),
}

/// Where an executor puts all that one step leaves.
pub struct Evidence {
    host: Arc<dyn Host>,
    secrets: Secrets,
    folder: StepFolder,
    /// Until the sensitive outputs are known, nothing may be shown.
    withheld: bool,
    logs: [Log; 2],
    artifacts: Artifacts,
    outputs: OutputsFile,
    remarks: Remarks,
}

/// What became of a step's evidence.
#[derive(Default)]
pub(crate) struct Remarks {
    pub notes: Vec<String>,
    /// The first thing that could not be kept.
    pub lost: Option<String>,
    pub unkept: Vec<Unkept>,
    pub merged_streams: bool,
    /// Where a service has come to stand.
    pub host: Option<std::net::IpAddr>,
    pub nodes: Vec<String>,
    /// The rank whose exit is its gang's, unless all have passed.
    pub decider: Option<Decider>,
}

impl Evidence {
    pub(crate) fn new(
        host: Arc<dyn Host>,
        secrets: Secrets,
        folder: &StepFolder,
        memory: Memory,
        sensitive_keys: Vec<String>,
        withheld: bool,
    ) -> Self {
        Self {
            host,
            secrets,
            folder: folder.clone(),
            withheld,
            logs: Channel::BOTH.map(|channel| Log::new(folder.log(channel), withheld)),
            artifacts: Artifacts::new(folder.results()),
            outputs: OutputsFile::new(memory, sensitive_keys),
            remarks: Remarks::default(),
        }
    }

    /// For all that is known to be secret so far.
    pub fn masker(&self) -> Arc<Masker> {
        self.secrets.masker()
    }

    /// Whether what the step prints might hold a secret.
    pub fn is_confidential(&self) -> bool {
        self.withheld || !self.masker().is_empty()
    }

    /// See [`Notice::Launched`].
    pub fn launched(&self, handle: &str) {
        self.host.notice(Notice::Launched(handle));
    }

    /// See [`Notice::Starting`].
    pub fn starting(&self, stage: &str) {
        self.host.notice(Notice::Starting(stage));
    }

    /// See [`Notice::Waiting`]. The reason is masked here.
    pub fn waiting(&self, reason: &str) {
        self.host.notice(Notice::Waiting(&self.masker().mask_text(reason)));
    }

    /// The process has started, or waits only for Go.
    pub fn running(&self) {
        self.host.notice(Notice::Running);
    }

    /// The node that the step's pod was given to, if any.
    pub fn placed_on(&mut self, node: Option<String>) {
        self.remarks.nodes = Vec::from_iter(node);
    }

    /// stderr comes as part of stdout.
    pub fn streams_are_merged(&mut self) {
        self.remarks.merged_streams = true;
    }

    pub(crate) fn stands_at(&mut self, host: std::net::IpAddr) {
        self.remarks.host = Some(host);
    }

    /// Adds a remark to the outcome. Repeats, and all after the tenth, are dropped.
    pub fn note(&mut self, note: String) {
        if self.remarks.notes.len() < NOTE_LIMIT && !self.remarks.notes.contains(&note) {
            self.remarks.notes.push(note);
        }
    }

    fn printed(&mut self, channel: Channel, bytes: &[u8]) {
        let (masked, stored) = self.logs[channel as usize].push(&self.secrets.masker(), bytes);
        self.show(channel, &masked);
        self.check(stored);
    }

    /// Stores a frame. A failure to do so makes the verdict worse.
    pub async fn accept(&mut self, frame: Frame) {
        match frame {
            Frame::Printed(channel, bytes) => self.printed(channel, &bytes),
            Frame::Outputs(bytes) => {
                self.outputs.update(&String::from_utf8_lossy(&bytes), &self.secrets);
                // The final outputs are remembered with the verdict, where a failure counts.
                let _ = self.host.remember(&self.outputs.memory).await;
            }
            Frame::Progress(bytes) if !self.withheld => {
                let line = self.masker().mask_end(&String::from_utf8_lossy(&bytes));
                self.host.notice(Notice::Progress(&line));
            }
            Frame::Artifact { name, offset, runnable, bytes } => {
                let stored = self.artifacts.write(&name, offset, &bytes, runnable);
                self.check(stored);
            }
            Frame::LastSweep => self.artifacts.begin_last_sweep(),
            Frame::Unkept(unkept) => {
                self.note(unkept.note());
                self.remarks.unkept.push(unkept);
            }
            Frame::End(_) => self.artifacts.end_last_sweep(),
            Frame::Note(note) => self.note(note),
            Frame::Lost(what) => self.lose(what),
            Frame::Progress(_) | Frame::Message(_) | Frame::Idle => {}
        }
    }

    /// Completes the stored logs and screens the artifacts, now that the step will tell no
    /// further secret.
    pub(crate) async fn finish(mut self) -> (Memory, Remarks) {
        self.outputs.finish(&self.secrets);
        if let Some(cause) = self.outputs.flaw() {
            self.lose(format!("TESTRIG_OUTPUTS cannot be used: {cause}"));
        }
        let masker = self.masker();
        self.finish_logs();
        if let Err(error) = self.screen_artifacts().await {
            self.note(format!("Its artifacts could not be searched for secrets: {error}"));
        }
        self.remarks.notes.iter_mut().for_each(|note| *note = masker.mask_text(note));
        (self.outputs.memory, self.remarks)
    }

    pub(crate) fn finish_logs(&mut self) {
        let masker = self.masker();
        for channel in Channel::BOTH {
            let show = |bytes: &[u8]| self.host.notice(Notice::Printed(channel, bytes));
            let stored = self.logs[channel as usize].finish(&masker, self.outputs.had_secret, show);
            self.check(stored);
        }
    }

    /// On a thread of its own, since reading a gigabyte must not hold up the driver.
    async fn screen_artifacts(&self) -> std::io::Result<()> {
        let (folder, masker) = (self.folder.clone(), self.masker());
        if !folder.results().exists() {
            return Ok(());
        }
        tokio::task::spawn_blocking(move || screening::screen(&folder, &masker)).await?
    }

    fn show(&self, channel: Channel, masked: &[u8]) {
        // Merged output holds stderr, which is to be shown live.
        let channel = if self.remarks.merged_streams { Channel::Stderr } else { channel };
        if !masked.is_empty() {
            self.host.notice(Notice::Printed(channel, masked));
        }
    }

    fn lose(&mut self, what: String) {
        match &self.remarks.lost {
            None => self.remarks.lost = Some(what),
            Some(first) if *first != what => self.note(what),
            Some(_) => {}
        }
    }

    fn check(&mut self, stored: anyhow::Result<()>) {
        if let Err(error) = stored {
            self.report_if_unwritable(&error);
            self.lose(format!("Evidence was lost: {error:#}"));
        }
    }

    /// Tells the driver of an error that every further step would meet too.
    pub fn report_if_unwritable(&self, error: &anyhow::Error) {
        if error.downcast_ref().is_some_and(crate::store::is_unwritable) {
            self.host.notice(Notice::StoreFailed(&self.masker().mask_text(&format!("{error:#}"))));
        }
    }
}

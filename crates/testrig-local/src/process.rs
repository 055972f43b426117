//! Runs a step's process and collects its workspace meanwhile.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use testrig_core::outcome::Action;
use testrig_step::collect::{Collector, Sweep};
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::processes;
use testrig_step::service::{self, Attended, first_of};
use testrig_step::step::{Mode, Step};
use testrig_step::supervise::{Supervised, Terms, end_group};
use testrig_step::workspace::Workspace;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::wrapper::{self, Wrapper};

const POLL: Duration = Duration::from_millis(50);
/// Too short for process ids to come full circle.
const MOMENT: Duration = Duration::from_millis(200);
/// What a wrapper needs, after the step's grace period, to record the exit.
const WRAPPER_MARGIN: Duration = Duration::from_secs(3);

pub(crate) struct Watch<'a> {
    step: &'a Step,
    workspace: &'a Workspace,
    pub evidence: &'a mut Evidence,
    collector: Collector,
    testrig: &'a Path,
    pub is_in_container: bool,
}

impl<'a> Watch<'a> {
    pub fn new(
        step: &'a Step,
        workspace: &'a Workspace,
        evidence: &'a mut Evidence,
        artifact_limit: u64,
        testrig: &'a Path,
    ) -> Self {
        let collector = Collector::new(workspace.clone(), [0, 0], artifact_limit);
        Self { step, workspace, evidence, collector, testrig, is_in_container: false }
    }

    /// `attending` is only for a service, which is left running once that completes.
    pub async fn run(
        &mut self,
        command: Command,
        attending: impl Future<Output = Attended>,
        cancel: &Cancel,
    ) -> Exit {
        if let Err(exit) = self.step.go(cancel).await {
            return exit.unstarted();
        }
        let (action, is_service) = (self.step.id.action, self.step.service.is_some());
        let may_leave_processes = action == Action::Create && !is_service;
        let mut terms = Terms { may_leave_processes, ..self.step.terms() };
        // Inside, testrig turns TERM into the step's own signal.
        terms.stop_signal.take_if(|_| self.is_in_container);
        if is_service {
            let first = match self.wrap(command, terms) {
                Ok((_, ended)) => {
                    self.collect_during(first_of(ended.exit(cancel), attending)).await
                }
                Err(exit) => Err(exit),
            };
            return service::conclude(self.step, first, self.evidence).await;
        }
        let began = Instant::now();
        // Tests can be many and owe nothing, so they save themselves the wrapper.
        let started = match action {
            Action::Test => self.supervise(command, terms, cancel).await,
            _ => match self.wrap(command, terms) {
                Ok((pid, wrapper)) => Ok((pid, self.collect_during(wrapper.exit(cancel)).await)),
                Err(exit) => Err(exit),
            },
        };
        let (first, exit) = match started {
            Ok(ended) => ended,
            Err(exit) => return exit,
        };
        // A create's server stays until a destroy has had its say.
        let may_stay = match action {
            Action::Test => false,
            // What it leaves cannot be told from what the create left.
            Action::Diagnose => true,
            Action::Create => matches!(exit.ending, Ending::Exited(_)),
            Action::Destroy => exit.ending != Ending::Exited(0),
        };
        if !may_stay {
            let is_recent = action == Action::Test && began.elapsed() < MOMENT;
            self.kill_marked(is_recent.then_some(first)).await;
        }
        exit
    }

    async fn supervise(
        &mut self,
        command: Command,
        terms: Terms,
        cancel: &Cancel,
    ) -> Result<(Pid, Exit), Exit> {
        let mut process = Supervised::spawn(command, self.workspace, terms)?;
        let leader = process.leader();
        self.launched(leader);
        Ok((leader, self.collect_during(process.wait(cancel.requested())).await))
    }

    fn wrap(&self, command: Command, terms: Terms) -> Result<(Pid, Wrapper), Exit> {
        let wrapper = Wrapper::spawn(&command, self.testrig, self.workspace, terms)?;
        self.launched(wrapper.pid);
        Ok((wrapper.pid, wrapper))
    }

    /// See [`testrig_step::executor::Executor::follow`].
    pub async fn follow(&mut self, stop: &Cancel, leave: &CancellationToken) -> Option<Exit> {
        let (step, workspace) = (self.step, self.workspace);
        let Mode::Resume { handle } = &step.mode else { return None };
        let ended = async {
            while step.service.is_none() || !has_ended(step, workspace) {
                sleep(POLL).await;
            }
        };
        let first = async {
            tokio::select! {
                biased;
                () = ended => Some(workspace.read_exit().unwrap_or_else(wrapper::lost)),
                () = stop.requested() => None,
                () = leave.cancelled() => None,
            }
        };
        let exit = match self.collect_during(first).await {
            None if stop.reason().is_some() => Some(self.stop_orphan(handle.as_deref()).await),
            exit => exit,
        };
        self.collect(Sweep::None).await;
        exit
    }

    /// Ends a step that a dead driver left, unless it has come to an end by itself.
    pub async fn stop_orphan(&mut self, handle: Option<&str>) -> Exit {
        if let Some(exit) = self.workspace.read_exit() {
            if self.step.id.action == Action::Destroy && exit.ending == Ending::Exited(0) {
                self.kill_marked(None).await;
            }
            return exit;
        }
        let Terms { grace_period, stop_signal, .. } = self.step.terms();
        // A wrapper takes TERM, and passes on the step's own signal.
        let signal =
            stop_signal.filter(|_| self.step.id.action == Action::Test && !self.is_in_container);
        let signal = signal.unwrap_or(Signal::TERM);
        let is_diagnose = self.step.id.action == Action::Diagnose;
        if let Some(leader) = handle.and_then(processes::from_handle) {
            end_group(leader, signal, grace_period + WRAPPER_MARGIN).await;
        } else if !is_diagnose {
            let deadline = Instant::now() + grace_period;
            processes::signal_each(&self.marked(None), signal);
            while !self.marked(None).is_empty() && Instant::now() < deadline {
                sleep(POLL).await;
            }
        }
        if !is_diagnose {
            self.kill_marked(None).await;
        }
        self.workspace.read_exit().unwrap_or(Ending::Terminated.into())
    }

    pub async fn finish(mut self) {
        self.collect(Sweep::Last).await;
    }

    fn launched(&self, pid: Pid) {
        self.evidence.launched(&processes::handle(pid));
        self.evidence.running();
    }

    fn marked(&self, began: Option<Pid>) -> Vec<Pid> {
        processes::marked(&self.step.id.object_id(), began)
    }

    async fn kill_marked(&mut self, began: Option<Pid>) {
        // A container's processes carry the mark too. They may still be in their grace period, and
        // end with its removal.
        if self.is_in_container {
            return;
        }
        if let Err(complaint) = kill_marked(self.step, began).await {
            self.evidence.note(complaint);
        }
    }

    async fn collect_during<T>(&mut self, process: impl Future<Output = T>) -> T {
        let (done, mut is_done) = tokio::sync::oneshot::channel::<()>();
        let process = async {
            let ended = process.await;
            drop(done);
            ended
        };
        // A pass is never cut off, or a frame could be read and not stored.
        let collecting = async {
            while tokio::time::timeout(POLL, &mut is_done).await.is_err() {
                self.collect(Sweep::None).await;
            }
        };
        tokio::join!(process, collecting).0
    }

    async fn collect(&mut self, sweep: Sweep) {
        self.collector.begin_pass(sweep);
        for frame in &mut self.collector {
            self.evidence.accept(frame).await;
            // The step's timeout is polled by this same task.
            tokio::task::yield_now().await;
        }
    }
}

/// Whether the process of a step that is taken up again is over.
pub(crate) fn has_ended(step: &Step, workspace: &Workspace) -> bool {
    let Mode::Resume { handle } = &step.mode else { return false };
    // Without /proc no process is known to live.
    let known = handle.as_deref().filter(|handle| !handle.ends_with("@0"));
    known.is_some_and(|it| processes::from_handle(it).is_none()) || workspace.read_exit().is_some()
}

/// Kills until none is left, since one may fork while another is being killed.
pub(crate) async fn kill_marked(step: &Step, began: Option<Pid>) -> Result<(), String> {
    let deadline = Instant::now() + WRAPPER_MARGIN;
    loop {
        let marked = processes::marked(&step.id.object_id(), began);
        if marked.is_empty() {
            return Ok(());
        } else if Instant::now() > deadline {
            let ids = Vec::from_iter(marked.iter().map(|pid| pid.as_raw_pid()));
            return Err(format!("The processes {ids:?} could not be ended"));
        }
        processes::kill_with_groups(&marked);
        sleep(Duration::from_millis(2)).await;
    }
}

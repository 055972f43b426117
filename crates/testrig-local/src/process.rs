//! Runs a step's process and collects its workspace meanwhile.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use testrig_core::outcome::Action;
use testrig_step::collect::{Collector, Sweep};
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::processes;
use testrig_step::step::Step;
use testrig_step::supervise::{Supervised, Terms, end_group};
use testrig_step::workspace::Workspace;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{Instant, sleep};

use crate::wrapper;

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
        Self { step, workspace, evidence, collector, testrig }
    }

    pub async fn run(&mut self, command: Command, cancel: &Cancel) -> Exit {
        if let Err(exit) = self.step.go(cancel).await {
            return exit.unstarted();
        }
        let action = self.step.id.action;
        let terms = Terms {
            timeout: self.step.agent.timeout.map(|limit| limit.0),
            grace_period: self.step.agent.grace_period().0,
            may_leave_processes: action == Action::Create,
            ..Terms::default()
        };
        let began = Instant::now();
        // Tests can be many and owe nothing, so they save themselves the wrapper.
        let started = match action {
            Action::Test => self.supervise(command, terms, cancel).await,
            Action::Create | Action::Destroy => self.wrap(command, terms, cancel).await,
        };
        let (first, exit) = match started {
            Ok(ended) => ended,
            Err(exit) => return exit,
        };
        // A create's server stays until a destroy has had its say.
        let may_stay = match action {
            Action::Test => false,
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

    async fn wrap(
        &mut self,
        command: Command,
        terms: Terms,
        cancel: &Cancel,
    ) -> Result<(Pid, Exit), Exit> {
        let command = wrapper::around(&command, self.testrig, self.workspace, terms);
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn().map_err(|error| {
            Exit::fault(format!("Cannot run {}: {error}", self.testrig.display())).unstarted()
        })?;
        let lost = || Exit::fault("The step's wrapper was killed");
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or_else(lost)?;
        let mut lines = BufReader::new(child.stdout.take().ok_or_else(lost)?).lines();
        self.launched(pid);
        let line = self.collect_during(async {
            tokio::select! {
                line = lines.next_line() => line,
                () = cancel.requested() => {
                    processes::signal_group(pid, Signal::TERM);
                    lines.next_line().await
                }
            }
        });
        let exit = line.await.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
        let silent = || if cancel.reason().is_some() { Ending::Terminated.into() } else { lost() };
        Ok((pid, exit.unwrap_or_else(silent)))
    }

    /// Ends a step that a dead driver left, unless it has come to an end by itself.
    pub async fn stop_orphan(&mut self, handle: Option<&str>) -> Exit {
        if let Some(exit) = self.workspace.read_exit() {
            if self.step.id.action == Action::Destroy && exit.ending == Ending::Exited(0) {
                self.kill_marked(None).await;
            }
            return exit;
        }
        let grace_period = self.step.agent.grace_period().0;
        if let Some(leader) = handle.and_then(processes::from_handle) {
            end_group(leader, grace_period + WRAPPER_MARGIN).await;
        } else {
            let deadline = Instant::now() + grace_period;
            processes::signal_each(&self.marked(None), Signal::TERM);
            while !self.marked(None).is_empty() && Instant::now() < deadline {
                sleep(POLL).await;
            }
        }
        self.kill_marked(None).await;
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

    /// Kills until none is left, since one may fork while another is being killed.
    async fn kill_marked(&mut self, began: Option<Pid>) {
        let deadline = Instant::now() + WRAPPER_MARGIN;
        loop {
            let marked = self.marked(began);
            if marked.is_empty() {
                return;
            } else if Instant::now() > deadline {
                let ids = Vec::from_iter(marked.iter().map(|pid| pid.as_raw_pid()));
                return self.evidence.note(format!("The processes {ids:?} could not be ended"));
            }
            processes::kill_with_groups(&marked);
            sleep(Duration::from_millis(2)).await;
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

//! A service's create: its server is started like any step's process, and then left running.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use testrig_helper::attend::{self, Failure, Report};
use tokio::time::{Instant, sleep};

use crate::evidence::Evidence;
use crate::executor::{Ending, Exit};
use crate::frame::Frame;
use crate::freight::digest;
use crate::step::{READY, SETUP, Step, StepId};
use crate::workspace::Workspace;

/// Below the ports that outgoing connections get, which could take one before its server does.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

/// Ports to try, which differ from step to step.
pub fn ports(id: &StepId) -> [u16; 16] {
    let digest = digest(id.object_id().as_bytes());
    std::array::from_fn(|place| {
        let number = u16::from_str_radix(&digest[4 * place..][..4], 16).unwrap_or_default();
        PORTS.start + number % (PORTS.end - PORTS.start)
    })
}

/// Where things are, as a service's container sees them.
pub struct Surroundings<'a> {
    pub inputs: &'a Path,
    pub workspace: &'a Workspace,
    pub testrig: &'a Path,
    /// Where others are to reach the server.
    pub host: IpAddr,
    /// For a server under a pod's wrapper: the file that says that it has been started.
    pub started_flag: Option<&'a Path>,
    /// And the folder that it was started in, if not the container's.
    pub folder: Option<&'a Path>,
}

/// The command to run beside the server, which prints what [`attend`] reads.
pub fn attendant(step: &Step, around: &Surroundings) -> Vec<String> {
    let service = step.service.clone().unwrap_or_default();
    let option = |name: &str, path: &Path| format!("--{name}={}", path.display());
    let script = |name, text: Option<String>| text.map(|_| option(name, &around.inputs.join(name)));
    let words = [
        Some(around.testrig.to_string_lossy().into()),
        Some(attend::SUBCOMMAND.into()),
        Some(option("workspace", around.workspace.root())),
        Some(format!("--host={}", around.host)),
        step.port.map(|port| format!("--port={port}")),
        around.started_flag.map(|flag| option("after", flag)),
        around.folder.map(|folder| option("folder", folder)),
        Some(format!("--ready-millis={}", service.ready_timeout().0.as_millis())),
        step.agent.timeout.map(|limit| format!("--setup-millis={}", limit.0.as_millis())),
        script(READY, service.ready),
        script(SETUP, service.setup),
        Some("--".into()),
    ];
    words.into_iter().flatten().chain(step.launched(around.testrig, None, step.shell())).collect()
}

/// The same, to ask once more whether a server that stood is ready.
pub fn asking_again(mut attendant: Vec<String>) -> Vec<String> {
    attendant.insert(2, "--again".into());
    attendant
}

/// Reads what that has printed.
pub fn answer(printed: &[u8]) -> anyhow::Result<()> {
    match serde_json::from_slice::<Report>(printed)?.failure {
        Some(Failure::NotReady(heard) | Failure::Setup(heard)) => anyhow::bail!(heard),
        None => Ok(()),
    }
}

/// What came of the wait for a server that is still running.
pub struct Attended(IpAddr, Result<Report, String>);

/// `run` runs the [`attendant`] and gives its output. It is tried again, since the container may
/// be starting, or a connection may break.
pub async fn attend<F: Future<Output = anyhow::Result<Vec<u8>>>>(
    step: &Step,
    host: IpAddr,
    run: impl Fn() -> F,
) -> Attended {
    let patience =
        step.service.iter().map(|it| it.ready_timeout().0).fold(LEAST_PATIENCE, Ord::max);
    let mut first_failure = None;
    loop {
        let error = match run().await.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(report) => return Attended(host, Ok(report)),
            Err(error) => error,
        };
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        if waited > patience {
            return Attended(host, Err(format!("Cannot ask whether it is ready: {error:#}")));
        }
        sleep(RETRY_PAUSE + waited / 10).await;
    }
}

/// The create's exit, from whichever came first: the server's end, or the attendant's report.
pub async fn conclude(step: &Step, first: Result<Attended, Exit>, evidence: &mut Evidence) -> Exit {
    let failed = |message| Exit { message, ..Ending::Exited(1).into() };
    let (host, Report { failure, outputs }) = match first {
        Err(exit) if exit.ending == Ending::Exited(0) => {
            return failed(
                "It ended before it was ready; a server must stay in the foreground".into(),
            );
        }
        Err(exit) => return exit,
        Ok(Attended(_, Err(cause))) => return Exit::fault(cause),
        Ok(Attended(host, Ok(report))) => (host, report),
    };
    evidence.accept(Frame::Outputs(outputs.into())).await;
    match failure {
        Some(Failure::NotReady(heard)) => {
            let limit = step.service.clone().unwrap_or_default().ready_timeout();
            failed(format!("Not ready within its readyTimeout of {limit}: {heard}"))
        }
        Some(Failure::Setup(heard)) => failed(format!("Its setup failed: {heard}")),
        None => {
            evidence.stands_at(host);
            Ending::Exited(0).into()
        }
    }
}

/// Waits for whichever comes first. The attendant's word counts only while the server lives.
pub async fn first_of(
    server: impl Future<Output = Exit>,
    attending: impl Future<Output = Attended>,
) -> Result<Attended, Exit> {
    tokio::select! {
        biased;
        exit = server => Err(exit),
        attended = attending => Ok(attended),
    }
}

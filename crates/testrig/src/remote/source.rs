//! A controller's volume, reached by running testrig beside it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{AttachParams, ListParams};
use testrig_controller::export::{Request, SUBCOMMAND};
use testrig_controller::installation::{EVIDENCE, POD_LABEL};
use testrig_controller::{NAME, lease};
use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_kube::connection::Connection;
use testrig_kube::requests::{failed_to, once};
use testrig_step::evidence::Artifacts;
use testrig_step::frame::Frame;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const SILENCE: Duration = Duration::from_secs(30);
const BUFFER: usize = 256 << 10;

pub struct Source {
    requests: Box<dyn AsyncWrite + Unpin>,
    frames: Box<dyn AsyncRead + Unpin>,
    _process: Box<dyn std::any::Any>,
}

impl Source {
    /// One for each replica, the leader's first. `folder` is where a controller on this machine
    /// would keep its evidence. With them comes why a replica could not be entered, if one could not.
    pub async fn all(
        connection: &Connection,
        folder: &Path,
    ) -> anyhow::Result<(Vec<Self>, Option<anyhow::Error>)> {
        let ours = ListParams::default()
            .labels(&format!("{POD_LABEL}={NAME}"))
            .fields(&format!("spec.serviceAccountName={NAME},status.phase=Running"));
        let (pods, leases) = (connection.api::<Pod>(), connection.api());
        let listed =
            once(pods.list_metadata(&ours)).await.map_err(failed_to("find the controller"))?;
        let mut replicas = listed.items;
        if replicas.len() > 1 {
            let lease = once(leases.get_opt(NAME)).await.map_err(failed_to("find the leader"))?;
            replicas.sort_by_key(|pod| {
                pod.metadata.name.as_deref() != lease.as_ref().and_then(lease::holder)
            });
        }
        let (mut sources, mut failure) = (Vec::new(), None);
        for pod in replicas {
            match Self::in_pod(connection, &pod.name_any()).await {
                Ok(source) => sources.push(source),
                // It will not answer later either.
                Err(_) if pod.metadata.deletion_timestamp.is_some() => {}
                Err(error) => failure = Some(error),
            }
        }
        if folder.exists() {
            sources.push(Self::here(folder)?);
        }
        Ok((sources, failure))
    }

    async fn in_pod(connection: &Connection, pod: &str) -> anyhow::Result<Self> {
        let params = AttachParams::default().container("controller").stdin(true).stderr(false);
        let (params, command) =
            (params.max_stdout_buf_size(BUFFER), [TESTRIG_BINARY, SUBCOMMAND, EVIDENCE]);
        let process = once(connection.api::<Pod>().exec(pod, command, &params)).await;
        let mut process = process.map_err(failed_to(format!("enter the pod {pod}")))?;
        let (stdin, stdout) = process.stdin().zip(process.stdout()).context("no pipes")?;
        Ok(Self {
            requests: Box::new(stdin),
            frames: Box::new(stdout),
            _process: Box::new(process),
        })
    }

    fn here(folder: &Path) -> anyhow::Result<Self> {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.arg(SUBCOMMAND).arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.process_group(0).kill_on_drop(true).spawn()?;
        let (stdin, stdout) =
            process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        Ok(Self {
            requests: Box::new(stdin),
            frames: Box::new(stdout),
            _process: Box::new(process),
        })
    }

    /// Returns whether this volume has the step. After an error the source is of no further use.
    pub async fn copy(&mut self, request: &Request, to: &Path) -> anyhow::Result<bool> {
        let line = serde_json::to_string(request)? + "\n";
        timeout(SILENCE, self.requests.write_all(line.as_bytes())).await??;
        let mut files = Artifacts::new(to.into());
        loop {
            let frame = timeout(SILENCE, Frame::read_from(&mut self.frames)).await?;
            let frame = frame.context("the connection to the controller broke")?;
            match frame {
                Frame::Artifact { name, offset, runnable, bytes } => {
                    files.write(&name, offset, &bytes, runnable)?
                }
                Frame::End(_) => return Ok(true),
                Frame::Lost(_) => return Ok(false),
                _ => bail!("the controller's answer makes no sense"),
            }
        }
    }
}

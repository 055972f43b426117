//! `network-throughput`: TCP between two pods, in Gbit/s.

use anyhow::{Context as _, Result};
use kube::ResourceExt;
use testrig_core::outcome::Verdict;
use testrig_helper::probe::network::{STREAMS, Transfer};
use testrig_validation::Threshold;

use super::Context;
use super::workloads::address;

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let workloads = &context.workloads;
    let (server_node, client_node) = context.node_pair().await?;
    let server = workloads.start_server("server", &server_node).await?;
    let host = address(&server).context("the server has no address")?;
    let args = ["send", "--server", &server.name_any(), host];
    let Transfer { bytes, seconds } = workloads.run_client(&client_node, &args).await?;

    println!("{bytes} bytes arrived in {seconds:.3} s over {STREAMS} connections");
    let rate = format!("{:.3}", bytes as f64 * 8.0 / 1e9 / seconds);
    let path = if server_node == client_node {
        format!("within {server_node}, the only usable node")
    } else {
        format!("from {client_node} to {server_node}")
    };
    context.judge(Threshold::NETWORK_THROUGHPUT, &rate, format!("TCP carries {rate} Gbit/s {path}"))
}

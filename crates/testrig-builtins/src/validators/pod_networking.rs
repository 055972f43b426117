//! `pod-networking`: from each node, a pod reaches one on each node by its address, and one by its
//! Service and that Service's DNS name.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;

use super::workloads::{Draft, NoRoom, Program, address};
use super::{Context, Finding, note, verdict_from};

/// A new Service takes a moment to reach kube-proxy and the DNS server.
const SETTLING: Duration = Duration::from_secs(30);
/// The links grow with the square of this.
const MOST_NODES: usize = 50;
const ADVICE: &str = "Addresses depend on the network plugin and NetworkPolicies, Services on \
                      kube-proxy, and names on the cluster's DNS";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let usable = context.probe_nodes().await?;
    // Spread over the list, in which the nodes of a pool or a zone stand together.
    let count = usable.len().min(MOST_NODES);
    let nodes = Vec::from_iter((0..count).map(|at| &usable[at * usable.len() / count]));
    let all_at_once = Round { context, clients: &nodes, waits_for_room: false };
    let findings = match all_at_once.reach(&nodes, true).await {
        Err(error) if error.is::<NoRoom>() => {
            eprintln!("{error}, so the nodes take turns");
            let (in_turn, mut findings) =
                (Round { waits_for_room: true, ..all_at_once }, Vec::new());
            for (turn, server) in nodes.chunks(1).enumerate() {
                context.workloads.remove_all().await;
                findings.extend(in_turn.reach(server, turn == 0).await?);
            }
            findings
        }
        findings => findings?,
    };
    let mut faults = Vec::new();
    findings.into_iter().for_each(|(route, finding)| note(&mut faults, &route, finding));
    // A broken link says more than the Services and names that fail with it.
    faults.sort_by_key(|fault| !fault.contains(" by address "));
    let mut verdict = verdict_from(&faults, ADVICE);
    if faults.is_empty() && count < usable.len() {
        verdict.message = format!("Checked between {count} of {} nodes", usable.len());
    }
    Ok(verdict)
}

#[derive(Clone, Copy)]
struct Round<'a> {
    context: &'a Context,
    clients: &'a [&'a Node],
    waits_for_room: bool,
}

impl Round<'_> {
    /// What each client finds of a server on each of `nodes`, by route.
    async fn reach(&self, nodes: &[&Node], with_service: bool) -> Result<Vec<(String, Finding)>> {
        let (workloads, waits_for_room) = (&self.context.workloads, self.waits_for_room);
        let starts = nodes.iter().map(async |node| {
            workloads.start(Draft { waits_for_room, ..workloads.server(node).await? }).await
        });
        let servers = all(starts).await?;
        let mut routes = Vec::new();
        for (node, server) in nodes.iter().zip(&servers) {
            routes.push((node.name_any(), "address", address(server)?.to_owned()));
        }
        if with_service {
            let (name, address) = workloads.expose(&servers[0]).await?;
            routes.push((nodes[0].name_any(), "Service", address));
            // The pod's search path supplies the cluster's domain.
            routes.push((
                nodes[0].name_any(),
                "DNS name",
                format!("{name}.{}.svc", workloads.namespace),
            ));
        }

        let (stem, patience) = (workloads.stem().await?, SETTLING.min(workloads.time_left() / 3));
        let seconds = patience.as_secs().to_string();
        let mut args = vec!["reach", "--server", &stem, "--seconds", &seconds];
        args.extend(routes.iter().map(|(_, _, host)| host.as_str()));
        let clients = self.clients.iter().map(async |node| {
            let draft = workloads.draft("client", &[node], Program::Probe(&args)).await?;
            let errors: Vec<Option<String>> =
                workloads.run_client(Draft { waits_for_room, ..draft }).await?;
            anyhow::ensure!(errors.len() == routes.len(), "The client did not try every route");
            let findings = routes.iter().zip(errors).map(|((target, way, host), error)| {
                let route = format!("From {} to {target} by {way} {host}", node.name_any());
                (route, error.map_or(Ok("reached".to_owned()), Err))
            });
            Ok(Vec::from_iter(findings))
        });
        Ok(all(clients).await?.concat())
    }
}

/// Sees each to its end: a request that is dropped could make its pod after the others are removed.
async fn all<T>(work: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    join_all(work).await.into_iter().collect()
}

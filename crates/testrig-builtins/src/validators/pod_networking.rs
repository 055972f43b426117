//! `pod-networking`: a pod reaches another by address, by Service and by DNS name.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kube::ResourceExt;
use testrig_core::outcome::Verdict;

use super::workloads::address;
use super::{Context, note, verdict_from};

/// A new Service takes a moment to reach kube-proxy and the DNS server.
const SETTLING: Duration = Duration::from_secs(30);

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let workloads = &context.workloads;
    let (server_node, client_node) = context.node_pair().await?;
    println!("Server on {server_node}, client on {client_node}");
    let server = workloads.start_server("server", &server_node).await?;
    let service = workloads.expose(&server).await?;
    let name = server.name_any();
    let service_address = service.spec.and_then(|spec| spec.cluster_ip);
    // The pod's search path supplies the cluster's domain.
    let dns_name = format!("{name}.{}.svc", workloads.namespace);
    let routes = [
        ("address", address(&server).context("the server has no address")?),
        ("Service", &service_address.context("the Service has no address")?),
        ("DNS name", &dns_name),
    ];

    let seconds = SETTLING.min(workloads.time_left() / 3).as_secs().to_string();
    let mut args = vec!["reach", "--server", &name, "--seconds", &seconds];
    args.extend(routes.map(|(_, host)| host));
    let errors: [Option<String>; 3] = workloads.run_client(&client_node, &args).await?;

    let mut faults = Vec::new();
    for ((route, host), error) in routes.into_iter().zip(errors) {
        note(&mut faults, &format!("By {route} {host}"), error.map_or(Ok("reached".into()), Err));
    }
    Ok(verdict_from(
        &faults,
        "Addresses depend on the network plugin and NetworkPolicies, Services on kube-proxy, \
         and names on the cluster's DNS",
    ))
}

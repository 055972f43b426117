//! `workload-sandboxing`: a pod of a gVisor or Kata RuntimeClass is kept apart from its node.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use testrig_core::outcome::Verdict;
use testrig_validation::contract::env;

use super::context::{optional, required};
use super::workloads::{Program, node_of};
use super::{Context, verdict_from};
use crate::cluster;

const SANDBOXES: [&str; 3] = ["gvisor", "runsc", "kata"];

/// Prints what a pod sees, a line each. The kernel is last, so that it vouches for the rest.
const LOOK_AROUND: &str = r#"for file in /proc/[0-9]*/comm; do
    if read -r name 2>/dev/null <"$file"; then echo "process $name"; fi
done
for path in /dev/mem /dev/kmem /var/lib/kubelet /etc/kubernetes /run/containerd; do
    if [ -e "$path" ]; then echo "path $path"; fi
done
while read -r name rest; do
    case $name in *:*) echo "interface ${name%%:*}" ;; esac
done </proc/net/dev
kernel=$(uname -rv)
echo "kernel $kernel""#;

const HOST_PROCESSES: [&str; 6] =
    ["kubelet", "containerd", "crio", "dockerd", "systemd", "kthreadd"];
const HOST_INTERFACES: [&str; 8] =
    ["cni", "cbr", "docker", "br-", "flannel", "cilium_", "cali", "veth"];

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let class = choose_class(context).await?;
    let name = class.name_any();
    let selector = class.scheduling.and_then(|it| it.node_selector).unwrap_or_default();
    let usable = context.usable_nodes().await?;
    let has_class =
        |node: &&Node| selector.iter().all(|(key, it)| node.labels().get(key) == Some(it));
    let mut nodes = Vec::from_iter(usable.iter().filter(has_class));
    ensure!(!nodes.is_empty(), "No usable node has the RuntimeClass {name}");

    let (node, inside) = look(context, &nodes, Some(&name)).await?;
    nodes.retain(|it| it.name_any() == node);
    let (_, outside) = look(context, &nodes, None).await?;
    let leaks = leaks(&inside, &outside);
    if leaks.is_empty() {
        let message = format!("A pod of the RuntimeClass {name} is kept apart from {node}");
        return Ok(Verdict { message, ..Verdict::passed() });
    }
    let faults =
        Vec::from_iter(leaks.iter().map(|it| format!("A pod of {name} on {node} sees {it}")));
    Ok(verdict_from(&faults, &format!("See what the handler {} runs", class.handler)))
}

async fn choose_class(context: &Context) -> Result<RuntimeClass> {
    let api = Api::<RuntimeClass>::all(context.client.clone());
    let mut classes = cluster::list(&api, ListParams::default()).await?.into_iter();
    let variable = env::SANDBOX_CLASS;
    if let Some(name) = optional(variable) {
        let named = classes.find(|class| class.name_any() == name);
        return named
            .with_context(|| format!("There is no RuntimeClass {name}, which {variable} names"));
    }
    let is_sandbox = |text: &str| SANDBOXES.iter().any(|it| text.contains(it));
    classes.find(|class| is_sandbox(&class.name_any()) || is_sandbox(&class.handler)).with_context(
        || {
            format!(
                "There is no RuntimeClass for gVisor or Kata. Install one, or name it in {variable}"
            )
        },
    )
}

/// The node on which a pod of `class` ran, and what it saw.
async fn look(context: &Context, nodes: &[&Node], class: Option<&str>) -> Result<(String, String)> {
    let image = optional(env::SANDBOX_IMAGE).map_or_else(|| required(env::DEFAULT_IMAGE), Ok)?;
    let role = if class.is_some() { "sandboxed" } else { "plain" };
    let program = Program::Script { image: &image, script: LOOK_AROUND };
    let mut draft = context.workloads.draft(role, nodes, program).await?;
    draft.pod["spec"]["runtimeClassName"] = class.into();
    let (ended, seen) = context.workloads.run(draft).await?;
    println!("The {role} pod sees:\n{}", seen.trim_end());
    let last_line = seen.lines().last().unwrap_or_default();
    ensure!(
        ended.exit_code == 0 && kernel(&seen).is_some(),
        "The {role} pod exited {}: {last_line}",
        ended.exit_code
    );
    Ok((node_of(&ended.pod).unwrap_or_default().into(), seen))
}

fn kernel(seen: &str) -> Option<&str> {
    seen.lines().find(|line| line.starts_with("kernel "))
}

fn leaks(inside: &str, outside: &str) -> Vec<String> {
    let is_the_nodes = |line: &&str| match line.split_once(' ') {
        Some(("process", name)) => HOST_PROCESSES.iter().any(|it| name.starts_with(it)),
        Some(("interface", name)) => HOST_INTERFACES.iter().any(|it| name.starts_with(it)),
        Some(("path", _)) => true,
        _ => Some(*line) == kernel(outside),
    };
    inside.lines().filter(is_the_nodes).map(|line| format!("the node's {line}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_the_nodes_is_a_leak() {
        let (own, plain) = ("process sh\ninterface eth0\nkernel 4.4.0 #1\n", "kernel 6.8.0 #7\n");
        assert_eq!(leaks(own, plain), [""; 0]);
        for line in ["process kubelet", "path /dev/mem", "interface cni0", "kernel 6.8.0 #7"] {
            assert_eq!(leaks(&format!("{line}\n{own}"), plain), [format!("the node's {line}")]);
        }
    }
}

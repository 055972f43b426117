//! A probe's pod, before it is created.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};
use testrig_core::delivery::{self, ARCHITECTURE_LABEL, PROGRAMS_ANNOTATION, Programs};
use testrig_helper::pod::SHARED;
use testrig_kube::tenancy::{LINUX, Tenancy, UNDISTURBED};
use testrig_validation::Toleration;
use testrig_validation::contract::{CONTAINER, TESTRIG_BINARY, restricted};

use super::{PROBE_CONTAINER, Workloads};
use crate::nodes;

/// Each node that a pod may choose from makes its spec longer.
const MOST_CHOICES: usize = 100;

/// What a pod runs.
pub(in crate::validators) enum Program<'a> {
    /// `testrig probe`, with these arguments, from where the validator has testrig.
    Probe(&'a [&'a str]),
    Script {
        image: &'a str,
        script: &'a str,
    },
}

/// Validators add to it what is particular to them.
pub(in crate::validators) struct Draft {
    pub pod: Value,
    pub waits_for_room: bool,
    /// Only where the namespace demands one: throttling would be measured as a slow network.
    pub cpu_limit: &'static str,
}

impl Draft {
    pub fn container(&mut self) -> &mut Value {
        &mut self.pod["spec"]["containers"][0]
    }

    pub(super) fn has_cpu_limit(&self) -> bool {
        !self.pod["spec"]["containers"][0]["resources"]["limits"]["cpu"].is_null()
    }

    pub(super) fn limit_cpu(&mut self, tenancy: &Tenancy) {
        let limit = self.cpu_limit;
        self.container()["resources"]["limits"]["cpu"] = limit.into();
        tenancy.fit(self.container());
    }

    pub(super) fn fit(&mut self, tenancy: &Tenancy) {
        tenancy.fit(self.container());
        if self.has_cpu_limit() {
            self.limit_cpu(tenancy);
        }
    }
}

impl Workloads {
    /// A pod for any one of `nodes`.
    pub async fn draft(&self, role: &str, nodes: &[&Node], program: Program<'_>) -> Result<Draft> {
        let nodes = &nodes[..nodes.len().min(MOST_CHOICES)];
        let owner = self.own_pod().await?;
        let owner_spec = owner.spec.as_ref().context("the validator's pod has no spec")?;
        let own = owner_spec.containers.iter().find(|own| own.name == CONTAINER);
        let tolerations = nodes::tolerations(nodes.iter().copied(), &self.placement);
        let mut spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "serviceAccountName": owner_spec.service_account_name,
            "imagePullSecrets": owner_spec.image_pull_secrets,
            "nodeSelector": {LINUX.0: LINUX.1},
            "affinity": nodes::affinity_to(nodes),
            "tolerations": Vec::from_iter(tolerations.iter().map(Toleration::for_pod)),
        });
        let mut container = json!({
            "name": PROBE_CONTAINER,
            "imagePullPolicy": "IfNotPresent",
            "resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "128Mi"}},
            "securityContext": restricted(),
        });
        // The namespace has admitted this user once already.
        if let Some(user) = own.and_then(|own| own.security_context.as_ref()?.run_as_user) {
            container["securityContext"]["runAsUser"] = user.into();
        }
        match program {
            Program::Probe(args) => {
                container["image"] = json!(own.and_then(|own| own.image.as_ref()));
                let mut command = vec![TESTRIG_BINARY.to_owned()];
                if let Some(programs) = self.sent_programs().await? {
                    let launcher = programs.launcher(delivery::Program::Helper);
                    let unpacked = json!({"name": "testrig", "mountPath": SHARED});
                    container["volumeMounts"] = json!([launcher.mount, unpacked]);
                    spec["volumes"] = json!([launcher.volume, {"name": "testrig", "emptyDir": {}}]);
                    command = launcher.command;
                }
                command.extend(["probe"].iter().chain(args).map(|&word| word.to_owned()));
                container["command"] = json!(command);
            }
            Program::Script { image, script } => {
                container["image"] = json!(image);
                // The kubelet rewrites `$(…)` and `$$`.
                container["command"] = json!(["sh", "-ec", script.replace('$', "$$")]);
            }
        }
        spec["containers"] = json!([container]);

        let mut metadata = self.metadata(role).await?;
        // A mesh's proxy would be measured in place of the cluster's network.
        metadata["annotations"] =
            json!({"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"});
        // The validator's own pod lacks them where the platform refuses them.
        for (key, value) in UNDISTURBED.iter().filter(|it| owner.annotations().contains_key(it.0)) {
            metadata["annotations"][key] = json!(value);
        }
        let pod = json!({"metadata": metadata, "spec": spec});
        Ok(Draft { pod, waits_for_room: true, cpu_limit: "200m" })
    }

    /// Whether there is a [`Program::Probe`] for the node's architecture, as far as is known.
    pub async fn can_probe(&self, node: &Node) -> Result<bool> {
        let both = self.sent_programs().await?.zip(node.labels().get(ARCHITECTURE_LABEL));
        Ok(both.is_none_or(|(programs, architecture)| programs.helper.contains_key(architecture)))
    }

    async fn sent_programs(&self) -> Result<Option<Programs>> {
        let sent = self.own_pod().await?.annotations().get(PROGRAMS_ANNOTATION);
        Ok(sent.map(|json| serde_json::from_str(json)).transpose()?)
    }
}

//! The pod of a step's Job.

use std::path::Path;

use serde_json::{Value, json};
use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_core::manifest::Agent;
use testrig_core::outcome::Action;
use testrig_step::step::Program;
use testrig_step::supervise::Terms;

use super::inputs::{Inputs, literal};
use super::merge::merge;
use super::{Blueprint, COLLECTOR, Form, Shape};
use crate::pod;

const INSTALLER: &str = "testrig-install";
/// What the wrapper and the collector need after the step's grace period.
const COLLECTION_SECONDS: u64 = 10;
const NON_ROOT_USER: u64 = 65532;

impl Blueprint<'_> {
    pub(super) fn pod(&self, inputs: &mut Inputs) -> Value {
        let (agent, shape) = (&self.step.agent, Shape::of(self.step));
        let extra_grace = if shape.is_wrapped() { COLLECTION_SECONDS } else { 0 };
        let mut pod = json!({
            "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": shape.container}},
            "spec": {
                "containers": [self.step_container(inputs)],
                "enableServiceLinks": false,
                "imagePullSecrets": Vec::from_iter(agent.pull_secret.iter().map(|it| json!({"name": it}))),
                "nodeSelector": agent.node_selector,
                "serviceAccountName": agent.service_account_name,
                "terminationGracePeriodSeconds": agent.grace_period().whole_seconds() + extra_grace,
                "tolerations": agent.tolerations,
            },
        });
        if shape.form != Form::Bare {
            merge(&mut pod, &self.own_parts(inputs));
        }
        if shape.form == Form::Entrypoint || self.awaits_installation() {
            // Containers start in order. Nothing else makes an entrypoint wait for the collector,
            // and a script's shell would wait for it by polling.
            pod["spec"]["containers"].as_array_mut().into_iter().for_each(|it| it.reverse());
        }
        if let Some(template) = &agent.pod_template {
            let mut template = json!(template);
            // A container without a name is the step's.
            let containers = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
                container.entry("name").or_insert(shape.container.into());
            }
            merge(&mut pod, &template);
        }
        let has_account = pod["spec"]["serviceAccountName"].is_string();
        let token = pod["spec"]["automountServiceAccountToken"].as_bool();
        let required = json!({
            "metadata": {"labels": self.labels()},
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": token.or((!has_account).then_some(false)),
            },
        });
        merge(&mut pod, &required);
        choose_own_user(&mut pod, shape);
        pod
    }

    fn image(&self) -> &str {
        self.step.agent.image.as_deref().unwrap_or(&self.settings.default_image)
    }

    fn step_container(&self, inputs: &mut Inputs) -> Value {
        let (step, agent, shape) = (self.step, &self.step.agent, Shape::of(self.step));
        let mut variables = agent.env.clone();
        let mut mounts = Vec::new();
        if shape.form != Form::Bare {
            let contract = step.contract(Path::new(pod::INPUTS), &pod::workspace());
            variables.extend(contract.into_iter().map(|(name, value)| (name.to_owned(), value)));
            inputs.add_files(step, self.settings);
            mounts.extend(shared_mounts(false));
        }
        if shape.form == Form::Entrypoint {
            // No wrapper is there to put testrig on the PATH.
            let (path, part) = (TESTRIG_BINARY, pod::INSTALLED_UNDER_SHARED);
            mounts.push(
                json!({"name": "testrig", "mountPath": path, "subPath": part, "readOnly": true}),
            );
        }
        variables.iter().for_each(|(name, value)| inputs.add_variable(name, value));
        let args = Vec::from_iter(agent.args.iter().map(|text| inputs.argument(text)));
        json!({
            "name": shape.container,
            "image": self.image(),
            "imagePullPolicy": agent.pull_policy(self.image()),
            "command": Vec::from_iter(self.command().iter().map(|word| literal(word))),
            "args": args,
            "env": inputs.env,
            "resources": {"requests": agent.requests, "limits": agent.limits},
            "securityContext": {
                "privileged": agent.privileged.then_some(true),
                "capabilities": {"add": agent.capabilities},
            },
            "volumeMounts": mounts,
        })
    }

    fn command(&self) -> Vec<String> {
        if !Shape::of(self.step).is_wrapped() {
            return Vec::new();
        }
        let testrig = if self.runs_own_image() { TESTRIG_BINARY } else { pod::INSTALLED };
        let mut command = Vec::new();
        if self.awaits_installation() {
            command.extend(["sh", "-c", pod::AWAIT_INSTALLATION].map(String::from));
        }
        command.push(testrig.into());
        let agent = &self.step.agent;
        let terms = Terms {
            timeout: agent.timeout.map(|limit| limit.0),
            grace_period: agent.grace_period().0,
            may_leave_processes: agent.keep_running,
            echo: !self.confidential,
            ..Terms::default()
        };
        command.extend(pod::wrapper_arguments(terms, Vec::new()));
        command.extend(self.step.command(Path::new(pod::INPUTS), Path::new(testrig)));
        command
    }

    fn runs_own_image(&self) -> bool {
        self.image() == self.settings.testrig_image && Shape::of(self.step).is_wrapped()
    }

    /// An init container costs a second. Where there must be a shell, the shell can wait instead.
    fn awaits_installation(&self) -> bool {
        matches!(self.step.program(), Program::Script(_))
    }

    fn own_parts(&self, inputs: &Inputs) -> Value {
        let container = |name: &str, mut arguments: Vec<String>, is_first: bool| {
            let writes_inputs = is_first && !inputs.inline_files.is_empty();
            if writes_inputs {
                arguments.extend_from_slice(&inputs.inline_files);
            }
            let image = &self.settings.testrig_image;
            json!({
                "name": name,
                "image": image,
                "imagePullPolicy": Agent::default().pull_policy(image),
                "command": [TESTRIG_BINARY, pod::SUBCOMMAND],
                "args": arguments,
                // A quota on any of these refuses containers that do not state it.
                "resources": {
                    "requests": {"cpu": "1m", "memory": "16Mi"},
                    "limits": {"cpu": "1", "memory": "256Mi"},
                },
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "readOnlyRootFilesystem": true,
                    "runAsNonRoot": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "volumeMounts": shared_mounts(writes_inputs),
            })
        };
        let needs_installer = !self.awaits_installation() && !self.runs_own_image();
        let indefinitely = self.step.agent.keep_running || self.step.id.action == Action::Create;
        let hold = [
            Some("hold"),
            self.awaits_installation().then_some("--install"),
            indefinitely.then_some("--indefinitely"),
        ];
        let mut hold = Vec::from_iter(hold.into_iter().flatten().map(String::from));
        if self.listens {
            hold.push(format!("--listen={}", self.step.label()));
            hold.push(format!("--artifact-limit={}", self.settings.artifact_limit));
        }
        let installer = needs_installer.then(|| container(INSTALLER, vec!["install".into()], true));
        json!({"spec": {
            "initContainers": Vec::from_iter(installer),
            "containers": [container(COLLECTOR, hold, !needs_installer)],
            "volumes": [{"name": "testrig", "emptyDir": {}}, inputs.volume("testrig-inputs")],
        }})
    }
}

fn shared_mounts(writes_inputs: bool) -> [Value; 2] {
    [
        json!({"name": "testrig", "mountPath": pod::SHARED}),
        json!({"name": "testrig-inputs", "mountPath": pod::INPUTS, "readOnly": !writes_inputs}),
    ]
}

/// testrig's containers run as the step's user where that is known, so that they can read all
/// its files, but never as root.
fn choose_own_user(pod: &mut Value, shape: Shape) {
    let user_of = |it: &Value| it["securityContext"]["runAsUser"].as_u64();
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let step = containers.into_iter().find(|container| container["name"] == shape.container);
    let Some(user) = step.and_then(user_of).or(user_of(&pod["spec"])) else { return };
    let own =
        json!({"securityContext": {"runAsUser": if user == 0 { NON_ROOT_USER } else { user }}});
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter(|it| it["name"] == COLLECTOR || it["name"] == INSTALLER)
        {
            merge(container, &own);
        }
    }
}

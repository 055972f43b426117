//! The pod of a step's Job.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_core::process::Shell;
use testrig_step::step::Program;
use testrig_step::supervise::Terms;

use super::inputs::{Inputs, literal};
use super::merge::merge;
use super::own_parts::{files_mount, shared_mounts};
use super::{Blueprint, Form, Purpose, Shape};
use crate::pod::{self, Turn};
use crate::tenancy::LINUX;

/// What the wrapper and the collector need after the step's grace period.
const COLLECTION_SECONDS: u64 = 10;

impl Blueprint<'_> {
    pub(super) fn pod(&self, inputs: &mut Inputs) -> Value {
        let (agent, shape) = (&self.step.agent, Shape::of(self.step));
        let extra_grace = if shape.is_wrapped() { COLLECTION_SECONDS } else { 0 };
        let mut node_selector = agent.node_selector.clone();
        node_selector.entry(LINUX.0.into()).or_insert(LINUX.1.into());
        let mut pod = json!({
            "metadata": {"annotations": self.annotations()},
            "spec": {
                "containers": [self.step_container(inputs)],
                "enableServiceLinks": false,
                "imagePullSecrets": Vec::from_iter(agent.pull_secret.iter().map(|it| json!({"name": it}))),
                "nodeSelector": node_selector,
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
        self.place(&mut pod);
        self.suit_to_platform(&mut pod);
        self.keep_to_own_architecture(&mut pod);
        pod
    }

    fn image(&self) -> &str {
        self.step.agent.image.as_deref().unwrap_or(&self.settings.default_image)
    }

    /// All of the step that a warm pod lacks.
    pub(crate) fn turn(&self) -> Turn {
        let command = [self.wrapped_command(), self.step.agent.args.to_vec()].concat();
        Turn { command, variables: self.variables(), files: self.step.inputs() }
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let (step, shape) = (self.step, Shape::of(self.step));
        let mut variables = BTreeMap::clone(&step.agent.env);
        if shape.form != Form::Bare {
            // A wrapper makes this choice itself, so that one of any release finds the message.
            let is_private = self.confidential && !shape.is_wrapped();
            let workspace = if is_private { pod::private_workspace() } else { pod::workspace() };
            let contract = step.contract(Path::new(pod::INPUTS), &workspace, pod::FREIGHT.as_ref());
            variables.extend(contract.into_iter().map(|(name, value)| (name.to_owned(), value)));
        }
        variables
    }

    /// Returns the container's arguments.
    fn add_inputs(&self, inputs: &mut Inputs) -> Vec<String> {
        let agent = &self.step.agent;
        if self.purpose != Purpose::Step {
            inputs.await_files();
            return Vec::new();
        }
        if Shape::of(self.step).form != Form::Bare {
            inputs.add_files(self.step, self.settings);
        }
        for (name, value) in &self.variables() {
            inputs.add_variable(name, value, agent.secret_env.contains_key(name));
        }
        agent.args.iter().map(|text| inputs.argument(text)).collect()
    }

    fn step_container(&self, inputs: &mut Inputs) -> Value {
        let (step, agent, shape) = (self.step, &self.step.agent, Shape::of(self.step));
        let (args, mut mounts) = (self.add_inputs(inputs), Vec::new());
        if shape.form != Form::Bare {
            mounts.extend(shared_mounts(false));
        }
        if shape.is_wrapped() {
            mounts.extend(files_mount(step));
        }
        if shape.form == Form::Entrypoint {
            // No wrapper is there to put testrig on the PATH.
            let (path, part) = (TESTRIG_BINARY, pod::INSTALLED_UNDER_SHARED);
            mounts.push(
                json!({"name": "testrig", "mountPath": path, "subPath": part, "readOnly": true}),
            );
        }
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
            // A wrapper goes there itself, once it has unpacked the files.
            "workingDir": step.container_folder(pod::FREIGHT.as_ref()).filter(|_| !shape.is_wrapped()),
        })
    }

    fn command(&self) -> Vec<String> {
        if !Shape::of(self.step).is_wrapped() {
            return Vec::new();
        }
        let mut command = Vec::new();
        if self.awaits_installation() {
            command.extend(["sh", "-c", pod::AWAIT_INSTALLATION].map(String::from));
        }
        command.extend(match self.purpose {
            Purpose::Step => self.wrapped_command(),
            _ => [vec![self.testrig().into()], pod::await_arguments()].concat(),
        });
        command
    }

    /// Where the step's container has the program.
    fn testrig(&self) -> &'static str {
        if self.runs_own_image() { TESTRIG_BINARY } else { pod::INSTALLED }
    }

    fn wrapped_command(&self) -> Vec<String> {
        let (testrig, agent) = (self.testrig(), &self.step.agent);
        let mut command = vec![testrig.into()];
        let terms = Terms {
            may_leave_processes: agent.keep_running,
            echo: !self.confidential,
            ..self.step.terms()
        };
        command.extend(pod::wrapper_arguments(terms, self.freight_arguments()));
        command.extend(self.step.command(Path::new(pod::INPUTS), Path::new(testrig)));
        command
    }

    pub(super) fn freight_arguments(&self) -> Vec<String> {
        let freight = &self.step.freight;
        let digest = freight.parcel().map(|parcel| parcel.digest.as_str());
        let folder = freight.working_folder(pod::FREIGHT.as_ref());
        pod::freight_arguments(digest, freight.is_streamed(), folder.as_deref())
    }

    pub(super) fn runs_own_image(&self) -> bool {
        self.image() == self.settings.testrig_image && Shape::of(self.step).is_wrapped()
    }

    /// An init container costs a second. Where there must be a shell, the shell can wait instead.
    pub(super) fn awaits_installation(&self) -> bool {
        matches!(self.step.program(), Program::Script(_))
            && !matches!(self.step.agent.shell.as_deref(), Some(Shell::Interpreter(_)))
    }
}

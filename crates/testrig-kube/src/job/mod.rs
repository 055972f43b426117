//! The Job and Secret that run a step.

mod inputs;
mod merge;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use testrig_core::manifest::Agent;
use testrig_core::object::Profile;
use testrig_core::outcome::Action;
use testrig_core::record::Settings;
use testrig_step::mask::Masker;
use testrig_step::step::{Program, Step};

use crate::{labels, pod};
use inputs::{Inputs, literal};
use merge::merge;

/// The container that holds the step's files until they are collected.
pub const COLLECTOR: &str = "testrig";
const INSTALLER: &str = "testrig-install";
const SECRET_LIMIT: usize = 1 << 20;
const TTL_SECONDS: u64 = 3600;
/// What a Job may take beyond its step's limits. It also has to cover the wait for quota.
const BACKSTOP_SECONDS: u64 = 24 * 3600;
/// What the wrapper and the collector need after the step's grace period.
const COLLECTION_SECONDS: u64 = 10;
const NON_ROOT_USER: u64 = 65532;

/// How a step's pod is put together.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// The container that decides the verdict.
    pub container: &'static str,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// testrig runs the step's command, so it keeps the streams apart and enforces the timeout.
    Wrapped,
    /// The image's entrypoint runs, with the collector beside it for the contract's files.
    Entrypoint,
    /// A validator's image runs alone.
    Bare,
}

impl Shape {
    pub fn of(step: &Step) -> Self {
        let (container, unwrapped) = match step.profile {
            Profile::Agent => ("agent", Form::Entrypoint),
            Profile::Validator => ("validator", Form::Bare),
        };
        let is_known = !matches!(step.program(), Program::Entrypoint);
        Self { container, form: if is_known { Form::Wrapped } else { unwrapped } }
    }

    pub fn is_wrapped(self) -> bool {
        self.form == Form::Wrapped
    }
}

pub struct Objects {
    pub job: Job,
    /// It has the Job's name, and must exist first.
    pub secret: Option<Secret>,
}

pub struct Blueprint<'a> {
    pub step: &'a Step,
    pub settings: &'a Settings,
    pub masker: &'a Masker,
    /// The Job stays until the run is deleted.
    pub keep: bool,
    /// What the step prints might be secret, so the node's logs must not get a copy.
    pub confidential: bool,
}

impl Blueprint<'_> {
    pub fn build(&self) -> anyhow::Result<Objects> {
        let (step, name) = (self.step, self.step.label());
        let mut inputs = Inputs::new(&name, self.masker);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(self.labels()),
            ..Default::default()
        };
        let template = self.pod(&mut inputs);
        // Nothing but a driver may remove a kept Job, or the only copy of a create's outputs.
        let may_expire = !self.keep && step.id.action != Action::Create;
        let limits = [self.settings.start_timeout, step.agent.grace_period()];
        let deadline = step.agent.timeout.filter(|_| may_expire).map(|timeout| {
            limits.iter().chain([&timeout]).map(|it| it.whole_seconds()).sum::<u64>()
                + BACKSTOP_SECONDS
        });
        let job = json!({
            "metadata": metadata,
            "spec": {
                "backoffLimit": 0,
                "podReplacementPolicy": "Failed",
                "ttlSecondsAfterFinished": may_expire.then_some(TTL_SECONDS),
                "activeDeadlineSeconds": deadline,
                "template": template,
            },
        });
        let size: usize = inputs.data.values().map(|value| value.0.len()).sum();
        ensure!(
            size <= SECRET_LIMIT,
            "its script, configuration, secrets and outputs take {size} bytes, and a Secret holds \
             1 MiB; put large data into the image or a volume"
        );
        let data = Some(inputs.data).filter(|data| !data.is_empty());
        Ok(Objects {
            job: typed(&job).context("its podTemplate does not fit a pod")?,
            secret: data.map(|data| Secret { metadata, data: Some(data), ..Default::default() }),
        })
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let id = &self.step.id;
        let labels = [
            (labels::MANAGED_BY, labels::TESTRIG.into()),
            (labels::RUN, id.run.clone()),
            (labels::NAME, id.name.clone()),
            (labels::ACTION, id.action.to_string()),
            (labels::STEP, self.step.label()),
        ];
        let keep = self.keep.then(|| (labels::KEEP, "true".into()));
        labels.into_iter().chain(keep).map(|(key, value)| (key.into(), value)).collect()
    }

    fn pod(&self, inputs: &mut Inputs) -> Value {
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
            step.inputs().into_iter().for_each(|(path, bytes)| inputs.add_file(&path, bytes));
            inputs.add_file(pod::INITIAL_OUTPUTS, step.initial_outputs());
            mounts.extend(shared_mounts());
        }
        if shape.form == Form::Entrypoint {
            // No wrapper is there to put testrig on the PATH.
            let (path, part) = (pod::IN_OWN_IMAGE, pod::INSTALLED_UNDER_SHARED);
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
        let testrig = if self.runs_own_image() { pod::IN_OWN_IMAGE } else { pod::INSTALLED };
        let mut command = Vec::new();
        if self.awaits_installation() {
            command.extend(["sh", "-c", pod::AWAIT_INSTALLATION].map(String::from));
        }
        command.push(testrig.into());
        command.extend(pod::wrapper_arguments(&self.step.agent, self.confidential));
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
        let container = |name: &str, arguments: &[&str]| {
            let image = &self.settings.testrig_image;
            json!({
                "name": name,
                "image": image,
                "imagePullPolicy": Agent::default().pull_policy(image),
                "command": [pod::IN_OWN_IMAGE, pod::SUBCOMMAND],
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
                "volumeMounts": shared_mounts(),
            })
        };
        let needs_installer = !self.awaits_installation() && !self.runs_own_image();
        let indefinitely = self.step.agent.keep_running || self.step.id.action == Action::Create;
        let hold = [
            Some("hold"),
            self.awaits_installation().then_some("--install"),
            indefinitely.then_some("--indefinitely"),
        ];
        json!({"spec": {
            "initContainers": Vec::from_iter(needs_installer.then(|| container(INSTALLER, &["install"]))),
            "containers": [container(COLLECTOR, &Vec::from_iter(hold.into_iter().flatten()))],
            "volumes": [
                {"name": "testrig", "emptyDir": {}},
                {"name": "testrig-inputs", "secret": inputs.volume()},
            ],
        }})
    }
}

fn shared_mounts() -> [Value; 2] {
    [
        json!({"name": "testrig", "mountPath": pod::SHARED}),
        json!({"name": "testrig-inputs", "mountPath": pod::INPUTS, "readOnly": true}),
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

/// Reads a Job as files are read, so that `cpu: 1` is a quantity and a typo is an error.
fn typed(job: &Value) -> anyhow::Result<Job> {
    let documents = testrig_core::yaml::parse("", job.to_string().as_bytes())?;
    let mut problems = Vec::new();
    let job = documents.first().and_then(|document| document.read_strictly("", &mut problems));
    let messages = Vec::from_iter(problems.into_iter().map(|problem| problem.message));
    job.filter(|_| messages.is_empty()).with_context(|| messages.join("; "))
}

//! What testrig adds to a step's pod: its containers, and the volumes that they share with the step.

use serde_json::{Value, json};
use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_core::delivery::{
    ARCHITECTURE_LABEL, Launcher, PROGRAMS_ANNOTATION, Program, Programs,
};
use testrig_core::manifest::Agent;
use testrig_core::object::Profile;
use testrig_core::outcome::Action;
use testrig_step::step::Step;

use super::inputs::{Inputs, literal};
use super::merge::merge;
use super::{Blueprint, COLLECTOR, Form, INSTALLER, Purpose, Shape};
use crate::pod;
use crate::tenancy::DEFAULT_USER;

const FILES_VOLUME: &str = "testrig-files";

impl Blueprint<'_> {
    pub(super) fn own_parts(&self, inputs: &Inputs) -> Value {
        let step = self.step;
        let needs_installer = !self.awaits_installation() && !self.runs_own_image();
        let installer = needs_installer.then(|| self.installer(inputs));
        let mut collector =
            self.container(COLLECTOR, self.hold_arguments(), (!needs_installer).then_some(inputs));
        if inputs.come_later {
            merge(&mut collector, &json!({"volumeMounts": shared_mounts(true)}));
        }
        let mut volumes =
            vec![json!({"name": "testrig", "emptyDir": {}}), inputs.volume("testrig-inputs")];
        volumes.extend(self.launcher().map(|launcher| launcher.volume));
        let files = step.freight.parcel().map(|parcel| json!({"sources": parcel.sources("")}));
        volumes.extend(files.map(|files| json!({"name": FILES_VOLUME, "projected": files})));
        let for_probes = self.settings.sent().filter(|_| step.profile == Profile::Validator);
        let for_probes =
            for_probes.map(|it| Programs { helper: it.helper.clone(), ..Programs::default() });
        json!({
            "metadata": {"annotations": {PROGRAMS_ANNOTATION: for_probes.map(|it| json!(it).to_string())}},
            "spec": {"initContainers": Vec::from_iter(installer), "containers": [collector], "volumes": volumes},
        })
    }

    fn launcher(&self) -> Option<Launcher> {
        let program = Program::for_step(self.step.profile, &self.step.agent)?;
        Some(self.settings.sent()?.launcher(program))
    }

    fn installer(&self, inputs: &Inputs) -> Value {
        let unpacks = Shape::of(self.step).form == Form::Entrypoint;
        let mut arguments = vec!["install".into()];
        arguments.extend(self.freight_arguments().iter().filter(|_| unpacks).map(|it| literal(it)));
        let mut installer = self.container(INSTALLER, arguments, Some(inputs));
        if let Some(mount) = files_mount(self.step).filter(|_| unpacks) {
            merge(&mut installer, &json!({"volumeMounts": [mount]}));
        }
        installer
    }

    fn hold_arguments(&self) -> Vec<String> {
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
        if let Purpose::Warm(key_digest) = self.purpose {
            hold.push(format!("--warm={key_digest}"));
        }
        hold
    }

    /// Whichever of testrig's containers starts first is given the `inputs`, and fills the volumes.
    fn container(&self, name: &str, mut arguments: Vec<String>, inputs: Option<&Inputs>) -> Value {
        let inline_files = inputs.map_or(&[][..], |inputs| &inputs.inline_files);
        arguments.extend_from_slice(inline_files);
        let mut mounts = Vec::from(shared_mounts(!inline_files.is_empty()));
        let (image, mut command) = match self.launcher() {
            None => (&self.settings.testrig_image, vec![TESTRIG_BINARY.into()]),
            Some(_) if inputs.is_none() => {
                (&self.settings.default_image, vec![pod::INSTALLED.into()])
            }
            Some(launcher) => {
                mounts.push(launcher.mount);
                (&self.settings.default_image, launcher.command)
            }
        };
        command.push(pod::SUBCOMMAND.into());
        let mut container = self.confined_container(name);
        merge(
            &mut container,
            &json!({
                "image": image,
                "imagePullPolicy": Agent::default().pull_policy(image),
                "command": command,
                "args": arguments,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": mounts,
            }),
        );
        container
    }

    /// What every container of testrig's own has, so that any namespace admits it.
    pub(super) fn confined_container(&self, name: &str) -> Value {
        json!({
            "name": name,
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
                // testrig's own image names this user, and the default image may name none.
                "runAsUser": self.settings.sent().map(|_| DEFAULT_USER),
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }

    /// Keeps the pod off nodes that no program was sent for, unless it is tied to certain nodes.
    pub(super) fn keep_to_own_architecture(&self, pod: &mut Value) {
        let only = self.settings.sent().and_then(Programs::only_architecture);
        let Some(only) = only.filter(|_| Shape::of(self.step).form != Form::Bare) else { return };
        let spec = &pod["spec"];
        let ties = [
            &spec["nodeName"],
            &spec["nodeSelector"][ARCHITECTURE_LABEL],
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
        ];
        if ties.into_iter().all(Value::is_null) {
            merge(pod, &json!({"spec": {"nodeSelector": {ARCHITECTURE_LABEL: only}}}));
        }
    }
}

/// For the container that unpacks a step's stored files.
pub(super) fn files_mount(step: &Step) -> Option<Value> {
    step.freight
        .parcel()
        .map(|_| json!({"name": FILES_VOLUME, "mountPath": pod::PARCEL, "readOnly": true}))
}

pub(super) fn shared_mounts(writes_inputs: bool) -> [Value; 2] {
    [
        json!({"name": "testrig", "mountPath": pod::SHARED}),
        json!({"name": "testrig-inputs", "mountPath": pod::INPUTS, "readOnly": !writes_inputs}),
    ]
}

//! What can be wrong with the way that an object's process is started, kept running and stopped.

use std::path::Path;

use super::checks::Checker;
use super::{Flaw, Index};
use crate::gang::{Gang, MOST_RANKS};
use crate::manifest::{Agent, DestructionPolicy};
use crate::object::Object;
use crate::problem::excerpt;
use crate::process::Shell;
use crate::service::Service;

/// Each field with shell text, by its path under `spec`.
fn scripts(object: &Object) -> impl Iterator<Item = (&'static str, &String)> {
    let (agent, service) = (object.agent(), object.service());
    let fields = [
        ("agent.script", agent.script.as_ref()),
        ("agent.create", agent.create.as_ref()),
        ("agent.destroy", agent.destroy.as_ref()),
        ("agent.diagnose", agent.diagnose.as_ref()),
        ("service.ready", service.and_then(|it| it.ready.as_ref())),
        ("service.setup", service.and_then(|it| it.setup.as_ref())),
    ];
    fields.into_iter().filter_map(|(field, text)| Some((field, text?)))
}

/// Something that is allowed, but is unlikely to do what its author meant.
pub fn doubt(index: Index, object: &Object) -> Option<Flaw> {
    let (field, _) = scripts(object).find(|(_, text)| text.trim_start().starts_with("#!"))?;
    let message = "the `#!` line is ignored, and the text is run with `sh -e`; set `agent.shell`, \
                   such as `shell: bash`";
    object.agent().shell.is_none().then(|| Flaw::new(index, &format!("spec.{field}"), message))
}

impl Checker<'_> {
    pub(super) fn process(&mut self, object: &Object) {
        let agent = object.agent();
        if Shell::words(agent.shell.as_deref()).is_none() {
            let message = "`shell` is `sh`, `bash`, or a list that names an interpreter with all \
                           its options, such as [python3] or [zsh, -e]";
            self.refuse("spec.agent.shell", message);
        }
        if object.is_test() && agent.diagnose.is_some() {
            self.refuse("spec.agent.diagnose", "`diagnose` is for Resources");
        }
        if object.policy() == DestructionPolicy::Never && object.retries() > 0 {
            let message = "a create is retried only after a destroy, which the policy `never` \
                           forbids; drop `retries`";
            self.refuse("spec.retries", message);
        }
        let locks = object.test().into_iter().flat_map(|test| &test.locks);
        for (position, _) in locks.enumerate().filter(|(_, name)| name.trim().is_empty()) {
            self.refuse_entry("spec.locks", position, "a lock needs a name");
        }
        for (position, folder) in agent.path.iter().enumerate() {
            if folder.is_empty() || folder.contains(':') {
                let message = "each entry of `path` is one folder, with no `:` in it";
                self.refuse_entry("spec.agent.path", position, message);
            }
        }
        if agent.working_dir.as_ref().is_some_and(String::is_empty) {
            self.refuse(
                "spec.agent.workingDir",
                "`workingDir` is empty; name a folder, or omit it",
            );
        }
        if agent.runs_entrypoint() && agent.image.is_some() {
            self.entrypoint(agent);
        }
        self.secret_variables(agent);
        if let Some(gang) = object.gang() {
            self.gang(object, gang);
        }
    }

    fn gang(&mut self, object: &Object, gang: Gang) {
        let agent = object.agent();
        if gang.spread && gang.size.get() > 1 && object.node().is_some() {
            let message = "`nodes` keeps each instance to one node, so its gang cannot `spread`; to \
                           choose a gang's nodes, use `nodeSelector`";
            self.refuse("spec.gang.spread", message);
        }
        if gang.size.get() > MOST_RANKS {
            self.refuse("spec.gang.size", format!("a gang has at most {MOST_RANKS} ranks"));
        }
        if agent.runs_entrypoint() && agent.image.is_some() {
            let message = "an image's entrypoint cannot wait for the rest of its gang; name the \
                           program in `command`";
            self.refuse("spec.gang", message);
        }
    }

    /// testrig cannot put itself before a program that only the image knows.
    fn entrypoint(&mut self, agent: &Agent) {
        let fields =
            [("path", !agent.path.is_empty()), ("stopSignal", agent.stop_signal.is_some())];
        for (field, _) in fields.into_iter().filter(|(_, is_given)| *is_given) {
            let message = format!(
                "`{field}` cannot apply to an image's entrypoint; name the program in `command`"
            );
            self.refuse(&format!("spec.agent.{field}"), message);
        }
        let is_relative = agent.working_dir.as_ref().is_some_and(|it| Path::new(it).is_relative());
        if is_relative && agent.files.is_empty() {
            let message =
                "for an image's entrypoint with no `files`, `workingDir` must be absolute";
            self.refuse("spec.agent.workingDir", message);
        }
    }

    fn secret_variables(&mut self, agent: &Agent) {
        for (name, source) in &agent.secret_env {
            // The source is not quoted: people put the secret itself here by mistake.
            let complaint = match source.split_once('/') {
                _ if agent.env.contains_key(name) => "is also in `env`; drop one",
                Some((role, key)) if agent.secrets.contains_key(role) && !key.is_empty() => {
                    continue;
                }
                _ => "needs ROLE/KEY, with a role that `secrets` has",
            };
            let message = format!("`{}` {complaint}", excerpt(name));
            self.refuse_entry("spec.agent.secretEnv", name, message);
        }
    }

    pub(super) fn service(&mut self, object: &Object, service: &Service) {
        let agent = object.agent();
        let fields =
            [("create", &agent.create), ("destroy", &agent.destroy), ("uses", &agent.uses)];
        if let Some((field, _)) = fields.into_iter().find(|(_, text)| text.is_some()) {
            let message = format!(
                "a service has no `{field}`: testrig runs its `script`, `command` or entrypoint, \
                 and stops it"
            );
            return self.refuse(&format!("spec.agent.{field}"), message);
        }
        self.one_program(agent, "script");
        if agent.keep_running {
            let message = "to keep a service, set its `destructionPolicy` to `onDeletion`";
            self.refuse("spec.agent.keepRunning", message);
        }
        if object.policy() == DestructionPolicy::Never {
            let message = "nothing could stop a service whose policy is `never`; use `onDeletion`";
            self.refuse("spec.destructionPolicy", message);
        }
        if service.ready.as_ref().is_some_and(|text| text.trim().is_empty()) {
            self.refuse("spec.service.ready", "`ready` is empty; omit it to wait for the port");
        }
        if service.ready_timeout().0.is_zero() {
            self.refuse("spec.service.readyTimeout", "`readyTimeout` must be above 0");
        }
    }
}

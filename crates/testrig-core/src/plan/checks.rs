//! What can be wrong with an object by itself.

use std::path::{Component, Path};

use super::{Flaw, Index};
use crate::manifest::{Agent, DestructionPolicy};
use crate::names::{is_dns_label, is_dns_subdomain};
use crate::object::{Object, Spec};
use crate::problem::excerpt;
use crate::template::{self, PARAMS, SELF};

pub(super) fn check(index: Index, object: &Object, flaws: &mut Vec<Flaw>) {
    let mut checker = Checker { index, flaws, is_filled: false };
    checker.name(&object.name);
    if object.preset.is_some() {
        return;
    }
    match object.service() {
        Some(service) => checker.service(object, service),
        None => checker.program(object),
    }
    checker.process(object);
    checker.agent(object.agent());
    for (position, pattern) in object.test().iter().flat_map(|test| &test.reports).enumerate() {
        checker.report_pattern(position, pattern);
    }
    object.test().inspect(|test| test.check_criteria(index, flaws));
}

/// What is wrong with an agent now that its templates are filled in.
pub fn flaw_when_filled(agent: &Agent) -> Option<String> {
    let mut flaws = Vec::new();
    Checker { index: 0, flaws: &mut flaws, is_filled: true }.pod_fields(agent);
    flaws.pop().map(|flaw| format!("With its templates filled in, {}", flaw.message))
}

pub(super) struct Checker<'a> {
    is_filled: bool,
    index: Index,
    flaws: &'a mut Vec<Flaw>,
}

impl Checker<'_> {
    pub fn refuse(&mut self, path: &str, message: impl Into<String>) {
        self.flaws.push(Flaw::new(self.index, path, message));
    }

    pub fn refuse_entry(&mut self, path: &str, key: impl ToString, message: impl Into<String>) {
        self.flaws.push(Flaw::new(self.index, path, message).under(key));
    }

    fn name(&mut self, name: &str) {
        if [SELF, PARAMS].contains(&name) {
            self.refuse("metadata.name", "this name is reserved for templates; choose another");
        } else if !is_dns_label(name) {
            let message = "a name has 1 to 63 lower-case letters, digits and `-`, and neither \
                           starts nor ends with `-`";
            self.refuse("metadata.name", message);
        }
    }

    fn program(&mut self, object: &Object) {
        let agent = object.agent();
        match &object.spec {
            Spec::Test(_) if agent.create.is_some() || agent.destroy.is_some() => {
                let field = if agent.create.is_some() { "create" } else { "destroy" };
                let message = format!("`{field}` is for Resources; a Test has `script`");
                return self.refuse(&format!("spec.agent.{field}"), message);
            }
            Spec::Resource(_) if agent.script.is_some() => {
                let message = "`script` is for Tests and services; give this Resource `create` and `destroy`, or `service: {}`";
                return self.refuse("spec.agent.script", message);
            }
            Spec::Resource(_) if agent.create.is_none() && agent.destroy.is_some() => {
                return self.refuse("spec.agent.destroy", "`destroy` requires `create`");
            }
            Spec::Resource(resource)
                if agent.create.is_some()
                    && agent.destroy.is_none()
                    && resource.destruction_policy != DestructionPolicy::Never =>
            {
                let message = "`create` requires `destroy`, unless `destructionPolicy` is `never`";
                self.refuse("spec.agent.create", message);
            }
            _ => {}
        }
        self.one_program(agent, if object.is_test() { "script" } else { "create" });
    }

    pub fn one_program(&mut self, agent: &Agent, script_field: &str) {
        let script = agent.script.as_ref().or(agent.create.as_ref());
        let ways = [script.is_some(), !agent.command.is_empty(), agent.uses.is_some()];
        match ways.iter().filter(|&&given| given).count() {
            0 if agent.image.is_none() => self.refuse(
                "spec.agent",
                format!("nothing to run; give `{script_field}`, `command`, `uses` or `image`"),
            ),
            0 | 1 => {}
            _ => self.refuse(
                "spec.agent",
                format!("give only one of `{script_field}`, `command` and `uses`"),
            ),
        }
        // A blank script would pass, or pay a debt, without doing anything.
        for (field, text) in [(script_field, script), ("destroy", agent.destroy.as_ref())] {
            if text.is_some_and(|text| text.trim().is_empty()) {
                let message = format!("`{field}` is empty; write `true` if that is meant");
                self.refuse(&format!("spec.agent.{field}"), message);
            }
        }
    }

    fn agent(&mut self, agent: &Agent) {
        if agent.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            self.refuse("spec.agent.timeout", "`timeout` must be above 0; omit it for no limit");
        }
        self.pod_fields(agent);
        let names = [("env", &agent.env), ("secretEnv", &agent.secret_env)];
        for (field, name) in names.iter().flat_map(|(it, map)| map.keys().map(move |key| (it, key)))
        {
            if name.is_empty() || !name.bytes().all(|b| b.is_ascii_graphic() && b != b'=') {
                let message = format!("`{}` cannot be the name of a variable", excerpt(name));
                self.refuse_entry(&format!("spec.agent.{field}"), name, message);
            }
        }
        template::for_each_text(agent, &Default::default(), |path, _, text| {
            if text.contains('\0') && path.first().is_some_and(|field| field != "configuration") {
                let path = format!("spec.agent.{}", path.join("."));
                self.refuse(&path, "a variable or an argument cannot hold a NUL character");
            }
        });
    }

    /// Text with a template in it is checked when that is filled in.
    fn pod_fields(&mut self, agent: &Agent) {
        let is_filled = self.is_filled;
        let is_final = |text: &str| is_filled || template::references(text).next().is_none();
        if agent.image.as_ref().is_some_and(|image| image.trim().is_empty()) {
            self.refuse("spec.agent.image", "`image` is empty; name an image, or omit it");
        }
        for (role, secret) in &agent.secrets {
            let in_role = |b: u8| b.is_ascii_alphanumeric() || b"_-.".contains(&b);
            if role.is_empty() || role.starts_with('.') || !role.bytes().all(in_role) {
                let message = "a role has letters, digits, `_`, `-` and `.`, and no `.` first";
                self.refuse_entry("spec.agent.secrets", role, message);
            } else if is_final(secret) && !is_dns_subdomain(secret) {
                // Not quoted: people put the secret itself here by mistake.
                let message = format!(
                    "`{role}` needs the name of a Secret: lower-case letters, digits, `-` and `.`"
                );
                self.refuse_entry("spec.agent.secrets", role, message);
            }
        }
        for (field, amounts) in [("requests", &agent.requests), ("limits", &agent.limits)] {
            for (name, amount) in amounts.iter().filter(|(_, amount)| is_final(&amount.0)) {
                if let Err(message) = amount.quantity() {
                    self.refuse_entry(
                        &format!("spec.agent.{field}"),
                        name,
                        format!("`{name}`: {message}"),
                    );
                }
            }
        }
    }

    fn report_pattern(&mut self, position: usize, pattern: &str) {
        let inside = Path::new(pattern)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if pattern.is_empty() || !inside {
            let message = "a report's path is relative to the results folder, without `..`";
            self.refuse_entry("spec.reports", position, message);
        } else if let Err(error) = globset::Glob::new(pattern) {
            self.refuse_entry("spec.reports", position, error.to_string());
        }
    }
}

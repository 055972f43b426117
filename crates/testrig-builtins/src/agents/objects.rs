//! What `uses` means for the Test or Resource that has it.

use testrig_core::object::Object;
use testrig_core::plan::{Flaw, Index};
use testrig_core::problem::{choose_from, excerpt};
use testrig_core::template;

use super::{Builtin, all, find};

fn builtin_of(object: &Object) -> Option<&'static Builtin> {
    find(object.agent().uses.as_deref()?)
}

/// What is wrong with an object's `uses` and with the configuration that it gives that agent.
pub fn flaws(index: Index, object: &Object) -> Vec<Flaw> {
    let Some(name) = &*object.agent().uses else { return Vec::new() };
    let refuse = |message| vec![Flaw::new(index, "spec.agent.uses", message)];
    let Some(builtin) = find(name) else {
        let names = Vec::from_iter(all().iter().map(|builtin| builtin.name));
        return refuse(format!(
            "unknown built-in agent `{}`; {}",
            excerpt(name),
            choose_from(name, &names)
        ));
    };
    if builtin.is_test != object.is_test() {
        let kind = if builtin.is_test { "Test" } else { "Resource" };
        return refuse(format!("`{name}` is an agent for a {kind}"));
    }
    let configuration =
        object.agent().configuration.as_deref().cloned().unwrap_or(serde_json::json!({}));
    let problems =
        (builtin.check)(&configuration, &|text| template::references(text).next().is_some());
    let flaw = |problem: super::ConfigProblem| {
        let field = format!("configuration.{}", problem.field);
        let field = field.trim_end_matches('.');
        Flaw::new(index, &format!("spec.agent.{field}"), format!("`{field}`: {}", problem.message))
    };
    problems.into_iter().map(flaw).collect()
}

/// The output keys that the manifest or its built-in agent declares secret.
pub fn sensitive_outputs(object: &Object) -> Vec<String> {
    let declared = object.resource().into_iter().flat_map(|it| it.sensitive_outputs.to_vec());
    let built_in = builtin_of(object).into_iter().flat_map(|builtin| builtin.sensitive_outputs);
    declared.chain(built_in.map(|&key| key.to_owned())).collect()
}

/// Why the object cannot run on a cluster, if it cannot.
pub fn objection_to_pods(object: &Object) -> Option<String> {
    let builtin = builtin_of(object).filter(|builtin| builtin.local_only)?;
    Some(format!("`{}` leaves a process running, so it works only with --on local", builtin.name))
}

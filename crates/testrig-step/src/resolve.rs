//! Fills in a step's templates, from the outputs of the objects before it.

use serde_json::Value;
use testrig_core::outcome::{Action, Status};
use testrig_core::plan::flaw_when_filled;
use testrig_core::template::{self, Field, Reference, SELF};

use crate::mask::Secrets;
use crate::memory::{Memory, leaves};
use crate::perform::Assignment;
use crate::step::Step;

pub(crate) fn resolve(
    assignment: &Assignment,
    step: &mut Step,
    memory: &mut Memory,
    secrets: &Secrets,
) -> Result<(), String> {
    let destroying = matches!(step.id.action, Action::Destroy | Action::Diagnose);
    // After a create that failed, destroy must run with whatever there is.
    let forgiving = destroying && assignment.state.status != Some(Status::Passed);
    let blank = || Value::from("");
    let is_secret = |value: &Value| leaves(value).iter().any(|leaf| secrets.masker().finds(leaf));
    // An object that the create used may have been deleted since.
    let mut scope = assignment.object.command_scope.clone();
    scope.extend(template::scope_of(&Vec::from_iter(memory.bindings.keys().cloned()), |_| true));
    scope.extend(assignment.object.service().map(|_| SELF.into()));
    template::expand(&mut step.agent, &scope, |field: Field, reference: Reference| {
        let found = if let Some(value) = memory.bindings.get(&reference.to_string()) {
            Ok(value.clone())
        } else if destroying && field != Field::Value {
            // The create did not fill it in, so it was text to the release that ran that.
            Ok(reference.to_string().into())
        } else if reference.name == SELF {
            if destroying { memory.output(reference.path).cloned() } else { Ok(blank()) }
        } else {
            let source = assignment.dependencies.get(reference.name).cloned().unwrap_or_default();
            template::field(&source.outputs, reference).cloned().inspect(|value| {
                memory.bindings.insert(reference.to_string(), value.clone());
                if is_secret(value) {
                    memory.sensitive.extend(source.sensitive.iter().cloned());
                }
            })
        };
        match found {
            // A destroy's pod shows no more than its create's did.
            Ok(value) if field != Field::Value && !destroying && is_secret(&value) => {
                Err(template::not_for_pods(reference))
            }
            Err(_) if forgiving => Ok(blank()),
            found => found,
        }
    })?;
    step.outputs = memory.outputs.clone();
    flaw_when_filled(&step.agent).map_or(Ok(()), Err)
}

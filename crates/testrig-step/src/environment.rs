//! What can be wrong with a step's variables and arguments once they are filled in.

use testrig_core::manifest::Agent;
use testrig_core::outcome::{Action, Verdict};

use crate::step::Step;

/// Linux starts no program with a variable or an argument of this many bytes.
const ONE_LIMIT: usize = 128 << 10;
/// Of all together: half of what Linux takes by default, and less than a pod may have.
const TOTAL_LIMIT: usize = 1 << 20;

/// A destroy has to run, so it goes without what is too long, and the notes say so.
pub(crate) fn fit(step: &mut Step) -> Result<Vec<String>, String> {
    let is_teardown = matches!(step.id.action, Action::Destroy | Action::Diagnose);
    let mut notes = Vec::new();
    while let Some((place, length)) = excess(&step.agent, is_teardown) {
        let what = match &place {
            Place::Variable(name) => format!("The variable {name}"),
            Place::Argument(position) => format!("Entry {} of `args`", position + 1),
        };
        let problem = format!("{what} has {length} bytes, too many to start a program with");
        if !is_teardown {
            return Err(format!("{problem}; put the value in `configuration`, which is a file"));
        }
        notes.push(format!("{problem}, so it was left out; read the outputs from TESTRIG_OUTPUTS"));
        match place {
            Place::Variable(name) => drop(step.agent.env.remove(&name)),
            Place::Argument(position) => step.agent.args[position].clear(),
        }
    }
    Ok(notes)
}

enum Place {
    Variable(String),
    Argument(usize),
}

/// The longest value, if it is too long or, with `in_all`, if all together are.
fn excess(agent: &Agent, in_all: bool) -> Option<(Place, usize)> {
    let variables = agent.env.iter().map(|(name, value)| (name.len() + 1 + value.len(), Ok(name)));
    let arguments = agent.args.iter().enumerate().map(|(at, value)| (value.len(), Err(at)));
    let lengths = variables.chain(arguments);
    let total: usize = lengths.clone().map(|(length, _)| length).sum();
    let (length, place) = lengths.max()?;
    (length >= ONE_LIMIT || in_all && total > TOTAL_LIMIT && length > 0)
        .then(|| (place.map_or_else(Place::Argument, |name| Place::Variable(name.clone())), length))
}

/// Adds the likely cause to a verdict that says that a program was not found.
pub(crate) fn explain_path(agent: &Agent, verdict: &mut Verdict) {
    let signs = ["not found", "No such file or directory"];
    let is_missing = verdict.status.is_bad() && signs.iter().any(|it| verdict.message.contains(it));
    let cause = match agent.env.get("PATH") {
        Some(path) if is_missing && ["$PATH", "${PATH"].iter().any(|it| path.contains(it)) => {
            "`env` sets PATH as it is written, so `$PATH` in it is only text"
        }
        Some(_) if is_missing && verdict.message.starts_with("Cannot run ") => {
            "`env` replaces the whole PATH"
        }
        _ => return,
    };
    verdict.message += &format!("; {cause}. To put folders before it, use `agent.path`");
}

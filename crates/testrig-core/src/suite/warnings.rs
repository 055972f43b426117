//! What is allowed in a suite, but rarely meant.

use super::document::Document;
use super::origins::Origins;
use crate::object::Object;
use crate::plan::{self, Flaw, Plan};
use crate::problem::Problem;
use crate::template::{self, MATRIX, PARAMS, SELF};
use crate::testsys::replacement_for;
use crate::yaml::Node;

/// Says which `uses` replaces each of TestSys's own images, and warns once of all the others.
pub(super) fn of_testsys(documents: &[Document]) -> Vec<Problem> {
    let (mut warnings, mut first_other) = (Vec::new(), None);
    for document in documents.iter().filter(|document| document.from_testsys) {
        let tree = document.tree.unpack();
        let field = |name| tree.get("spec")?.get("agent")?.get(name);
        let known = field("image").and_then(|it| Some((it.position, replacement_for(it.text()?)?)));
        match known {
            _ if field("uses").is_some() => {}
            Some((position, agent)) => {
                let message = format!(
                    "testrig cannot run this agent of TestSys's; replace this line with `uses: {agent}`"
                );
                warnings.push(document.problem(position, message));
            }
            None => first_other = first_other.or(Some(document)),
        }
    }
    let message = "TestSys manifests load, but images built on TestSys's agent library must be \
                   replaced by `uses` or ported";
    warnings.extend(first_other.map(|first| first.problem(first.tree.position(), message)));
    warnings
}

/// `version: 1.30` is the number 1.3, as it is for kubectl.
pub(super) fn of_lost_zeros(document: &Document, tree: &Node, warnings: &mut Vec<Problem>) {
    let agent = tree.get("spec").and_then(|spec| spec.get("agent"));
    let Some(configuration) = agent.and_then(|agent| agent.get("configuration")) else { return };
    let mut keys = Vec::new();
    configuration.walk(&mut |node| {
        if let Some((text, number)) = node.text().zip(node.typed().filter(|it| it.is_f64()))
            && number.to_string().as_str() != text
            && !keys.contains(&node.position)
        {
            let message = format!("`{text}` is the number {number}; quote it if it is text");
            warnings.push(document.problem(node.position, message));
        }
        let numeric = node.entries().iter().filter(|(key, _)| key.typed().is_some());
        keys.extend(numeric.map(|(key, _)| key.position));
    });
}

pub(super) fn of_plan(plan: &Plan, origins: &Origins) -> Vec<Problem> {
    let mut doubts = Vec::new();
    for (index, object) in plan.objects().iter().enumerate() {
        let misplaced = misplaced_templates(plan, object).into_iter();
        doubts.extend(misplaced.map(|(path, message)| Flaw::new(index, path, message)));
        doubts.extend(plan::doubt(index, object));
    }
    origins.locate_all(plan, &doubts)
}

/// The fields that hold what looks like a template of this suite, and is text there.
fn misplaced_templates(plan: &Plan, object: &Object) -> Vec<(&'static str, String)> {
    let agent = object.agent();
    let pod = Vec::from_iter(agent.pod_template.iter().flat_map(serde_json::to_string));
    let in_env = "pass it in `env` or `args`";
    let fields = [
        ("spec.agent.script", agent.script.as_slice(), in_env),
        ("spec.agent.create", agent.create.as_slice(), in_env),
        ("spec.agent.destroy", agent.destroy.as_slice(), in_env),
        ("spec.agent.diagnose", agent.diagnose.as_slice(), in_env),
        ("spec.agent.command", agent.command.as_slice(), in_env),
        ("spec.agent.pullSecret", agent.pull_secret.as_slice(), "write the name out"),
        ("spec.agent.podTemplate", pod.as_slice(), "use a field of `agent` itself"),
        ("spec.reports", object.test().map_or(&[][..], |test| &test.reports), "use a glob"),
    ];
    let warnings = fields.into_iter().filter_map(|(path, texts, advice)| {
        let field = path.rsplit('.').next()?;
        let mut references = texts.iter().flat_map(|text| template::references(text));
        let is_known = |name| {
            let is_axis = name == MATRIX && !object.coordinates().is_empty();
            name == PARAMS || is_axis || plan.find(name).is_some()
        };
        let found =
            references.find(|it| it.name == SELF || field != "command" && is_known(it.name))?;
        Some((path, format!("{found} stays as it is in `{field}`; {advice}")))
    });
    warnings.collect()
}

use serde_json::json;

use super::*;
use crate::manifest::TestSpec;
use crate::object::Spec;

fn expanded_agent(agent: Agent, params: &[(&str, &str)]) -> Result<Agent, String> {
    let outputs = json!({"port": 5, "ids": ["a", "b"], "trap": "${db.port}", "x.y": "dotted"});
    let filling = |&(key, value)| (format!("${{params.{key}}}"), Filling::Text(value));
    let params = params.iter().map(filling).collect();
    let mut object = Object::new("test", Spec::Test(TestSpec { agent, ..TestSpec::default() }));
    object.command_scope = scope_of(&object.agent().command, |name| name == "db").into();
    fill(&mut object, &params)?;
    let mut agent = object.agent().clone();
    let look_up = |_: Field, it: Reference| field(outputs.as_object().unwrap(), it).cloned();
    expand(&mut agent, &object.command_scope, look_up)?;
    Ok(agent)
}

fn expanded(configuration: Value, params: &[(&str, &str)]) -> Result<Value, String> {
    let agent = Agent { configuration: Some(Box::new(configuration)), ..Agent::default() };
    Ok(*expanded_agent(agent, params)?.configuration.unwrap())
}

#[test]
fn a_command_keeps_all_text_that_names_no_object_or_parameter() {
    for (word, expected) in [
        ("${a.b} $${a.b} $${HOME} ${self.a} ${db}", "${a.b} $${a.b} $${HOME} ${self.a} ${db}"),
        ("${db.port} $${db.port} $$${a.b}", "5 ${db.port} $$${a.b}"),
        ("${params.a} ${db.port}", "${db.port} $${x.y} 5"),
        ("${params.a} $${params.a}", "${db.port} $${x.y} ${params.a}"),
    ] {
        let agent = Agent { command: vec![word.into()].into(), ..Agent::default() };
        let agent = expanded_agent(agent, &[("a", "${db.port} $${x.y}")]).unwrap();
        assert_eq!(*agent.command, [expected]);
    }
}

#[test]
fn the_fields_of_a_pod_take_templates() {
    let agent = |tag: &str, port: &str| {
        let fields = json!({
            "image": format!("app:{tag}"),
            "nodeSelector": {"zone": tag},
            "serviceAccountName": tag,
            "requests": {"cpu": port},
            "limits": {"memory": format!("{port}Gi")},
            "secrets": {"login": tag},
        });
        serde_json::from_value::<Agent>(fields).unwrap()
    };
    let filled = expanded_agent(agent("${params.tag}", "${db.port}"), &[("tag", "v2")]);
    assert_eq!(filled, Ok(agent("v2", "5")));
}

#[test]
fn renaming_touches_only_references() {
    let text = "${db.a}${db.b.c} $${db.a} ${HOME} ${self.a} ${db} ${";
    let mut agent = Agent { args: vec![text.into()].into(), ..Agent::default() };
    rename(&mut agent, |name| (name == "db").then(|| "run-db".into()));
    assert_eq!(*agent.args, ["${run-db.a}${run-db.b.c} $${db.a} ${HOME} ${self.a} ${db} ${"]);
}

#[test]
fn a_whole_template_keeps_its_type() {
    let given = json!([{"a": "${db.port}"}, "${db.ids}", "p${db.port}", "${db.ids.1}${db.x.y}"]);
    assert_eq!(expanded(given, &[]), Ok(json!([{"a": 5}, ["a", "b"], "p5", "bdotted"])));
}

#[test]
fn what_is_no_template_stays() {
    let given = json!(["$${db.port}", "${HOME}", "${a.}", "${a.b:-c}", "${", "$$", "${db.port"]);
    let expected = json!(["${db.port}", "${HOME}", "${a.}", "${a.b:-c}", "${", "$$", "${db.port"]);
    assert_eq!(expanded(given, &[]), Ok(expected));
}

#[test]
fn values_are_not_expanded_again() {
    let given = json!(["${db.trap}", "${params.a}", "${params.b}", "${params.c}{db.port}"]);
    let params = [("a", "${db.port}"), ("b", "$${x.y}"), ("c", "$")];
    let expected = json!(["${db.port}", "${db.port}", "$${x.y}", "${db.port}"]);
    assert_eq!(expanded(given, &params), Ok(expected));
}

#[test]
fn a_missing_field_lists_the_others() {
    let message = expanded(json!("${db.host}"), &[]).unwrap_err();
    assert_eq!(message, "${db.host} does not exist; db has: ids, port, trap, x.y");
}

//! Plain Tests and Resources.

use testrig_core::manifest::DestructionPolicy;
use testrig_core::record::{Header, format_version};

use super::*;

#[test]
fn all_mistakes_are_reported_at_once_each_on_its_line() {
    let found = problems(&[
        test("alpha", "dependsOn: [beta]"),
        test("beta", "dependsOn: [alpha]"),
        test("typo", "resources: [databse]"),
        resource("database", "conflictsWith: [rival]"),
        resource("rival", "dependOn: []"),
        resource("on-rival", "dependsOn: [rival]"),
        test("both", "resources: [database, on-rival]"),
        test("database", ""),
        test("mixed", "dependsOn: [rival]"),
    ]);
    let expected = [
        ("s.yaml:2:", "cycle: alpha -> beta -> alpha"),
        ("s.yaml:3:", "did you mean `database`?"),
        ("s.yaml:5:", "unknown field `dependOn`; did you mean `dependsOn`?"),
        ("s.yaml:7:", "needs `database` and `rival` at once"),
        ("s.yaml:8:", "the first `database` is at s.yaml:4"),
        ("s.yaml:9:", "list it under `resources`"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (problem, (place, text)) in found.iter().zip(expected) {
        assert!(problem.starts_with(place) && problem.contains(text), "{problem}");
    }
}

#[test]
fn a_bad_field_is_named_with_its_cause() {
    for (kind, spec, expected) in [
        ("Test", "agent: {}", "nothing to run"),
        ("Test", "agent: {script: ' '}", "`script` is empty"),
        ("Test", "agent: {script: x, command: [y]}", "only one of"),
        ("Test", "agent: {command: ls -l}", "`command`: expected a list"),
        ("Test", "agent: {script: x, timeout: soon}", "`timeout`: `soon` is not a duration"),
        ("Test", "agent: {script: x, timeout: 0}", "above 0"),
        ("Test", "agent: {script: x, limits: {memory: 1GB}}", "not a quantity"),
        ("Test", "agent: {script: x, env: {A: '${params.a}'}}", "--param a=VALUE"),
        ("Test", "agent: {script: x, args: ['${self.a}']}", "is for Resources"),
        ("Test", "agent: {script: x, configuration: [{a: '${b.c}'}]}", "is named `b`"),
        ("Test", "agent: {script: x, secrets: {../a: b}}", "a role has"),
        ("Test", "agent: {script: x}, retries: -1", "`retries`: expected a whole number"),
        ("Test", "agent: {script: x}, reports: [../x]", "without `..`"),
        ("Resource", "agent: {create: x}", "requires `destroy`"),
        ("Resource", "agent: {script: x}", "is for Tests"),
        ("Resource", "agent: {image: x}, destructionPolicy: Never", "did you mean `never`?"),
        ("Deployment", "", "cannot hold the kind `Deployment`"),
    ] {
        let found = problems(&[document(kind, "a", spec)]);
        assert!(found.len() == 1 && found[0].contains(expected), "{spec}: {found:?}");
    }
}

#[test]
fn an_unreadable_object_is_not_also_reported_as_unknown() {
    let found = problems(&[test("a", "retries: many"), test("b", "dependsOn: [a]")]);
    assert_eq!(found.len(), 1, "{found:?}");
}

#[test]
fn a_template_implies_the_dependency() {
    let user = document("Test", "user", "agent: {script: x, env: {A: '${db.url}'}}");
    let plan = load(&(user + &resource("db", ""))).unwrap().plan;
    assert_eq!((plan.links(0).dependencies.as_slice(), plan.order()), (&[1][..], &[1, 0][..]));
}

#[test]
fn testsys_manifests_default_to_on_deletion_and_warn_once() {
    let text = resource("a", "") + &resource("b", "destructionPolicy: onTestSuccess");
    let suite = load(&text.replace("testrig.dev", "testsys.system")).unwrap();
    let policies = Vec::from_iter(suite.plan.objects().iter().map(|object| object.policy()));
    assert_eq!(policies, [DestructionPolicy::OnDeletion, DestructionPolicy::OnTestSuccess]);
    assert_eq!(suite.warnings.len(), 1);
}

#[test]
fn a_number_that_loses_its_spelling_is_warned_of() {
    let spec = "agent: {script: x, configuration: {version: 1.30, ratio: 0.5}, env: {V: 1.30}}";
    let suite = load(&document("Test", "a", spec)).unwrap();
    assert_eq!(suite.plan.object(0).agent().env["V"], "1.30");
    let warnings = Vec::from_iter(suite.warnings.iter().map(|it| it.message.as_str()));
    assert_eq!(warnings, ["`1.30` is the number 1.3; quote it if it is text"]);
}

#[test]
fn parameters_fill_the_fields_that_are_read_before_a_run() {
    let agent =
        "agent: {script: x, timeout: '${params.n}m', files: ['v${params.n}', '$${params.n}']}";
    let suite =
        load(&document("Test", "t", &format!("retries: '${{params.n}}', {agent}"))).unwrap();
    let object = suite.plan.object(0);
    assert_eq!((object.retries(), object.agent().timeout.unwrap().0.as_secs()), (3, 180));
    assert_eq!(*object.agent().files, ["v3", "${params.n}"]);
    assert_eq!(suite.warnings, []);
}

#[test]
fn templates_and_sources_that_cannot_work_are_refused() {
    let db = resource("db", "sensitiveOutputs: [token]");
    for (spec, cause) in [
        ("agent: {script: x, timeout: '${db.seconds}'}", "only `params` can"),
        ("agent: {script: x, timeout: '${params.empty}'}", "not a duration"),
        ("agent: {script: x}, retries: '${params.absent}'", "--param absent=VALUE"),
        ("agent: {script: x, limits: {cpu: 'x${params.n}'}}", "not a quantity"),
        ("agent: {script: x, secrets: {a: '../${params.n}'}}", "name of a Secret"),
        ("agent: {image: '${params.empty}'}", "`image` is empty"),
        ("agent: {image: '${bd.image}'}", "did you mean `db`?"),
        ("agent: {image: '${db.token}'}", "is sensitive"),
        ("agent: {command: [login, '${db.token}']}", "is sensitive"),
        ("agent: {command: [echo, '${params.absent}']}", "--param absent=VALUE"),
        ("agent: {script: x}, artifactsFrom: [bd]", "did you mean `db`?"),
        ("agent: {script: x}, artifactsFrom: [t]", "cycle"),
    ] {
        let found = problems(&[db.clone(), document("Test", "t", spec)]);
        assert!(
            matches!(&found[..], [it] if it.starts_with("s.yaml:2:") && it.contains(cause)),
            "{found:?}"
        );
    }
}

#[test]
fn only_a_run_that_release_0_1_1_would_misread_gets_format_2() {
    let version = |spec| {
        let suite = load(&[resource("db", ""), document("Test", "t", spec)].concat()).unwrap();
        format_version(&Header::default(), suite.plan.objects())
    };
    assert_eq!(version("agent: {command: ['${a.b}', '${params.n}'], image: 'a:${params.n}'}"), 1);
    for spec in [
        "agent: {command: ['${db.a}']}",
        "agent: {image: '${db.a}'}",
        "agent: {script: x, files: [a]}",
        "agent: {script: x}, artifactsFrom: [db]",
    ] {
        assert_eq!(version(spec), 2, "{spec}");
    }
}

#[test]
fn a_template_in_a_field_that_takes_none_is_pointed_out() {
    let pod = "podTemplate: {spec: {hostname: '${params.n}'}}";
    let agent = format!("agent: {{script: x, pullSecret: '${{params.n}}', {pod}}}");
    let spec = format!("reports: ['${{params.n}}.xml'], {agent}");
    let warnings = format!("{:?}", load(&document("Test", "t", &spec)).unwrap().warnings);
    for field in ["pullSecret", "podTemplate", "reports"] {
        assert!(warnings.contains(&format!("stays as it is in `{field}`")), "{warnings}");
    }
}

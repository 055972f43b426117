//! A Suite's parameters and defaults.

use testrig_core::suite::read_param_file;

use super::*;

const PARAMS: &str = "params: {tag: {default: 1.30, enum: [1.30, next]}, region: {description: Where}, token: {secret: true, default: ''}}";

fn load_with(
    head: &str,
    objects: &[String],
    params: &[(&str, &str)],
) -> Result<Suite, Vec<String>> {
    let head = format!("\n\n\n{}", document("Suite", "release", head));
    load_files(&[("s.yaml", &objects.concat()), ("head.yaml", &head)], &with_params(params))
}

#[test]
fn defaults_lie_under_each_spec() {
    let head = "params: {tag: {default: v1}}, defaults: {test: {retries: 2, matrix: {a: [x]}, \
                agent: {script: x, image: 'app:${params.tag}', args: [a], env: {A: a, B: b, C: c}}}}";
    let objects = [
        document("Test", "own", "retries: 0, agent: {args: [b], env: {B: own, C: null}}"),
        document("Test", "built-in", "matrix: null, agent: {script: null, uses: sonobuoy}"),
        resource("r", ""),
    ];
    let suite = load_with(head, &objects, &[]).unwrap();
    let (own, built_in) = (suite.get("own-x"), suite.get("built-in"));
    assert_eq!(
        (suite.name.as_deref(), own.agent().image.as_deref()),
        (Some("release"), Some("app:v1"))
    );
    assert_eq!(*own.agent().env, [("A".into(), "a".into()), ("B".into(), "own".into())].into());
    assert_eq!(
        (own.retries(), built_in.retries(), &own.agent().args[..]),
        (0, 2, &["b".to_owned()][..])
    );
    assert_eq!((&built_in.agent().image, &suite.get("r").agent().image), (&None, &None));
}

#[test]
fn a_mistake_in_the_defaults_is_told_once_in_their_file() {
    for (defaults, cause) in [
        ("agent: {timout: 1}", "did you mean `timeout`?"),
        ("agent: {timeout: 0}", "above 0"),
        ("resources: [absent]", "no Resource is named `absent`"),
        ("matrix: {a: []}", "one value or more"),
        ("agent: {env: {A: '${params.a}'}}", "declares no parameter `a`"),
    ] {
        let found = load_with(
            &format!("defaults: {{test: {{{defaults}}}}}"),
            &[test("a", ""), test("b", "")],
            &[],
        );
        assert_one(&found.err().unwrap(), "head.yaml:4:", cause);
    }
}

#[test]
fn parameters_are_held_to_their_declarations() {
    let refusal = |objects: &[String], params| load_with(PARAMS, objects, params).err().unwrap();
    let plain = [test("t", "")];
    assert_one(&refusal(&plain, &[]), "head.yaml:4:", "`region` (Where) is required");
    assert_one(
        &refusal(&plain, &[("region", "a"), ("tagg", "a")]),
        "--param",
        "did you mean `tag`?",
    );
    assert_one(
        &refusal(&plain, &[("region", "a"), ("tag", "1.3")]),
        "--param",
        "use one of: 1.30, next",
    );
    for agent in [
        "image: '${params.token}'",
        "command: ['${params.token}']",
        "script: x, timeout: '${params.token}'",
    ] {
        let shown = [document("Test", "t", &format!("agent: {{{agent}}}"))];
        assert_one(&refusal(&shown, &[("region", "a")]), "s.yaml:1:", "is sensitive");
    }
    let second = [document("Suite", "other", ""), test("t", "")];
    assert_one(&refusal(&second, &[]), "head.yaml:4:", "at most one Suite");
}

#[test]
fn an_empty_secret_is_refused_unless_it_has_a_default() {
    let load = |head| load_with(head, &[test("t", "")], &[("token", "")]);
    assert_one(&load("params: {token: {secret: true}}").err().unwrap(), "--param", "is empty");
    assert!(load("params: {token: {secret: true, default: ''}}").is_ok());
}

#[test]
fn a_secret_parameter_stays_out_of_the_plan() {
    let object =
        document("Test", "t", "agent: {script: x, args: ['${params.tag}:${params.token}']}");
    let suite = load_with(PARAMS, &[object], &[("region", "a"), ("token", "hush")]).unwrap();
    assert_eq!(*suite.get("t").agent().args, ["1.30:${params.token}"]);
    assert_eq!(Vec::from_iter(suite.params.values(false).into_values()), ["a", "1.30"]);
}

#[test]
fn a_file_of_parameters_keeps_their_spelling_and_quotes_none() {
    let read = |text: &str| read_param_file("p.yaml", text.as_bytes()).map_err(|it| it.to_string());
    assert_eq!(
        read("\u{feff}a: 1.30 # new\r\nb: no\r\n").unwrap().values().collect::<Vec<_>>(),
        ["1.30", "no"]
    );
    assert_eq!(read("token=hush"), Err("p.yaml:1:1: expected a map of `KEY: VALUE`".into()));
    assert!(read("a: [b]").unwrap_err().starts_with("p.yaml:1:4: `a` needs text"));
}

//! `--only`, `--skip`, `-l` and `--matrix`.

use testrig_core::selection::Selection;

use super::*;

fn choose(suite: &str, flags: &[(&str, &str)]) -> Result<Suite, Vec<String>> {
    let mut selection = Selection::default();
    for &(flag, value) in flags {
        match (flag, value.split_once('=')) {
            ("--only", _) => selection.only.push(value.into()),
            ("--skip", _) => selection.skip.push(value.into()),
            ("--matrix", Some((axis, value))) => {
                drop(selection.matrix.insert(axis.into(), [value.into()].into()))
            }
            _ => selection.selectors.push(value.parse().unwrap()),
        }
    }
    load_files(&[("s.yaml", suite)], &Request { selection, ..Request::default() })
}

fn release() -> String {
    let api = test("api", "matrix: {pg: [15, 16]}, resources: [db], dependsOn: [build]");
    [
        test("build", ""),
        resource("db", "matrix: {pg: [15, 16]}"),
        resource("spare", ""),
        api.replace("name: api", "name: api, labels: {tier: smoke}"),
        test("report", "dependsOn: [api]"),
    ]
    .concat()
}

#[test]
fn what_is_chosen_runs_with_what_it_needs() {
    for (flags, expected) in [
        (&[("--only", "api")][..], "build db-15 db-16 api-15 api-16"),
        (&[("--only", "a*-16")], "build db-16 api-16"),
        (&[("-l", "tier=smoke"), ("--matrix", "pg=15")], "build db-15 api-15"),
        (&[("--matrix", "pg=16")], "build db-16 api-16 report"),
        (&[("--skip", "db-15")], "build db-16 api-16"),
        (&[("--skip", "rep*"), ("-l", "!tier")], "build"),
        (&[("--only", "spare")], "spare"),
    ] {
        let suite = choose(&release(), flags).unwrap();
        assert_eq!(suite.names().join(" "), expected, "{flags:?}");
        assert_eq!(suite.plan.objects().iter().filter(|it| it.is_test()).count(), 4);
    }
    assert!(choose(&release(), &[("--only", "spare")]).unwrap().get("spare").is_root());
    let narrowed = choose(&release(), &[("--matrix", "pg=16")]).unwrap();
    assert_eq!(narrowed.get("api-15").preset.as_ref().unwrap().message, "Left out by --matrix");
}

#[test]
fn a_choice_that_matches_nothing_is_refused() {
    for (flag, value, cause) in [
        ("--only", "apj", "did you mean `api`?"),
        ("--skip", "x*", "has no `x*`"),
        ("--only", "[", "unclosed"),
        ("-l", "tier=full", "no Test has labels"),
        ("--matrix", "gp=15", "did you mean `pg`?"),
        ("--matrix", "pg=17", "it has: 15, 16"),
    ] {
        assert_one(&choose(&release(), &[(flag, value)]).err().unwrap(), flag, cause);
    }
}

#[test]
fn only_the_parameters_of_what_runs_are_demanded() {
    let agent = "agent: {script: x, timeout: '${params.limit}', env: {A: '${params.url}'}}";
    let objects = test("build", "")
        + &document("Test", "deploy", &format!("shards: '${{params.url}}', {agent}"));
    for head in [String::new(), document("Suite", "s", "params: {limit: , url: }")] {
        let suite = objects.clone() + &head;
        assert_eq!(choose(&suite, &[("--only", "build")]).unwrap().names(), ["build"]);
        let found = choose(&suite, &[("--only", "deploy")]).err().unwrap().join("\n");
        assert!(
            found.contains("--param limit=VALUE") && found.contains("--param url=VALUE"),
            "{found}"
        );
    }
}

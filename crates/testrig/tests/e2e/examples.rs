//! The examples that need no built-in agent.

use std::path::{Path, PathBuf};

use testrig_testkit::settings::checkout;
use testrig_testkit::{Backend, Image, Rig, on_every_backend};
use walkdir::WalkDir;

on_every_backend!(the_quickstart_passes_and_leaves_nothing);
fn the_quickstart_passes_and_leaves_nothing(backend: Backend) {
    let rig = Rig::on(backend);
    let run = rig.run_path(checkout("examples/quickstart.yaml")).finish();
    let report = run.assert_code(0).ctrf();
    report.assert_statuses(&[
        ("has-an-address", "passed"),
        ("serves-a-url", "passed"),
        ("knows-its-zones", "passed"),
        ("runs-in-the-north", "passed"),
    ]);
    assert_eq!(report.stdout("has-an-address"), ["the server is at 10.42.0.7"]);
    let destroy = rig.testrig(["logs", "latest", "server", "--action", "destroy"]).finish();
    destroy.assert_stdout_has("stopping 10.42.0.7");
    rig.testrig(["results", "latest", "--output", "out"]).finish().assert_code(0);
    assert_eq!(rig.read("out/serves-a-url/url.txt"), "http://10.42.0.7/\n");
    rig.assert_nothing_left();
}

/// Busybox, and the PostgreSQL that the `initdb` on `PATH` belongs to, at the same paths.
fn postgresql_image(rig: &Rig) -> Image {
    let ask = |question: &str| {
        let output = rig.command("sh").args(["-ec", question]).output().unwrap();
        PathBuf::from(String::from_utf8(output.stdout).unwrap().trim())
    };
    let programs = ask(r#"dirname "$(realpath "$(command -v initdb)")""#);
    let version = programs.parent().unwrap().file_name().unwrap();
    let mut image = Image::busybox().file("/etc/passwd", "nobody:x:65534:65534::/:/bin/sh\n");
    let text = |path: &Path| path.to_str().unwrap().to_owned();
    for name in ["initdb", "postgres", "../lib/plpgsql.so", "../lib/dict_snowball.so"] {
        let file = programs.join(name).canonicalize().unwrap();
        image = image.copy(&file, &text(&file));
    }
    for name in ["psql", "pg_isready"] {
        image = image.copy(&programs.join(name), &format!("/bin/{name}"));
    }
    let shared = WalkDir::new(Path::new("/usr/share/postgresql").join(version)).follow_links(true);
    let files = shared.into_iter().flatten().map(|it| it.into_path()).filter(|it| it.is_file());
    for file in
        files.chain(["/usr/share/zoneinfo/UTC".into()]).filter(|it| !text(it).contains("/man/"))
    {
        image = image.file(&text(&file), std::fs::read(&file).unwrap());
    }
    image.user("65534:65534")
}

on_every_backend!(a_real_postgresql_is_started_tested_and_stopped, local: "needs postgresql", cluster: "needs cluster, postgresql");
fn a_real_postgresql_is_started_tested_and_stopped(backend: Backend) {
    let rig = Rig::on(backend);
    let run = rig.run_path(checkout("examples/postgres.yaml"));
    let run = match backend {
        Backend::Local => run.args(["--param=image=unused", "--no-containers"]),
        _ => run.arg(format!("--param=image={}", rig.load(postgresql_image(&rig)))),
    };
    assert_eq!(run.finish().assert_code(0).ctrf().stdout("sums-rows"), ["24 cores"]);
    let logs = rig.testrig(["logs", "latest", "postgres"]).finish();
    logs.assert_stdout_has("database system is shut down");
    rig.assert_nothing_left();
}

on_every_backend!(a_pytest_project_runs_from_its_tree, local: "needs podman, pytest", cluster: "needs cluster, pytest");
fn a_pytest_project_runs_from_its_tree(backend: Backend) {
    let rig = Rig::sending(backend);
    let image = format!("--param=image={}", rig.load(Image::python()));
    let run = rig.run_path(checkout("examples/pytest")).arg(image).finish();
    let report = run.assert_code(0).ctrf();
    assert_eq!(report.entries().len(), 8);
    report.assert_entry("test_prints_the_commonest_words", "passed", "");
    rig.assert_nothing_left();
}

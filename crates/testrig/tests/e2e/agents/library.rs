//! The examples of `testrig-agent`, each as an image with its own entrypoint.

use testrig_testkit::{Backend, Image, Rig, on_each_executor, settings};

const SUITE: &str = r#"
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: folder}
spec:
  agent: {image: FOLDER_IMAGE, configuration: {parent: /tmp}}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: passes}
spec:
  resources: [folder]
  agent: {image: FILE_IMAGE, configuration: {files: {/etc/first: hello}}}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: fails}
spec:
  retries: 1
  agent:
    image: FILE_IMAGE
    configuration: {files: {/etc/second: hello, /etc/third: "${folder.path}"}}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: misspelled}
spec:
  agent: {image: FILE_IMAGE, configuration: {files: {/etc/first: [hello]}}}
"#;

fn image_of(example: &str) -> Image {
    let image = Image::busybox().copy(&settings::example_binary(example), "/agent");
    image.entrypoint(&["/agent"]).user("1234")
}

on_each_executor!(the_examples_run, local: "needs podman");
fn the_examples_run(backend: Backend) {
    let rig = Rig::on(backend);
    let files = ["/etc/first", "/etc/second", "/etc/third"].into_iter();
    let file_test = files.fold(image_of("file-test"), |image, path| image.file(path, "hello"));
    let suite = SUITE
        .replace("FILE_IMAGE", &rig.load(file_test))
        .replace("FOLDER_IMAGE", &rig.load(image_of("folder-resource")));

    let report = rig.run(&suite).finish().assert_code(1).ctrf();
    report.assert_statuses(&[
        ("passes", "passed"),
        ("/etc/first", "passed"),
        ("fails", "failed"),
        ("/etc/second", "passed"),
        ("/etc/third", "failed"),
        ("misspelled", "failed"),
    ]);
    // The retry ran only the case that had failed.
    report.assert_entry("fails", "failed", "1 of 1 cases failed; /etc/third: it lacks \"/tmp/");
    report.assert_entry("misspelled", "failed", "configuration.files./etc/first: invalid type");
    let path = report.message("/etc/third").split('"').nth(1).unwrap();
    let destroy = rig.testrig(["logs", "latest", "folder", "--action", "destroy"]).finish();
    destroy.assert_code(0).assert_stdout_has(&format!("Removing {path}\n"));
    rig.assert_nothing_left();
}

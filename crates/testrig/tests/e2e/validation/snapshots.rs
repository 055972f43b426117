//! `testrig snapshot`, and the places that documents come from and go to.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use testrig_testkit::{Backend, Ctrf, Finished, Rig};

use super::SNAPSHOT;

pub(super) fn table_value<'a>(table: &'a Finished, path: &str) -> &'a str {
    let row = table.stdout.lines().find_map(|line| line.strip_prefix(path)?.strip_prefix(' '));
    row.unwrap_or_else(|| panic!("no {path} in {table}")).trim()
}

/// Met by a snapshot of this machine.
fn write_kernel_recipe(rig: &Rig) {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let constraint =
        format!("{{name: OS.sysctl./proc/sys/kernel/osrelease, value: '{}'}}", kernel.trim());
    rig.write("recipe.yaml", format!("constraints: [{constraint}]"));
}

#[test]
fn a_local_snapshot_validates_in_either_format_and_names_its_gaps() {
    let rig = Rig::local();
    write_kernel_recipe(&rig);
    rig.write_executable("bin/nvidia-smi", "#!/bin/sh\necho Failed to initialize NVML; exit 18");
    for file in ["snapshot.yaml", "snapshot.json"] {
        let taken = rig.testrig(["snapshot", "--local", "-o", file]).finish();
        taken.assert_code(0).assert_stderr_has("GPU.smi is left out").assert_stderr_has("NVML");
        assert_eq!(rig.read(file).starts_with('{'), file.ends_with("json"));
        rig.testrig(["validate", "--no-cluster", "-r", "recipe.yaml", "-s", file])
            .finish()
            .assert_code(0);
    }

    let answer = "<nvidia_smi_log><driver_version>570.10</driver_version></nvidia_smi_log>";
    rig.write_executable("bin/nvidia-smi", format!("#!/bin/sh\necho '{answer}'"));
    let table = rig.testrig(["snapshot", "--local", "--format", "table"]).finish();
    assert_eq!(table_value(&table, "GPU.smi.driver"), "570.10");
    assert!(!table.stdout.contains("/proc/sys/net/"));
}

#[test]
#[ignore = "needs cluster"]
fn a_clusters_snapshot_goes_through_a_config_map_to_a_report_in_another() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let at = |name| format!("cm://{}/{name}", rig.namespace().name());
    rig.testrig(["snapshot", "-o", &at("snapshot")]).finish().assert_code(0);
    rig.assert_nothing_left();

    let version = rig.namespace().list("nodes")[0]["status"]["nodeInfo"]["kubeletVersion"].clone();
    let recipe = format!(
        "constraints:
- {{name: K8s.server.version, value: {version}}}
- {{name: K8s.node.operating-system, value: linux}}
- {{name: NodeTopology.summary.node-count, value: '>= 1'}}
- {{name: OS.release.ID, value: '!= none'}}
- {{name: OS.sysctl./proc/sys/kernel/ostype, value: Linux}}"
    );
    rig.write("anything.yaml", recipe);
    rig.namespace().kubectl(&[
        "create",
        "configmap",
        "recipe",
        "--from-literal=format=yaml",
        &format!("--from-file={}", rig.path("anything.yaml").display()),
    ]);
    let flags = ["-r", &at("recipe"), "-s", &at("snapshot"), "-o", &at("report")];
    rig.testrig(["validate", "--phase", "readiness"]).args(flags).finish().assert_code(0);
    let report = rig.namespace().get("configmap/report");
    let report = Ctrf::parse(report["data"]["report.json"].as_str().unwrap());
    assert_eq!(report.json["results"]["summary"]["passed"], 5);

    rig.testrig(["validate", "-s", &at("absent")])
        .finish()
        .assert_code(2)
        .assert_stderr_has("absent");
}

#[test]
#[ignore = "needs cluster"]
fn what_a_namespace_forbids_is_reported_and_left_out() {
    let rig = Rig::with_image(Backend::Kubernetes);
    let label = "pod-security.kubernetes.io/enforce=restricted";
    rig.namespace().kubectl(&["label", "namespace", rig.namespace().name(), label]);
    let table = rig.testrig(["snapshot", "--format", "table"]).finish();
    table
        .assert_code(0)
        .assert_stderr_has("OS.release is left out")
        .assert_stderr_has("PodSecurity");
    assert_eq!(table_value(&table, "OS.sysctl./proc/sys/kernel/ostype"), "Linux");
    assert!(!table.stdout.contains("OS.release."));

    let nowhere = rig.testrig(["snapshot", "--node-selector", "no=such"]).finish();
    nowhere.assert_code(2).assert_stderr_has("--node-selector");
    rig.assert_nothing_left();
}

#[test]
fn an_input_comes_over_https_from_a_trusted_server_only() {
    let rig = Rig::local();
    rig.write("snapshot.yaml", SNAPSHOT);
    rig.write("recipe.yaml", "constraints: [{name: OS.release.ID, value: ubuntu}]");
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem \
                   -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=critical,CA:FALSE";
    assert!(rig.command("openssl").args(certify.split(' ')).output().unwrap().status.success());
    let serve = "s_server -accept 127.0.0.1:0 -cert cert.pem -key key.pem -WWW";
    let mut server = rig
        .command("openssl")
        .args(serve.split(' '))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let address =
        lines.find_map(|line| Some(line.ok()?.strip_prefix("ACCEPT ")?.to_owned())).unwrap();

    let url = format!("https://{address}/recipe.yaml?signature=hush");
    rig.write("recipe.yaml?signature=hush", rig.read("recipe.yaml"));
    let validate = || rig.testrig(["validate", "--no-cluster", "-s", "snapshot.yaml", "-r", &url]);
    let untrusted = validate().finish();
    let trusted = validate().env("SSL_CERT_FILE", rig.path("cert.pem")).with_ctrf().finish();
    server.kill().unwrap();
    server.wait().unwrap();

    untrusted.assert_code(2).assert_stderr_has("certificate");
    let report = trusted.assert_code(0).ctrf();
    report.assert_entry("OS.release.ID", "passed", "");
    assert!(!format!("{}{}", untrusted.stderr, report.json).contains("hush"));
}

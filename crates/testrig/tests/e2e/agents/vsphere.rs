use serde_json::{Value, json};
use testrig_testkit::{Rig, Signal, settings};

use super::api_server::{self, ApiServer, objects};
use super::front::CERTIFICATE;
use super::moto::{self, rig_in};
use super::sonobuoy::hand_back;
use super::stand_ins::{held_by, rig_with};
use super::steps::{Steps, decode};

/// Machines that are not the agent's, though their names begin like its own.
const OTHERS: [&str; 3] = ["golden", "vms-1-1", "vms-db"];

fn vcenter() -> Rig {
    with_vcenter(rig_with(&["govc", "sonobuoy"]))
}

/// `more`, with the fields that say where machines go and what they boot.
pub fn in_vcenter(more: Value) -> Value {
    let mut config = json!({
        "vcenterHostUrl": "vcenter.invalid", "vcenterDatacenter": "dc", "vcenterDatastore": "ds",
        "vcenterNetwork": "lan", "vcenterResourcePool": "pool", "vcenterWorkloadFolder": "folder",
        "ovaName": "node.ova", "tufRepo": {"metadataUrl": "file:///metadata", "targetsUrl": "file:///targets"},
    });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config
}

pub fn with_vcenter(rig: Rig) -> Rig {
    for name in OTHERS {
        rig.write(format!("stand-ins/govc/{name}/place"), "");
    }
    for folder in ["roles/vsphereCredentials", "secrets/vsphere"] {
        rig.write(format!("{folder}/username"), "admin");
        rig.write(format!("{folder}/password"), "vsphere-password\n");
    }
    rig.write("node.ova", "");
    rig
}

#[test]
#[ignore = "needs node, moto"]
fn machines_join_a_cluster_and_systems_manager_and_leave_nothing_in_them() {
    let mut rig = with_vcenter(rig_in("us-east-2", &["govc", "tuftool"]));
    rig.set_env("TESTRIG_EXPIRES", "2030-01-02T03:04:05Z");
    let cluster = ApiServer::lease(&mut rig);
    let before = api_server::holdings(&rig);
    let config = in_vcenter(json!({
        "customUserData": "settings.motd = 'hello'",
        "cluster": {"name": "c", "controlPlaneEndpointIp": "192.0.2.1", "kubeconfigBase64": cluster.kubeconfig},
    }));
    let machines = Steps::new(&rig, "vsphere-vm", "vms", config);

    let outputs = machines.create();
    assert_eq!(outputs["names"], json!(["vms-1", "vms-2"]));
    assert_eq!(outputs["addresses"], json!(["127.0.0.1", "127.0.0.2"]));
    let property = |path: &str| rig.read(format!("stand-ins/govc/{path}"));
    assert!(property("vms-template/options").contains(r#""Network":"lan""#));
    assert_eq!(property("vms-2/place"), "dc ds pool folder\n");
    assert_eq!(property("vms-2/guestinfo.userdata.encoding"), "base64\n");
    assert_eq!(outputs["instanceIds"], json!(["mi-1", "mi-2"]));
    assert_eq!(property("vms-2/network"), "lan\n");
    assert_eq!(
        property("vms-2/annotation"),
        "testrig.dev/expires=2030-01-02T03:04:05Z testrig.dev/id=vms\n"
    );
    let secret = objects(&rig, "/api/v1/namespaces/kube-system/secrets")[0].take();
    let token =
        ["token-id", "token-secret"].map(|key| decode(secret["data"][key].as_str().unwrap()));
    assert_eq!(token.each_ref().map(String::len), [6, 16]);
    assert_eq!(secret["metadata"]["name"], format!("bootstrap-token-{}", token[0]));
    assert_eq!(secret["metadata"]["labels"], json!({"testrig.dev/id": "vms"}));
    let mut settings: Value =
        toml::from_str(&decode(&property("vms-2/guestinfo.userdata"))).unwrap();
    let containers = settings["settings"].as_object_mut().unwrap().remove("host-containers");
    assert_eq!(containers.unwrap()["control"]["enabled"], true);
    let kubernetes = json!({
        "api-server": "https://192.0.2.1:6443", "bootstrap-token": token.join("."),
        "cluster-certificate": CERTIFICATE, "cluster-dns-ip": "10.96.0.10", "cluster-name": "c",
        "node-labels": {"testrig.dev/id": "vms"},
    });
    assert_eq!(settings, json!({"settings": {"motd": "hello", "kubernetes": kubernetes}}));
    assert!(!rig.read("stand-ins/calls").contains(&property("vms-2/guestinfo.userdata")));

    machines.destroy_twice();
    assert_eq!(held_by(&rig, "govc"), OTHERS);
    assert_eq!(api_server::holdings(&rig), before);
    assert_eq!([held_by(&rig, "ssm"), moto::holdings(&rig, "vms", &["roles"])].concat(), [""; 0]);
    assert!(!rig.path("1.root.json").exists());

    rig.write("stand-ins/not-ready-vms-2", "");
    let is_waiting = || rig.read("vms/progress").contains("no Node is Ready");
    let late = machines.interrupt("create", Signal::TERM, is_waiting);
    late.assert_code(1).assert_stderr_has("(no Node is Ready for vms-2 at 127.0.0.2)");
    assert!(machines.diagnose().contains("== nodes.txt: 1 of 2 show trouble\nvms-2  NotReady"));
    machines.destroy();
}

#[test]
fn a_destroy_in_another_vcenter_fails_and_the_memo_of_release_0_1_1_still_serves() {
    let mut rig = vcenter();
    rig.set_env("GOVC_URL", "vcenter.invalid");
    let machines =
        Steps::new(&rig, "vsphere-vm", "vms", json!({"template": "golden", "vmCount": 1}));
    machines.create();
    let elsewhere =
        machines.step("destroy").env("GOVC_URL", "https://me:hunter2@other.invalid/sdk").finish();
    elsewhere
        .assert_code(1)
        .assert_stderr_has("vcenter.invalid, but GOVC_URL now names other.invalid");
    rig.write(
        "vms/outputs",
        json!({"testrigMemo": ["vms-1"], "names": ["vms-1"], "addresses": ["a"]}).to_string(),
    );
    machines.destroy();
    assert_eq!(held_by(&rig, "govc"), OTHERS);
}

#[test]
fn a_create_that_is_killed_or_fails_leaves_only_the_users_template() {
    let rig = vcenter();
    let config = json!({"vcenterHostUrl": "vcenter.invalid", "template": "golden", "vmCount": 1});
    let machines = Steps::new(&rig, "vsphere-vm", "vms", config);
    machines.kill_create_at("clone");
    assert!(held_by(&rig, "govc").contains(&"vms-1".into()));
    machines.lose_outputs();
    machines.destroy();
    assert_eq!(held_by(&rig, "govc"), OTHERS);

    rig.write("stand-ins/no-dhcp", "");
    machines.step("create").finish().assert_code(1).assert_stderr_has("vms-1 got no IP address");
    assert!(machines.diagnose().contains("Name: vms-1"));
    assert_eq!(rig.read("vms/results/vms-1.png"), "PNG\n");
    machines.destroy();
    assert_eq!(held_by(&rig, "govc"), OTHERS);
}

#[test]
fn a_wrong_password_fails_the_create_and_owes_nothing() {
    let rig = vcenter();
    rig.write("roles/vsphereCredentials/password", "wrong");
    let config = json!({"vcenterHostUrl": "vcenter.invalid", "template": "golden"});
    let machines = Steps::new(&rig, "vsphere-vm", "vms", config);
    machines.step("create").finish().assert_code(1).assert_stderr_has("incorrect user name");
    machines.destroy();
}

#[test]
#[ignore = "needs node, moto"]
fn the_example_runs() {
    let mut rig = vcenter();
    let cluster = ApiServer::lease(&mut rig);
    let before = api_server::holdings(&rig);
    rig.write("secrets/workload-cluster/kubeconfig", decode(&cluster.kubeconfig));
    hand_back(&rig, 1, &[("[It] pods run", "")]);
    let run = (rig.run_path(settings::checkout("examples/vsphere.yaml")))
        .args(["--secrets-dir", "secrets", "--param", "vcenter=vcenter.invalid", "--param"])
        .arg(format!("ova={}", rig.path("node.ova").display()))
        .finish();
    run.assert_code(0).ctrf().assert_statuses(&[("quick", "passed"), ("[It] pods run", "passed")]);
    assert_eq!(rig.read("stand-ins/sonobuoy-kubeconfig"), decode(&cluster.kubeconfig));
    assert_eq!(api_server::holdings(&rig), before);
    assert_eq!(held_by(&rig, "govc"), OTHERS);
}

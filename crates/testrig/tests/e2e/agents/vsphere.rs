use serde_json::{Value, json};
use testrig_testkit::{Rig, settings};

use super::api_server::{ApiServer, CERTIFICATE, DNS_ADDRESS};
use super::sonobuoy::hand_back;
use super::stand_ins::{held_by, rig_with};
use super::steps::{Steps, decode, encode};

/// Machines that are not the agent's, though their names begin like its own.
const OTHERS: [&str; 3] = ["golden", "vms-1-1", "vms-db"];

fn vcenter() -> Rig {
    let rig = rig_with(&["govc", "sonobuoy"]);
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
fn machines_join_a_cluster_and_leave_nothing_in_it() {
    let (rig, cluster) = (vcenter(), ApiServer::start());
    let config = json!({
        "vcenterHostUrl": "vcenter.invalid", "vcenterDatacenter": "dc", "vcenterDatastore": "ds",
        "vcenterNetwork": "lan", "vcenterResourcePool": "pool", "vcenterWorkloadFolder": "folder",
        "ova": "node.ova", "customUserData": "settings.motd = 'hello'",
        "cluster": {"name": "c", "controlPlaneEndpointIp": "192.0.2.1", "kubeconfigBase64": encode(&cluster.kubeconfig)},
    });
    let machines = Steps::new(&rig, "vsphere-vm", "vms", config);

    let outputs = machines.create();
    assert_eq!(outputs["names"], json!(["vms-1", "vms-2"]));
    assert_eq!(outputs["addresses"], json!(["127.0.0.1", "127.0.0.2"]));
    let property = |path: &str| rig.read(format!("stand-ins/govc/{path}"));
    assert!(property("vms-template/options").contains(r#""Network":"lan""#));
    assert_eq!(property("vms-2/place"), "dc ds pool folder\n");
    assert_eq!(property("vms-2/guestinfo.userdata.encoding"), "base64\n");
    let secret = cluster.changes()[0].1.clone();
    let token = ["token-id", "token-secret"].map(|key| secret["stringData"][key].as_str().unwrap());
    assert_eq!(token.map(str::len), [6, 16]);
    assert_eq!(secret["metadata"]["name"], format!("bootstrap-token-{}", token[0]));
    assert_eq!(secret["metadata"]["labels"], json!({"testrig.dev/id": "vms"}));
    let settings: Value = toml::from_str(&decode(&property("vms-2/guestinfo.userdata"))).unwrap();
    let kubernetes = json!({
        "api-server": "https://192.0.2.1:6443", "bootstrap-token": token.join("."),
        "cluster-certificate": CERTIFICATE, "cluster-dns-ip": DNS_ADDRESS, "cluster-name": "c",
        "node-labels": {"testrig.dev/id": "vms"},
    });
    assert_eq!(settings, json!({"settings": {"motd": "hello", "kubernetes": kubernetes}}));
    assert!(!rig.read("stand-ins/calls").contains(&property("vms-2/guestinfo.userdata")));

    machines.destroy_twice();
    assert_eq!(held_by(&rig, "govc"), OTHERS);
    for (change, kind) in cluster.changes()[1..3].iter().zip(["kube-system/secrets", "v1/nodes"]) {
        let only_ours = format!("{kind}?&labelSelector=testrig.dev%2Fid%3Dvms");
        assert!(change.0.starts_with("DELETE") && change.0.ends_with(&only_ours), "{change:?}");
    }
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
fn the_example_runs() {
    let (rig, cluster) = (vcenter(), ApiServer::start());
    rig.write("secrets/workload-cluster/kubeconfig", &cluster.kubeconfig);
    hand_back(&rig, 1, &[("[It] pods run", "")]);
    let run = (rig.run_path(settings::checkout("examples/vsphere.yaml")))
        .args(["--secrets-dir", "secrets", "--param", "vcenter=vcenter.invalid", "--param"])
        .arg(format!("ova={}", rig.path("node.ova").display()))
        .finish();
    run.assert_code(0).ctrf().assert_statuses(&[("quick", "passed"), ("[It] pods run", "passed")]);
    assert_eq!(rig.read("stand-ins/sonobuoy-kubeconfig"), cluster.kubeconfig);
    assert_eq!(cluster.changes().len(), 3);
    assert_eq!(held_by(&rig, "govc"), OTHERS);
}

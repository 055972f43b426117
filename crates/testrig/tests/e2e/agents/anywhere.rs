//! The agents for EKS Anywhere, with a real API server as the management cluster.

use serde_json::{Value, json};
use testrig_testkit::{CommandExt, Signal};

use super::api_server::{self, ApiServer, objects};
use super::moto::{self, rig_in};
use super::stand_ins::{calls, held_by, helper, rig_with};
use super::steps::{Steps, encode};
use super::vsphere::{in_vcenter, with_vcenter};

pub fn on_vsphere(management: &ApiServer) -> Value {
    in_vcenter(json!({
        "name": "c", "controlPlaneEndpointIp": "192.0.2.1", "version": "v1.30",
        "mgmtClusterKubeconfigBase64": management.kubeconfig, "eksAReleaseManifestUrl": "file:///manifest",
    }))
}

pub fn on_metal(management: &ApiServer) -> Value {
    let object = |kind, spec| {
        format!(
            "---\napiVersion: anywhere.eks.amazonaws.com/v1alpha1\nkind: {kind}\nmetadata: {{name: c}}\nspec: {spec}\n"
        )
    };
    let cluster =
        object("Cluster", "{kubernetesVersion: 1.30, managementCluster: {name: management}}");
    let config = cluster
        + (object("TinkerbellDatacenterConfig", "{}")
            + object("TinkerbellMachineConfig", "{}").as_str())
        .as_str();
    json!({
        "mgmtClusterKubeconfigBase64": management.kubeconfig, "clusterConfigBase64": encode(&config),
        "hardwareCsvBase64": encode("hostname,bmc_password\na,hunter2\n"),
        "customUserData": "settings.motd = \"it's $(mine)\"",
    })
}

#[test]
#[ignore = "needs node, moto"]
fn a_vsphere_cluster_is_made_without_workers_borrowed_and_removed_half_made() {
    let mut rig = with_vcenter(rig_with(&["eksctl", "govc", "tuftool"]));
    let management = ApiServer::lease(&mut rig);
    rig.write("stand-ins/govc/c-2-of-another-cluster/place", "");
    let holdings = || [api_server::holdings(&rig), held_by(&rig, "govc")].concat();
    let (before, mut config) = (holdings(), on_vsphere(&management));
    let cluster = Steps::new(&rig, "vsphere-cluster", "own", config.clone());
    cluster
        .step("create")
        .finish()
        .assert_code(0)
        .assert_stdout_has("`eksAReleaseManifestUrl` is ignored");
    let outputs = cluster.outputs();
    assert_eq!(
        [&outputs["clusterName"], &outputs["endpoint"], &outputs["encodedKubeconfig"]],
        ["c", "192.0.2.1", &management.kubeconfig]
    );
    assert_eq!(objects(&rig, "MachineDeployment")[0]["spec"]["replicas"], 0);
    assert_eq!(objects(&rig, "Cluster")[0]["spec"]["managementCluster"]["name"], "management");
    assert_eq!(objects(&rig, "VSphereDatacenterConfig")[0]["spec"]["thumbprint"], "AA:BB:CC");

    let standing = holdings();
    let clash = Steps::new(&rig, "vsphere-cluster", "clash", config.clone());
    clash.step("create").finish().assert_code(1).assert_stderr_has("the cluster c already exists");
    config["creationPolicy"] = "ifNotExists".into();
    let borrowed = Steps::new(&rig, "vsphere-cluster", "borrowed", config);
    assert_eq!(borrowed.create()["encodedKubeconfig"], management.kubeconfig);
    borrowed.lose_outputs();
    borrowed.destroy();
    assert_eq!(holdings(), standing);
    cluster.lose_outputs();
    cluster.destroy_twice();
    assert_eq!((holdings(), calls(&rig, "eksctl anywhere delete").len()), (before.clone(), 1));

    rig.write("stand-ins/no-control-plane", "");
    cluster.lose_outputs();
    cluster
        .step("create")
        .finish()
        .assert_code(1)
        .assert_stderr_has("the control plane never came up");
    let diagnose = cluster.step("diagnose").finish();
    diagnose
        .assert_stdout_has("Name: c-x7k2p")
        .assert_stderr_has("no Secret eksa-system/c-kubeconfig");
    cluster.destroy();
    // No controller is there to collect this one.
    assert_eq!(
        Vec::from_iter(holdings().into_iter().filter(|it| it != "VSphereVM c-x7k2p")),
        before
    );
}

#[test]
#[ignore = "needs node, moto"]
fn a_metal_cluster_registers_its_machines_and_leaves_what_was_there() {
    let mut rig = rig_in("us-east-2", &["eksctl", "ssh"]);
    let management = ApiServer::lease(&mut rig);
    helper(&rig, "cluster").args(["add", "TinkerbellDatacenterConfig", "c"]).read().unwrap();
    let holdings = || {
        [api_server::holdings(&rig), held_by(&rig, "ssm"), moto::holdings(&rig, "rack", &["roles"])]
            .concat()
    };
    let before = holdings();
    rig.write("stand-ins/ssh-is-not-up", "");
    let cluster = Steps::new(&rig, "metal-cluster", "rack", on_metal(&management));
    assert_eq!(cluster.create()["instanceIds"], json!(["mi-5"]));
    assert_eq!(objects(&rig, "Cluster")[0]["spec"]["kubernetesVersion"], "1.30");
    assert!(rig.read("stand-ins/eksctl/hardware.csv").contains("hunter2"));
    assert!(calls(&rig, "eksctl")[0].ends_with("--skip-ip-check"));
    let settings: Value = serde_json::from_str(&rig.read("stand-ins/ssh/127.0.0.5")).unwrap();
    assert_eq!(settings["motd"], "it's $(mine)");
    assert!(
        !rig.read("stand-ins/calls")
            .contains(settings["host-containers"]["control"]["user-data"].as_str().unwrap())
    );
    cluster.lose_outputs();
    cluster.destroy_twice();
    assert_eq!(holdings(), before);

    rig.write("stand-ins/not-ready-c-control", "");
    let late = cluster
        .interrupt("create", Signal::TERM, || rig.read("rack/progress").contains("not Ready"));
    late.assert_code(1).assert_stderr_has("not Ready are c-control");
    assert!(cluster.diagnose().contains("c-control  NotReady"));
}

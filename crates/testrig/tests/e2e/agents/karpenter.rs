use serde_json::{Value, json};
use testrig_testkit::Rig;

use super::api_server::{self, ApiServer, objects};
use super::moto::{self, AMI, add_eks_cluster, aws, rig_in};
use super::stand_ins::held_by;
use super::steps::Steps;

/// The configuration for a new cluster in the rig's region.
pub fn on_new_cluster(rig: &Rig) -> Value {
    json!({"clusterName": "c", "nodeAmi": AMI, "subnetIds": [add_eks_cluster(rig, "c")], "clusterSg": "sg-1"})
}

pub fn holdings(rig: &Rig, id: &str) -> Vec<String> {
    let kinds = ["instances", "templates", "stacks", "roles", "profiles", "providers"];
    [api_server::holdings(rig), held_by(rig, "helm"), moto::holdings(rig, id, &kinds)].concat()
}

#[test]
#[ignore = "needs node, moto"]
fn karpenter_gets_its_fields_removes_its_own_node_and_leaves_a_provider_that_was_there() {
    let mut rig = rig_in("ca-central-1", &["eksctl", "helm"]);
    let _cluster = ApiServer::lease(&mut rig);
    let mut config = on_new_cluster(&rig);
    let issuer = aws(&rig, "eks describe-cluster --name c --query cluster.identity.oidc.issuer");
    aws(&rig, &format!("iam create-open-id-connect-provider --url {}", issuer.as_str().unwrap()));
    config["customUserData"] = "settings.motd = 'hello'".into();
    config["instanceTypes"] = json!(["c5.large"]);
    config["deviceMappings"] = json!([{"name": "/dev/xvdb", "volumeType": "gp3", "volumeSize": 20, "deleteOnTermination": true}]);
    let before = holdings(&rig, "pooled");
    let nodes = Steps::new(&rig, "aws-karpenter", "pooled", config.clone());
    nodes.create();

    let class = objects(&rig, "EC2NodeClass")[0]["spec"].take();
    assert_eq!(class["subnetSelectorTerms"], json!([{"id": config["subnetIds"][0]}]));
    assert_eq!(
        (&class["securityGroupSelectorTerms"], &class["tags"]),
        (&json!([{"id": "sg-1"}]), &json!({"testrig.dev/id": "pooled"}))
    );
    assert_eq!(class["userData"], "[settings]\nmotd = \"hello\"\n");
    assert_eq!(class["blockDeviceMappings"][0]["ebs"]["volumeSize"], "20Gi");
    assert!(objects(&rig, "NodePool").to_string().contains(r#"["c5.large"]"#));
    assert!(rig.read("stand-ins/eksctl/node-group.json").contains("NoSchedule"));
    let second = Steps::new(&rig, "aws-karpenter", "second", config);
    second.step("create").finish().assert_code(1).assert_stderr_has("already has a Karpenter");
    assert!(nodes.diagnose().contains("== console/i-"));

    nodes.lose_outputs();
    nodes.destroy();
    assert!(rig.path("stand-ins/karpenter-cleaned-up").exists());
    assert_eq!(holdings(&rig, "pooled"), before);

    rig.write("stand-ins/other-ami", "");
    nodes
        .step("create")
        .finish()
        .assert_code(1)
        .assert_stderr_has("runs ami-87654321, not ami-12345678");
}

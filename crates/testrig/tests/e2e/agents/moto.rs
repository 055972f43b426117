//! One moto server for all tests, each of which has a region to itself.

use std::sync::LazyLock;

use serde_json::Value;
use testrig_testkit::{CommandExt, Rig};

use super::server::Server;
use super::stand_ins::{rig_with, source};

pub const ACCESS_KEY: &str = "AKIAFROMTHESECRET000";

pub const AMI: &str = "ami-12345678";
pub const ROLE: &str = "arn:aws:iam::123456789012:role/tests";

static MOTO: LazyLock<Server> = LazyLock::new(|| serve("serial_moto.py"));
static COMMAND: LazyLock<Server> = LazyLock::new(|| serve("aws_server.py"));

fn serve(script: &str) -> Server {
    // Another tool's Python may come first on PATH.
    let python_of_aws = r#"exec "$(dirname "$(command -v aws)")/python3" "$0""#;
    Server::start(&["sh", "-c", python_of_aws, source(script).to_str().unwrap()], "Running on ")
}

/// A rig whose every AWS call goes to moto, with credentials in the environment, in the role
/// `awsCredentials` and in the Secret `aws`.
pub fn rig_in(region: &str, stand_ins: &[&str]) -> Rig {
    let mut rig = rig_with(&[stand_ins, &["aws"]].concat());
    rig.set_env("REAL_AWS", source("real-aws"));
    rig.set_env("AWS_SERVER_PORT", &COMMAND.address);
    rig.set_env("AWS_ENDPOINT_URL", &MOTO.address);
    rig.set_env("AWS_DEFAULT_REGION", region);
    rig.write("region", region);
    rig.set_env("AWS_ACCESS_KEY_ID", "ambient");
    rig.set_env("AWS_SECRET_ACCESS_KEY", "ambient");
    for folder in ["roles/awsCredentials", "secrets/aws"] {
        rig.write(format!("{folder}/access-key-id"), format!("{ACCESS_KEY}\n"));
        rig.write(format!("{folder}/secret-access-key"), "secret-for-moto\n");
    }
    rig
}

/// Runs the real `aws` with arguments that spaces separate.
#[track_caller]
pub fn aws(rig: &Rig, args: &str) -> Value {
    let reply = rig.command(source("real-aws")).args(args.split(' ')).read().unwrap();
    serde_json::from_str(&reply).unwrap_or_default()
}

/// What exists in the rig's region, of these kinds. Of IAM, which has no regions, only what has
/// `id` or the region in its name.
pub fn holdings(rig: &Rig, id: &str, kinds: &[&str]) -> Vec<String> {
    let mut all = Vec::new();
    for kind in kinds {
        let query = match *kind {
            "instances" => {
                "ec2 describe-instances --query Reservations[].Instances[]|[?State.Name!='terminated'].InstanceId"
            }
            "templates" => {
                "ec2 describe-launch-templates --query LaunchTemplates[].LaunchTemplateName"
            }
            "stacks" => {
                "cloudformation describe-stacks --query Stacks[?StackStatus!='DELETE_COMPLETE'].StackName"
            }
            "eks" => "eks list-clusters --query clusters",
            "ecs" => &format!(
                "ecs describe-clusters --clusters {id} --query clusters[?status!='INACTIVE'].clusterName"
            ),
            "roles" => {
                &format!("iam list-roles --query Roles[?contains(RoleName,'{id}')].RoleName")
            }
            "profiles" => &format!(
                "iam list-instance-profiles --query InstanceProfiles[?contains(Arn,'{id}')].Arn"
            ),
            "providers" => {
                let region = rig.read("region");
                &format!(
                    "iam list-open-id-connect-providers --query OpenIDConnectProviderList[?contains(Arn,'{region}')].Arn"
                )
            }
            other => panic!("{other} is not a kind"),
        };
        all.extend(aws(rig, query).as_array().unwrap().iter().map(|it| format!("{kind} {it}")));
    }
    all
}

/// An EKS cluster that no agent made. Gives its subnet.
pub fn add_eks_cluster(rig: &Rig, name: &str) -> Value {
    let subnet = aws(rig, "ec2 describe-subnets --query Subnets[0].SubnetId");
    let network = serde_json::json!({"subnetIds": [subnet]});
    aws(
        rig,
        &format!(
            "eks create-cluster --name {name} --role-arn {ROLE} --resources-vpc-config {network}"
        ),
    );
    subnet
}

pub fn endpoint() -> &'static str {
    &MOTO.address
}

//! The AWS agents, with the real `aws` command against moto. Every call takes most of a second, so
//! each test covers several cases.

use serde_json::{Value, json};
use testrig_testkit::{Rig, Signal, settings};

use super::moto::{ACCESS_KEY, aws, rig_in};
use super::sonobuoy::hand_back;
use super::stand_ins::{calls, held_by};
use super::steps::{Steps, decode, encode};

const ROLE: &str = "arn:aws:iam::123456789012:role/tests";
const AMI: &str = "ami-12345678";

fn live_instances(rig: &Rig) -> Value {
    let filter = "--filters Name=instance-state-name,Values=pending,running";
    aws(rig, &format!("ec2 describe-instances {filter} --query Reservations[].Instances[]"))
}

fn user_data(rig: &Rig, instance: &Value) -> Value {
    let id = instance["InstanceId"].as_str().unwrap();
    let reply = aws(
        rig,
        &format!("ec2 describe-instance-attribute --attribute userData --instance-id {id}"),
    );
    toml::from_str(&decode(reply["UserData"]["Value"].as_str().unwrap())).unwrap()
}

fn live_stacks(rig: &Rig) -> Value {
    aws(
        rig,
        "cloudformation describe-stacks --query Stacks[?StackStatus!='DELETE_COMPLETE'].StackName",
    )
}

fn ecs_status(rig: &Rig, clusters: &str) -> Value {
    aws(rig, &format!("ecs describe-clusters --query clusters[].status --clusters {clusters}"))
}

fn assert_no_iam_left(rig: &Rig, id: &str) {
    for list in ["iam list-roles", "iam list-instance-profiles"] {
        assert!(!aws(rig, list).to_string().contains(id), "{list} still has {id}");
    }
}

/// Does what the ECS agent on an instance would.
fn join_ecs(rig: &Rig, cluster: &str, instance: &Value) {
    let identity = json!({"instanceId": instance["InstanceId"]});
    aws(
        rig,
        &format!(
            "ecs register-container-instance --cluster {cluster} --instance-identity-document {identity}"
        ),
    );
}

#[test]
#[ignore = "needs moto"]
fn ec2_tries_the_next_type_and_a_killed_launch_is_found_by_its_tag() {
    let rig = rig_in("us-east-2", &[]);
    let other =
        aws(&rig, &format!("ec2 run-instances --image-id {AMI} --query Instances[0].InstanceId"));
    let config =
        json!({"nodeAmi": AMI, "instanceTypes": ["c5.large", "m5.large"], "assumeRole": ROLE});
    let nodes = Steps::new(&rig, "aws-ec2", "nodes", config);
    let full =
        "An error occurred (InsufficientInstanceCapacity) when calling the RunInstances operation";
    rig.write("stand-ins/fail-at-run-instances", full);
    nodes.kill_create_at("run-instances");

    let instances = live_instances(&rig);
    let launched = instances.as_array().unwrap().iter().filter(|it| it["InstanceId"] != other);
    assert_eq!(Vec::from_iter(launched.map(|it| &it["InstanceType"])), ["m5.large"; 2]);
    let callers = rig.read("stand-ins/aws/callers");
    assert!(
        callers.starts_with(&format!("assume-role {ACCESS_KEY}\nget-caller-identity ASIA")),
        "{callers}"
    );

    assert_eq!(nodes.diagnose().matches("== console/i-").count(), 2);
    let id = instances[1]["InstanceId"].as_str().unwrap();
    assert!(rig.read(format!("nodes/results/console/{id}.log")).contains("Linux version"));

    let memo = nodes.outputs().to_string();
    rig.write("nodes/outputs", memo.replace("123456789012", "999999999999"));
    nodes.step("destroy").finish().assert_code(1).assert_stderr_has("AWS account 999999999999");
    rig.write("nodes/outputs", memo);
    // The memo's region wins over the one that is ambient by then.
    nodes.step("destroy").env("AWS_DEFAULT_REGION", "sa-east-1").finish().assert_code(0);
    let left = live_instances(&rig);
    assert_eq!((left.as_array().unwrap().len(), &left[0]["InstanceId"]), (1, &other));
    nodes.destroy();
}

#[test]
#[ignore = "needs moto"]
fn ecs_removes_a_killed_create_and_leaves_what_was_there() {
    let rig = rig_in("us-west-1", &[]);
    let killed = Steps::new(&rig, "aws-ecs", "killed-ecs", json!({}));
    killed.kill_create_at("create-instance-profile");
    killed.lose_outputs();
    killed.destroy_twice();
    assert_no_iam_left(&rig, killed.id);

    aws(&rig, "ecs create-cluster --cluster-name theirs");
    let profile = aws(&rig, "iam create-instance-profile --instance-profile-name theirs");
    let config = json!({"clusterName": "theirs", "iamInstanceProfileName": "theirs"});
    let borrowed = Steps::new(&rig, "aws-ecs", "borrowed", config);
    assert_eq!(borrowed.create()["iamInstanceProfileArn"], profile["InstanceProfile"]["Arn"]);
    borrowed.destroy();
    assert_eq!(ecs_status(&rig, "killed-ecs theirs"), json!(["INACTIVE", "ACTIVE"]));
    aws(&rig, "iam get-instance-profile --instance-profile-name theirs");
}

#[test]
#[ignore = "needs moto"]
fn ecs_tasks_that_cannot_be_placed_fail_and_cancelled_ones_are_stopped() {
    let rig = rig_in("eu-west-2", &[]);
    aws(&rig, "ecs create-cluster");
    join_ecs(
        &rig,
        "default",
        &aws(&rig, &format!("ec2 run-instances --image-id {AMI} --query Instances[0]")),
    );
    let container = json!([{"name": "app", "image": "app", "memory": 999_999}]);
    aws(
        &rig,
        &format!("ecs register-task-definition --family huge --container-definitions {container}"),
    );
    let huge =
        Steps::new(&rig, "ecs-task", "huge", json!({"taskDefinitionNameAndRevision": "huge:1"}));
    huge.step("test").finish().assert_code(1).assert_stderr_has("task 1: not placed");

    let cancelled = Steps::new(&rig, "ecs-task", "cancelled", json!({}));
    rig.write("stand-ins/pause-at-run-task", "");
    cancelled
        .interrupt("test", Signal::TERM, || rig.path("stand-ins/paused").exists())
        .assert_code(1);
    assert_eq!(aws(&rig, "ecs list-tasks --desired-status STOPPED --query length(taskArns)"), 1);
    let found = Steps::new(&rig, "aws-ecs", "found", json!({"clusterName": "default"})).diagnose();
    assert!(
        found.contains("ACTIVE  agent connected") && found.contains("The test was stopped"),
        "{found}"
    );
    let definitions = aws(&rig, "ecs list-task-definitions").to_string();
    assert!(definitions.contains("huge:1") && !definitions.contains("cancelled"), "{definitions}");

    let expired = Steps::new(&rig, "ecs-task", "expired", json!({}));
    for call in ["run-task", "list-tasks", "deregister-task-definition"] {
        rig.write(format!("stand-ins/fail-at-{call}"), "the token has expired");
    }
    let step = expired.step("test").finish();
    step.assert_code(1).assert_stderr_has("`aws ecs run-task` failed");
    step.assert_stderr_has("tasks may still run").assert_stderr_has("expired:1\" may still exist");
}

#[test]
#[ignore = "needs moto"]
fn eks_removes_the_stack_of_a_killed_create() {
    let rig = rig_in("eu-west-1", &["eksctl"]);
    let given = "kind: ClusterConfig\nmetadata: {name: given, region: eu-west-1, tags: {team: a}}";
    let config = json!({"encodedConfig": encode(given), "version": "v1.33.1", "zones": ["a", "b"]});
    let cluster = Steps::new(&rig, "aws-eks", "killed-eks", config);
    cluster.kill_create_at("stack");
    assert_eq!(live_stacks(&rig), json!(["eksctl-given-cluster"]));
    let tags = json!({"team": "a", "testrig.dev/id": "killed-eks"});
    let metadata = json!({"name": "given", "region": "eu-west-1", "version": "1.33", "tags": tags});
    assert_eq!(
        serde_json::from_str::<Value>(&rig.read("stand-ins/eksctl/config.json")).unwrap(),
        json!({
            "apiVersion": "eksctl.io/v1alpha5", "kind": "ClusterConfig",
            "metadata": metadata, "availabilityZones": ["a", "b"],
        })
    );
    assert!(cluster.diagnose().contains("eksctl-given-cluster.txt\nCREATE_COMPLETE"));
    cluster.lose_outputs();
    cluster.destroy_twice();
    assert_eq!(live_stacks(&rig), json!([]));
}

#[test]
#[ignore = "needs moto"]
fn eks_follows_the_creation_policy_and_leaves_a_cluster_that_was_there() {
    let rig = rig_in("eu-west-3", &["eksctl"]);
    let subnet = aws(&rig, "ec2 describe-subnets --query Subnets[0].SubnetId");
    let network = json!({"subnetIds": [subnet]});
    aws(
        &rig,
        &format!(
            "eks create-cluster --name theirs --role-arn {ROLE} --resources-vpc-config {network}"
        ),
    );
    let cluster = |id, name, policy| {
        Steps::new(&rig, "aws-eks", id, json!({"clusterName": name, "creationPolicy": policy}))
    };

    for (refused, message) in [
        (cluster("clash", "theirs", "create"), "theirs already exists"),
        (cluster("absent", "absent", "never"), "absent does not exist"),
    ] {
        refused.step("create").finish().assert_code(1).assert_stderr_has(message);
        refused.destroy();
    }
    let borrowed = cluster("borrowed", "theirs", "ifNotExists");
    assert_eq!(borrowed.create()["publicSubnetIds"], json!([subnet]));
    borrowed.destroy();
    assert_eq!(aws(&rig, "eks list-clusters")["clusters"], json!(["theirs"]));
    assert_eq!(calls(&rig, "eksctl"), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn the_eks_example_runs() {
    let rig = rig_in("us-west-2", &["eksctl", "sonobuoy"]);
    hand_back(&rig, 1, &[("[It] pods run", "")]);
    let run = (rig.run_path(settings::checkout("examples/eks.yaml")))
        .args(["--secrets-dir", "secrets", "--param", &format!("ami={AMI}")])
        .finish();
    run.assert_code(0).ctrf().assert_statuses(&[("quick", "passed"), ("[It] pods run", "passed")]);
    assert!(rig.read("stand-ins/sonobuoy-kubeconfig").contains("get-token"));
    assert_eq!(rig.read("stand-ins/sonobuoy-caller").trim(), ACCESS_KEY);

    let nodes = aws(&rig, "ec2 describe-instances --query Reservations[].Instances[]");
    let states = nodes.as_array().unwrap().iter().map(|node| &node["State"]["Name"]);
    assert_eq!(Vec::from_iter(states), ["terminated"; 2]);
    let joined = &user_data(&rig, &nodes[0])["settings"]["kubernetes"];
    let name = joined["cluster-name"].as_str().unwrap();
    assert!(calls(&rig, "eksctl delete")[0].contains(&format!("--name={name} ")));
    assert!(nodes[0]["Tags"].to_string().contains(&format!("kubernetes.io/cluster/{name}")));
    assert_eq!(joined["cluster-dns-ip"], "172.20.0.10");
    assert!(
        rig.read("stand-ins/sonobuoy-kubeconfig").contains(joined["api-server"].as_str().unwrap())
    );
    assert_eq!(aws(&rig, "eks list-clusters")["clusters"], json!([]));
    assert_eq!(live_stacks(&rig), json!([]));
    assert_eq!(held_by(&rig, "sonobuoy"), [""; 0]);
    assert!(
        !rig.path("../home/kubeconfig-was-edited").exists() && !rig.path("../home/.kube").exists()
    );
}

#[test]
#[ignore = "needs moto"]
fn the_ecs_example_runs() {
    let rig = rig_in("us-east-1", &[]);
    let mut run = (rig.run_path(settings::checkout("examples/ecs.yaml")))
        .args(["--secrets-dir", "secrets", "--param", &format!("ami={AMI}")])
        .spawn();
    let callers = rig.path("stand-ins/aws/callers");
    run.wait_until("the launch", |_| {
        std::fs::read_to_string(&callers).is_ok_and(|it| it.contains("describe-instances"))
    });
    let node = &live_instances(&rig)[0];
    let cluster = user_data(&rig, node)["settings"]["ecs"]["cluster"].as_str().unwrap().to_owned();
    assert!(node["IamInstanceProfile"]["Arn"].as_str().unwrap().ends_with(&cluster));
    join_ecs(&rig, &cluster, node);

    let report = run.finish().assert_code(0).ctrf();
    report.assert_statuses(&[("runs-tasks", "passed"), ("task 1", "passed"), ("task 2", "passed")]);
    assert_eq!(live_instances(&rig), json!([]));
    assert_eq!(ecs_status(&rig, &cluster), json!(["INACTIVE"]));
    assert_no_iam_left(&rig, &cluster);
}

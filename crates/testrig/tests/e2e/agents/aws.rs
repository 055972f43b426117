//! The AWS agents, with the real `aws` command against moto.

use serde_json::{Value, json};
use testrig_testkit::{Rig, Signal, settings};

use super::moto::{ACCESS_KEY, AMI, ROLE, add_eks_cluster, aws, holdings, rig_in};
use super::sonobuoy::hand_back;
use super::stand_ins::{calls, held_by};
use super::steps::{Steps, decode, encode};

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
pub fn join_ecs(rig: &Rig, cluster: &str, instance: &Value) {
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
    let mut rig = rig_in("us-east-2", &[]);
    rig.set_env("TESTRIG_EXPIRES", "2030-01-02T03:04:05Z");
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
    let expiry = json!({"Key": "testrig.dev/expires", "Value": "2030-01-02T03:04:05Z"});
    assert!(instances[1]["Tags"].as_array().unwrap().contains(&expiry));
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
    let elsewhere = nodes.step("destroy").env("AWS_ENDPOINT_URL_EC2", "file:///elsewhere").finish();
    elsewhere.assert_code(1).assert_stderr_has("set AWS_ENDPOINT_URL as it was");
    // The code is matched however much follows it, and a wait rides it out.
    let throttled = "An error occurred (RequestLimitExceeded) when calling it".to_owned()
        + "\nmore".repeat(9).as_str();
    rig.write("stand-ins/fail-at-terminate-instances", throttled);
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
    let attached = aws(&rig, "iam list-attached-role-policies --role-name killed-ecs");
    assert_eq!(attached["AttachedPolicies"][0]["PolicyName"], "AmazonSSMManagedInstanceCore");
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
    let subnet = add_eks_cluster(&rig, "theirs");
    let endpoint = super::moto::endpoint().to_owned() + "/";
    let cluster = |id, name, policy| {
        Steps::new(
            &rig,
            "aws-eks",
            id,
            json!({"clusterName": name, "creationPolicy": policy, "eksServiceEndpoint": endpoint}),
        )
    };

    for (refused, message) in [
        (cluster("clash", "theirs", "create"), "theirs already exists"),
        (cluster("absent", "absent", "never"), "absent does not exist"),
    ] {
        refused.step("create").finish().assert_code(1).assert_stderr_has(message);
        refused.destroy();
    }
    let borrowed = cluster("borrowed", "theirs", "ifNotExists");
    // moto leaves out the group that EKS makes for a cluster.
    let with_group =
        r#""$REAL_AWS" "$@" | sed 's/"subnetIds"/"clusterSecurityGroupId": "sg-1", &/'; exit"#;
    rig.write("stand-ins/before-describe-cluster", with_group);
    let outputs = borrowed.create();
    assert_eq!(
        (&outputs["publicSubnetIds"], &outputs["clusterSg"]),
        (&json!([subnet]), &json!("sg-1"))
    );
    assert_eq!(rig.read("stand-ins/aws/eks-endpoint").trim(), endpoint);
    borrowed.destroy();
    assert_eq!(aws(&rig, "eks list-clusters")["clusters"], json!(["theirs"]));
    assert_eq!(calls(&rig, "eksctl"), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn eks_quotes_a_failed_eksctl_and_finishes_its_deletion() {
    let rig = rig_in("eu-north-1", &["eksctl"]);
    let cluster = Steps::new(&rig, "aws-eks", "failing", json!({"clusterName": "c"}));
    let event = json!({"LogicalResourceId": "VPC", "ResourceStatus": "CREATE_FAILED", "ResourceStatusReason": "too many"});
    rig.write(
        "stand-ins/before-describe-stack-events",
        format!("echo '{}'; exit", json!({"StackEvents": [event]})),
    );
    let gives_up = rig.write("stand-ins/give-up-at-stack", "the stack rolled back");
    let create = cluster.step("create").finish();
    create
        .assert_code(1)
        .assert_stderr_has("[✖]  the stack rolled back")
        .assert_stderr_has("VPC: CREATE_FAILED: too many");
    cluster.destroy();
    std::fs::remove_file(gives_up).unwrap();

    rig.write("failing/outputs", "");
    let subnet = cluster.create()["publicSubnetIds"][0].as_str().unwrap().to_owned();
    let issuer = aws(&rig, "eks describe-cluster --name c --query cluster.identity.oidc.issuer");
    aws(&rig, &format!("iam create-open-id-connect-provider --url {}", issuer.as_str().unwrap()));
    let listener = "Protocol=TCP,LoadBalancerPort=80,InstancePort=80";
    let tag = "Key=kubernetes.io/cluster/c,Value=owned";
    aws(
        &rig,
        &format!(
            "elb create-load-balancer --load-balancer-name web --listeners {listener} --tags {tag}"
        ),
    );
    aws(&rig, &format!("ec2 create-network-interface --subnet-id {subnet}"));
    // As CloudFormation does while an interface holds a subnet.
    let is_held = format!(
        r#""$REAL_AWS" ec2 describe-network-interfaces --filters Name=subnet-id,Values={subnet} | grep -q eni-"#
    );
    rig.write(
        "stand-ins/before-delete-stack",
        format!(r#"if {is_held}; then touch "$state/held"; exit; fi; rm -f "$state/held""#),
    );
    let failed = r#"[ ! -e "$state/held" ] || { "$REAL_AWS" "$@" | sed s/CREATE_COMPLETE/DELETE_FAILED/; exit; }"#;
    rig.write("stand-ins/before-describe-stacks", failed);
    rig.write("stand-ins/give-up-at-deletion", "cannot reach the cluster");
    // The second no longer finds a cluster, and still looks.
    for _ in 0..2 {
        let destroy = cluster.step("destroy").finish();
        destroy
            .assert_code(1)
            .assert_stderr_has("cannot reach the cluster")
            .assert_stderr_has("load balancers web still exist");
    }
    assert_eq!(calls(&rig, "aws ec2 delete-network-interface").len(), 1);
    aws(&rig, "elb delete-load-balancer --load-balancer-name web");
    cluster.destroy();
    assert_eq!(holdings(&rig, "failing", &["stacks", "eks", "providers"]), [""; 0]);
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

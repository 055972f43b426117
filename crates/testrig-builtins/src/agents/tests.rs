//! What `plan` says of configurations.

use serde_json::{Value, json};

use super::find;

fn problems(agent: &str, config: Value) -> Vec<String> {
    let problems = (find(agent).unwrap().check)(&config, &|text| text.contains("${"));
    problems.into_iter().map(|problem| format!("{}: {}", problem.field, problem.message)).collect()
}

#[test]
fn only_what_the_platform_needs_is_required() {
    for agent in ["aws-eks", "aws-ecs", "ecs-task", "kind"] {
        assert_eq!(problems(agent, Value::Null), [""; 0], "{agent}");
    }
    for (agent, problem) in [
        ("aws-ec2", "nodeAmi: is required"),
        ("sonobuoy", "kubeconfigBase64: is required"),
        ("qemu", "disk: is required unless `kernel` is given"),
        ("opentofu", "directory: is required, or else `files`"),
        ("vsphere-vm", "ova: is required, or else `template`"),
    ] {
        assert_eq!(problems(agent, json!({})), [problem]);
    }
}

#[test]
fn every_fault_is_listed_under_its_field() {
    let config = json!({
        "nodeAmi": 7, "instanceCount": 0, "instanceType": "m5.large", "subnetIds": ["a", {}],
        "securityGroups": "sg-1", "clusterType": "eks", "clusterName": "c", "endpoint": "e",
        "customUserData": {"merge": {"encoded_userdata": "!"}},
    });
    let mut found = problems("aws-ec2", config);
    found.sort();
    let expected = [
        "certificate: is required to join an EKS cluster",
        "customUserData: must be base64",
        "instanceCount: must be a whole number from 1 to 1000",
        "instanceType: is not a known field; did you mean `instanceTypes`?",
        "nodeAmi: must be text; put it in quotes",
        "securityGroups: must be a list",
        "subnetIds.1: must be text",
    ];
    assert_eq!(found, expected);
}

#[test]
fn each_agent_refuses_its_own_mistakes() {
    let cluster = json!({"template": "t", "cluster": {"kubeconfigBase64": "e30=", "nme": "c"}});
    let lite = json!({"kubeconfigBase64": "e30=", "mode": "conformance-lite", "skip": "x"});
    for (agent, config, start) in [
        ("aws-eks", json!({"version": 1.30}), "version: must be text"),
        ("aws-eks", json!({"version": "latest"}), "version: must be a Kubernetes version"),
        ("aws-eks", json!({"encodedConfig": "WzFd"}), "encodedConfig: must hold one YAML"),
        (
            "aws-ecs",
            json!({"creationPolicy": "ifNotExist"}),
            "creationPolicy: is not a known value; did",
        ),
        ("aws-ec2", json!({"nodeAmi": "a", "clusterName": "c"}), "clusterType: is required"),
        ("ecs-task", json!({"taskCount": 1.5}), "taskCount: must be a whole number"),
        ("kind", json!({"config": "kind.yaml"}), "config: must hold one YAML document"),
        ("kind", json!(["workers"]), ": must be a map"),
        (
            "qemu",
            json!({"disk": "d", "forwardPorts": [70000]}),
            "forwardPorts.0: must be a whole number from 1 to 65535",
        ),
        ("qemu", json!({"disk": "d", "readyPattern": "("}), "readyPattern: must be a regular"),
        ("qemu", json!({"disk": "d", "initrd": "i"}), "kernel: is required"),
        (
            "opentofu",
            json!({"files": {"../main.tf": ""}}),
            "files: `../main.tf` must be a relative",
        ),
        ("opentofu", json!({"files": {"main.tf": []}}), "files.main.tf: must be text"),
        (
            "vsphere-vm",
            json!({"ova": "o", "template": "t"}),
            "template: cannot be given with `ova`",
        ),
        ("vsphere-vm", cluster, "cluster.nme: is not a known field; did you mean `name`?"),
        ("vsphere-vm", json!({"ovaName": "o"}), "tufRepo: is required"),
        (
            "vsphere-cluster",
            json!({"name": "c", "controlPlaneEndpointIp": "a", "creationPolicy": "never"}),
            "mgmtClusterKubeconfigBase64: is required unless",
        ),
        ("ecs-workload", json!({"tests": []}), "tests: must not be empty"),
        (
            "ecs-workload",
            json!({"tests": [{"name": "a", "image": "b", "gpu": "yes"}]}),
            "tests.0.gpu: must be `true` or `false`",
        ),
        (
            "k8s-workload",
            json!({"kubeconfigBase64": "e30=", "tests": []}),
            "tests: must not be empty",
        ),
        (
            "ecs-workload",
            json!({"tests": [{"name": "a", "image": "b"}, {"name": "a", "image": "c"}]}),
            "tests.1.name: is the name of an earlier",
        ),
        (
            "bottlerocket-migration",
            json!({"instanceIds": [], "migrateToVersion": "v1"}),
            "instanceIds: must not be empty",
        ),
        (
            "helm",
            json!({"kubeconfigBase64": "e30=", "chart": "c", "readyTimeout": "soon"}),
            "readyTimeout: must be a duration",
        ),
        (
            "sonobuoy",
            json!({"kubeconfigBase64": "e30=", "nonBlockingTaints": ["a=b:NoSchedule"]}),
            "nonBlockingTaints: must list only",
        ),
        ("sonobuoy", lite, "skip: cannot be given"),
    ] {
        let found = problems(agent, config);
        assert!(found.len() == 1 && found[0].starts_with(start), "{agent}: {found:?}");
    }
}

#[test]
fn a_template_may_stand_for_any_value() {
    let config = json!({
        "nodeAmi": "${a.b}", "instanceCount": "${a.b}", "subnetIds": "${a.b}",
        "securityGroups": ["${a.b}"], "clusterType": "${a.b}", "clusterName": "x-${a.b}",
        "customUserData": {"merge": {"encoded_userdata": "${a.b}"}},
    });
    assert_eq!(problems("aws-ec2", config), [""; 0]);
    assert_eq!(problems("sonobuoy", json!("${a.b}")), [""; 0]);
}

#[test]
fn parameters_may_give_numbers_as_text_and_leave_fields_empty() {
    let config = json!({"taskCount": "3", "assumeRole": null, "region": ""});
    assert_eq!(problems("ecs-task", config), [""; 0]);
    assert_eq!(problems("aws-ec2", json!({"nodeAmi": ""})), ["nodeAmi: is required"]);
}

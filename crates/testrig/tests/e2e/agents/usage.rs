//! What holds for `uses`, whichever agent it names.

use std::fs;

use serde_json::{Value, json};
use testrig_testkit::{Backend, Image, Rig, settings};

fn document(agent: &str, config: Value) -> String {
    let kind =
        if testrig_builtins::agents::find(agent).unwrap().is_test { "Test" } else { "Resource" };
    let mut spec = json!({"agent": {"uses": agent, "configuration": config}});
    if kind == "Resource" {
        // Otherwise it is created only for a test.
        spec["destructionPolicy"] = "onDeletion".into();
    }
    let all = json!({"apiVersion": "testrig.dev/v1", "kind": kind, "metadata": {"name": agent}, "spec": spec});
    format!("---\n{all}\n")
}

#[test]
fn plan_names_the_bad_field_of_every_agent() {
    let rig = Rig::local();
    let mistakes = [
        ("aws-eks", json!({"version": 1.30}), "version"),
        ("aws-ecs", json!({"clustreName": "a"}), "clustreName"),
        ("aws-ec2", json!({"instanceCount": 2}), "nodeAmi"),
        ("vsphere-vm", json!({"ova": "a", "cluster": {}}), "cluster.kubeconfigBase64"),
        ("kind", json!({"workers": "two"}), "workers"),
        ("qemu", json!({"disk": "a", "memory": "lots"}), "memory"),
        ("opentofu", json!({"directory": "a", "variables": []}), "variables"),
        ("sonobuoy", json!({"kubeconfigBase64": "e30=", "mode": "quik"}), "mode"),
        ("ecs-task", json!({"taskCount": 0}), "taskCount"),
    ];
    let documents = mistakes.iter().map(|(agent, config, _)| document(agent, config.clone()));
    rig.write("suite.yaml", String::from_iter(documents));
    let plan = rig.testrig(["plan", "suite.yaml"]).finish();
    for (_, _, field) in mistakes {
        plan.assert_code(2).assert_stderr_has(&format!("configuration.{field}"));
    }
}

#[test]
fn a_missing_tool_is_named_and_nothing_is_owed() {
    let mut rig = Rig::local();
    rig.set_env("PATH", rig.path("bin"));
    let agents = [
        ("aws-eks", json!({}), "create aws-eks", "`aws`"),
        ("aws-ecs", json!({}), "create aws-ecs", "`aws`"),
        ("aws-ec2", json!({"nodeAmi": "a"}), "create aws-ec2", "`aws`"),
        ("vsphere-vm", json!({"ova": "a"}), "create vsphere-vm", "`govc`"),
        ("kind", json!({}), "create kind", "`kind`"),
        ("qemu", json!({"disk": "a"}), "create qemu", "`qemu-system-"),
        ("opentofu", json!({"files": {}}), "create opentofu", "`tofu` or `terraform`"),
        ("sonobuoy", json!({"kubeconfigBase64": "e30="}), "sonobuoy", "`sonobuoy`"),
        ("ecs-task", json!({}), "ecs-task", "`aws`"),
    ];
    let documents = agents.iter().map(|(agent, config, ..)| document(agent, config.clone()));
    let report = rig.run(&String::from_iter(documents)).finish().assert_code(1).ctrf();
    for (_, _, entry, tool) in &agents {
        let message = report.message(entry);
        assert!(message.contains(tool) && message.contains("is not on PATH"), "{message}");
    }
    assert_eq!(report.entries().len(), agents.len());
    rig.testrig(["delete", "latest"]).finish().assert_code(0);
}

#[test]
#[ignore = "needs cluster"]
fn an_agent_finds_its_tool_in_the_steps_image() {
    let rig = Rig::on(Backend::Kubernetes);
    let stand_ins = settings::checkout("crates/testrig/tests/e2e/agents/stand-ins");
    let image =
        ["kind", "common.sh"].into_iter().fold(Image::busybox().user("1234"), |image, name| {
            image.copy(&stand_ins.join(name), &format!("/bin/{name}"))
        });
    let suite = r#"
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec:
  agent: {uses: kind, image: IMAGE, env: {STAND_INS: /tmp}}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: reads}
spec:
  agent:
    script: echo "$ENCODED"; echo "$ENCODED" | base64 -d | grep -q "kind-$NAME"
    env: {ENCODED: "${cluster.encodedKubeconfig}", NAME: "${cluster.clusterName}"}
"#;
    let report = rig.run(&suite.replace("IMAGE", &rig.load(image))).finish().assert_code(0).ctrf();
    // This is how the base64 of the stand-in's kubeconfig begins.
    assert!(!report.json.to_string().contains("Y3VycmVudC1jb250ZXh0"));
    rig.assert_nothing_left();
}

#[test]
fn the_docs_have_a_section_for_every_agent_that_names_all_its_fields() {
    let page = fs::read_to_string(settings::checkout("docs/built-in-agents.md")).unwrap();
    for agent in testrig_builtins::agents::all() {
        let section = page.split("\n## ").find(|it| it.starts_with(&format!("`{}`", agent.name)));
        let section = section.unwrap_or_else(|| panic!("{} has no section", agent.name));
        let unknown = (agent.check)(&json!({"no such field": 1}), &|_| false);
        let (_, fields) =
            unknown.iter().find_map(|it| it.message.split_once("use one of: ")).unwrap();
        for field in fields.split(", ") {
            assert!(section.contains(&format!("`{field}`")), "{} lacks {field}", agent.name);
        }
    }
}

//! Every agent for a Resource is killed after each of its outside calls in turn, and its destroy
//! must leave nothing. A call is one of a tool, or a request that changes something in a cluster.

use std::any::Any;
use std::fs;

use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig, Signal, settings};

use super::api_server::{self, ApiServer};
use super::moto::{self, AMI, rig_in};
use super::stand_ins::{held_by, rig_with, watch_real};
use super::steps::{Steps, in_cluster};
use super::vsphere::{in_vcenter, with_vcenter};
use super::{anywhere, front, helm, karpenter, opentofu, qemu};

type Holdings = Box<dyn Fn(&Rig, &str) -> Vec<String>>;

struct Subject {
    rig: Rig,
    id: &'static str,
    config: Value,
    /// Everything that it could have left, given its id.
    holdings: Holdings,
    _needs: Box<dyn Any>,
}

impl Subject {
    fn new(
        rig: Rig,
        id: &'static str,
        config: Value,
        holdings: impl Fn(&Rig, &str) -> Vec<String> + 'static,
    ) -> Self {
        Self { rig, id, config, holdings: Box::new(holdings), _needs: Box::new(()) }
    }

    fn in_aws(id: &'static str, config: Value, kinds: &'static [&'static str]) -> Self {
        Self::new(rig_in("ap-south-1", &["eksctl"]), id, config, move |rig, id| {
            moto::holdings(rig, id, kinds)
        })
    }

    /// It has a cluster, and machines in vCenter or Systems Manager.
    fn on_premises(id: &'static str, config: fn(&ApiServer) -> Value) -> Self {
        let mut rig = with_vcenter(rig_in("ap-south-1", &["eksctl", "govc", "ssh", "tuftool"]));
        let cluster = ApiServer::lease(&mut rig);
        let holdings = |rig: &Rig, id: &str| {
            [
                api_server::holdings(rig),
                held_by(rig, "govc"),
                held_by(rig, "ssm"),
                moto::holdings(rig, id, &["roles"]),
            ]
            .concat()
        };
        Self::new(rig, id, config(&cluster), holdings).needing(cluster)
    }

    fn needing(self, needs: impl Any) -> Self {
        Self { _needs: Box::new(needs), ..self }
    }
}

fn subject(agent: &str) -> Subject {
    match agent {
        "aws-ec2" => Subject::in_aws(
            "cut-ec2",
            json!({"nodeAmi": AMI, "instanceTypes": ["m5.large"]}),
            &["instances"],
        ),
        "aws-ecs" => Subject::in_aws("cut-ecs", json!({}), &["ecs", "roles", "profiles"]),
        "aws-eks" => Subject::in_aws("cut-eks", json!({}), &["eks", "stacks"]),
        "aws-karpenter" => {
            let mut rig = rig_in("ap-southeast-1", &["eksctl", "helm"]);
            let cluster = ApiServer::lease(&mut rig);
            // So that all the removal is the agent's own.
            rig.write("stand-ins/karpenter-crashes", "");
            let config = karpenter::on_new_cluster(&rig);
            Subject::new(rig, "cut-pool", config, karpenter::holdings).needing(cluster)
        }
        "helm" => {
            let (rig, cluster) = (rig_with(&[]), Rig::on(Backend::Kubernetes));
            watch_real(&rig, "helm");
            rig.write(
                "chart/Chart.yaml",
                fs::read(settings::checkout("examples/helm/chart/Chart.yaml")).unwrap(),
            );
            let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: '{{ .Release.Name }}'}}";
            rig.write("chart/templates/role.yaml", role);
            let proxy = front::proxy(&[format!(
                "--kubeconfig={}",
                cluster.namespace().cluster().kubeconfig.display()
            )]);
            let config = json!({"kubeconfigBase64": front::open(&rig, &proxy), "chart": "./chart"});
            let id = in_cluster(cluster.namespace()).0;
            Subject::new(rig, id, config, move |_, id| helm::holdings(&cluster, id)).needing(proxy)
        }
        "kind" => {
            Subject::new(rig_with(&["kind"]), "cut", json!({}), |rig, _| held_by(rig, "kind"))
        }
        "metal-cluster" => Subject::on_premises("cut-metal", anywhere::on_metal),
        "opentofu" => {
            let rig = rig_with(&[]);
            watch_real(&rig, "tofu");
            let config = json!({"files": {"main.tf": opentofu::MARKER}, "variables": {"path": rig.path("stand-ins/tofu/made")}});
            Subject::new(rig, "cut", config, |rig, _| held_by(rig, "tofu"))
        }
        "qemu" => {
            let rig = rig_with(&[]);
            watch_real(&rig, "qemu-system-x86_64");
            rig.write("disk", qemu::self_writing_disk());
            Subject::new(rig, "cut", json!({"disk": "disk", "memory": "64Mi"}), |rig, _| {
                vec!["guest".into(); qemu::guests(rig)]
            })
        }
        "vsphere-cluster" => Subject::on_premises("cut-cluster", anywhere::on_vsphere),
        "vsphere-vm" => Subject::on_premises("cut-vm", |it| {
            in_vcenter(json!({"vmCount": 1, "cluster": {"kubeconfigBase64": it.kubeconfig}}))
        }),
        other => panic!("{other} needs a row here"),
    }
}

fn kill_after_each_call(agent: &'static str) {
    let Subject { rig, id, config, holdings, _needs } = &subject(agent);
    let before = holdings(rig, id);
    let start = |last: usize| {
        rig.write("stand-ins/stop-after", last.to_string());
        rig.write("stand-ins/counted", "");
        Steps::new(rig, agent, id, config.clone())
    };
    let destroy = |steps: Steps, when: &str| {
        fs::remove_file(rig.path("stand-ins/stop-after")).unwrap();
        let destroy = steps.step("destroy").finish();
        // With no state, it cannot tell a create that made nothing from one whose state was lost.
        let cannot_tell = agent == "opentofu" && steps.outputs().get("testrigMemo").is_none();
        destroy.assert_code(cannot_tell.into());
        assert_eq!(holdings(rig, id), before, "{agent}, {when}: {destroy}");
        assert_eq!(
            fs::read_dir(rig.temp_dir())
                .unwrap()
                .flatten()
                .find(|it| it.path().is_dir())
                .map(|it| it.path()),
            None
        );
    };

    let whole = start(0);
    whole.create();
    let calls = rig.read("stand-ins/counted").len();
    assert!(calls > 0 && holdings(rig, id) != before, "{agent} is not being watched");
    destroy(whole, "not killed");
    for last in 1..=calls {
        let (steps, paused) = (start(last), rig.path("stand-ins/paused"));
        // It learns what an apply has made from the output, which it may not have read yet.
        let is_behind =
            || rig.path("stand-ins/tofu/made").exists() && !steps.diagnose().contains("made");
        steps.interrupt("create", Signal::KILL, || paused.exists() && !is_behind());
        fs::remove_file(paused).unwrap();
        destroy(steps, &format!("killed after call {last} of {calls}"));
    }
    println!("{agent}: killed after each of {calls} calls");
}

#[test]
#[ignore = "needs node, moto, helm, opentofu, qemu"]
fn a_create_that_is_killed_after_any_call_leaves_nothing() {
    let agents = Vec::from_iter(
        testrig_builtins::agents::all().iter().filter(|it| !it.is_test).map(|it| it.name),
    );
    // These two mostly wait: for namespaces to go, and for a launch that was never answered.
    let (waiting, working): (Vec<_>, Vec<_>) =
        agents.into_iter().partition(|it| ["helm", "aws-ec2"].contains(it));
    std::thread::scope(|scope| {
        for agents in [waiting, working] {
            scope.spawn(|| agents.into_iter().for_each(kill_after_each_call));
        }
    });
}

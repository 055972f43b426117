//! What the agent hands to CloudFormation, eksctl, helm and Karpenter.

use anyhow::Result;
use serde_json::{Value, json};
use testrig_agent::Context;

use super::{Config, NAMESPACE, Names, POOL_LABEL};
use crate::agents::shared::{OWNER_TAG, bottlerocket, iam, kubernetes, tags};

const SERVICE_ACCOUNT: &str = "karpenter";
const GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";
const PAUSE_IMAGE: &str = "public.ecr.aws/eks-distro/kubernetes/pause:3.7";
/// Conformance tests need two nodes.
const NODES: u32 = 2;

/// The roles of the nodes and of the controller, which trusts the OIDC `provider`.
pub fn stack(names: &Names, provider: &str, context: &Context) -> Value {
    let node_policies = [
        "AmazonEKSWorkerNodePolicy",
        "AmazonEKS_CNI_Policy",
        "AmazonEC2ContainerRegistryReadOnly",
        iam::SSM_POLICY,
    ];
    let issuer = provider.split_once('/').map_or(provider, |it| it.1);
    let trust = iam::policy(json!([{
        "Effect": "Allow",
        "Principal": {"Federated": provider},
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": {"StringEquals": {
            format!("{issuer}:aud"): "sts.amazonaws.com",
            format!("{issuer}:sub"): format!("system:serviceaccount:{NAMESPACE}:{SERVICE_ACCOUNT}"),
        }},
    }]));
    let allow = |actions: &[&str]| json!({"Effect": "Allow", "Action": actions, "Resource": "*"});
    let reads = allow(&[
        "ec2:Describe*",
        "eks:DescribeCluster",
        "iam:GetInstanceProfile",
        "iam:ListInstanceProfiles",
        "pricing:GetProducts",
    ]);
    let mut reads_amis = allow(&["ssm:GetParameter"]);
    reads_amis["Resource"] = "arn:*:ssm:*::parameter/aws/service/*".into();
    let makes = allow(&[
        "ec2:CreateFleet",
        "ec2:CreateLaunchTemplate",
        "ec2:CreateTags",
        "ec2:RunInstances",
        "iam:CreateInstanceProfile",
        "iam:TagInstanceProfile",
    ]);
    let mut changes_ours = allow(&[
        "ec2:DeleteLaunchTemplate",
        "ec2:TerminateInstances",
        "iam:AddRoleToInstanceProfile",
        "iam:DeleteInstanceProfile",
        "iam:RemoveRoleFromInstanceProfile",
    ]);
    changes_ours["Condition"] =
        json!({"StringEquals": {format!("aws:ResourceTag/{OWNER_TAG}"): context.id()}});
    let mut passes = allow(&["iam:PassRole"]);
    passes["Resource"] = role_arn(&names.node_role, provider).into();
    let rights = iam::policy(json!([reads, reads_amis, makes, changes_ours, passes]));
    json!({"Resources": {
        "NodeRole": {"Type": "AWS::IAM::Role", "Properties": {
            "RoleName": names.node_role,
            "AssumeRolePolicyDocument": iam::trust_in("ec2"),
            "ManagedPolicyArns": node_policies.map(|name| iam::managed_policy(name, provider)),
        }},
        "ControllerRole": {"Type": "AWS::IAM::Role", "Properties": {
            "RoleName": names.controller_role,
            "AssumeRolePolicyDocument": trust,
            "Policies": [{"PolicyName": "karpenter", "PolicyDocument": rights}],
        }},
    }})
}

/// A role in the account of the OIDC `provider`.
pub fn role_arn(name: &str, provider: &str) -> String {
    format!("{}:role/{name}", provider.split(":oidc-provider/").next().unwrap_or_default())
}

/// The nodes on which Karpenter itself runs. Their taint keeps the tests on those that it makes.
pub fn node_group(config: &Config, region: &str, names: &Names, context: &Context) -> Value {
    // A node group's tags also go to its instances, which a destroy must tell from Karpenter's.
    let mut tags = tags(context);
    tags.remove(OWNER_TAG);
    json!({
        "apiVersion": "eksctl.io/v1alpha5",
        "kind": "ClusterConfig",
        "metadata": {"name": config.cluster_name, "region": region, "tags": tags},
        "managedNodeGroups": [{
            "name": names.own,
            "desiredCapacity": 1, "minSize": 1, "maxSize": 1,
            "taints": [{"key": "sonobuoy", "value": "ignore", "effect": "NoSchedule"}],
        }],
    })
}

pub fn values(config: &Config, names: &Names, provider: &str) -> Value {
    let role = role_arn(&names.controller_role, provider);
    json!({
        "fullnameOverride": "karpenter",
        "replicas": 1,
        "nodeSelector": {GROUP_LABEL: names.own},
        "tolerations": [{"key": "sonobuoy", "operator": "Exists"}],
        // The cluster's own DNS has no node to run on until Karpenter has made one.
        "dnsPolicy": "Default",
        "serviceAccount": {"name": SERVICE_ACCOUNT, "annotations": {"eks.amazonaws.com/role-arn": role}},
        "settings": {"clusterName": config.cluster_name, "clusterEndpoint": config.endpoint.as_deref().unwrap_or_default()},
    })
}

pub fn node_class(config: &Config, names: &Names, context: &Context) -> Result<Value> {
    let mut spec = json!({
        "amiFamily": "Bottlerocket",
        "amiSelectorTerms": [{"id": config.node_ami}],
        "role": names.node_role,
        "subnetSelectorTerms": Vec::from_iter(config.subnet_ids.iter().map(|id| json!({"id": id}))),
        "securityGroupSelectorTerms": [{"id": config.cluster_sg}],
        "tags": tags(context),
    });
    if let Some(custom) = &config.custom_user_data {
        // Karpenter merges in the settings that join the cluster, but for the family `Custom`.
        let joining = Some(json!({}));
        spec["userData"] = bottlerocket::user_data(joining, Some(custom))?.into();
        if custom.replaces {
            spec["amiFamily"] = "Custom".into();
        }
    }
    if !config.device_mappings.is_empty() {
        let mappings = config.device_mappings.iter().map(|it| {
            let size = format!("{}Gi", it.volume_size);
            let ebs = json!({"volumeType": it.volume_type, "volumeSize": size, "deleteOnTermination": it.delete_on_termination});
            json!({"deviceName": it.name, "ebs": ebs})
        });
        spec["blockDeviceMappings"] = mappings.collect();
    }
    Ok(object(["karpenter.k8s.aws/v1", "EC2NodeClass"], spec, names, context))
}

pub fn node_pool(config: &Config, names: &Names, context: &Context) -> Value {
    let one_of = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
    let types = match config.instance_types.is_empty() {
        // Karpenter takes the one that suits the image.
        true => json!(["m5.large", "m6g.large"]),
        false => json!(config.instance_types),
    };
    let spec = json!({
        "template": {"spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": names.own},
            "requirements": [
                one_of("node.kubernetes.io/instance-type", types),
                one_of("karpenter.sh/capacity-type", json!(["on-demand"])),
            ],
            "expireAfter": "Never",
        }},
        // A node that went during a test would fail it.
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "Never"},
    });
    object(["karpenter.sh/v1", "NodePool"], spec, names, context)
}

/// Pods that only the pool can take, each on a node of its own.
pub fn pause_pods(names: &Names, context: &Context) -> Value {
    let labels = json!({OWNER_TAG: context.id()});
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}]);
    let spec = json!({
        "replicas": NODES,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {
            "nodeSelector": {POOL_LABEL: names.own},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "pause", "image": PAUSE_IMAGE}],
        }},
    });
    let mut deployment = object(["apps/v1", "Deployment"], spec, names, context);
    deployment["metadata"]["name"] = names.pause.as_str().into();
    deployment
}

fn object([api_version, kind]: [&str; 2], spec: Value, names: &Names, context: &Context) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": names.own}, "spec": spec});
    kubernetes::claim(&mut object, context);
    object
}

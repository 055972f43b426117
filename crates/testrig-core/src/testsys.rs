//! What to tell the author of a TestSys manifest about its agent.

/// TestSys's own images, and the built-in agents that take their configurations.
const REPLACEMENTS: [(&str, &str); 12] = [
    ("ec2-karpenter-resource-agent", "aws-karpenter"),
    ("ec2-resource-agent", "aws-ec2"),
    ("ecs-resource-agent", "aws-ecs"),
    ("ecs-test-agent", "ecs-task"),
    ("ecs-workload-agent", "ecs-workload"),
    ("eks-resource-agent", "aws-eks"),
    ("k8s-workload-agent", "k8s-workload"),
    ("metal-k8s-cluster-resource-agent", "metal-cluster"),
    ("migration-test-agent", "bottlerocket-migration"),
    ("sonobuoy-test-agent", "sonobuoy"),
    ("vsphere-k8s-cluster-resource-agent", "vsphere-cluster"),
    ("vsphere-vm-resource-agent", "vsphere-vm"),
];

/// The `uses` that replaces an image. Mirrors add to such a name, or move it into the tag.
pub fn replacement_for(image: &str) -> Option<&'static str> {
    REPLACEMENTS.iter().find(|(name, _)| image.contains(name)).map(|(_, agent)| *agent)
}

//! The names that AICR's recipes give to the components that validators look for.

/// The second is on OpenShift.
pub const GPU_OPERATORS: [&str; 2] = ["gpu-operator", "gpu-operator-ocp"];
/// NVIDIA's driver for Dynamic Resource Allocation.
pub const DRA_DRIVER: &str = "nvidia-dra-driver-gpu";
/// The gang scheduler.
pub const KAI_SCHEDULER: &str = "kai-scheduler";
/// GKE's network plugin for NCCL.
pub const TCPXO: &str = "gke-nccl-tcpxo";
/// Slurm, on Kubernetes.
pub const SLURM: &str = "slinky-slurm";

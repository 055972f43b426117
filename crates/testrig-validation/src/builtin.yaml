# The built-in catalog. Each entry runs `testrig validator NAME`.
apiVersion: validator.nvidia.com/v1alpha1
kind: ValidatorCatalog
metadata: {name: testrig}
defaults: &builtin
  image: testrig
  resources: {cpu: 500m, memory: 256Mi}
validators:
  - <<: *builtin
    name: nodes-ready
    phase: deployment
    description: Every node is Ready and under no pressure
    timeout: 2m
  - <<: *builtin
    name: expected-resources
    phase: deployment
    description: The recipe's components have their namespaces and resources, and pass their health checks
    timeout: 8m
  - <<: *builtin
    name: operator-health
    phase: deployment
    description: The GPU operator's pods are ready
    timeout: 2m
  - <<: *builtin
    name: gpu-operator-version
    phase: deployment
    description: The GPU operator's version meets Deployment.gpu-operator.version
    timeout: 2m
  - <<: *builtin
    name: check-nvidia-smi
    phase: deployment
    description: nvidia-smi sees the advertised GPUs on each GPU node
    timeout: 10m
  - <<: *builtin
    name: gke-gpu-nic-networks
    phase: deployment
    description: GKE has the eight GPU networks that TCPXO needs
    timeout: 2m
  - <<: *builtin
    name: gke-gpu-nic-topology
    phase: deployment
    description: Each A3 Mega node has its eight GPU interfaces
    timeout: 2m
  - <<: *builtin
    name: pod-networking
    phase: conformance
    description: Pods reach those on each node by address, by Service and by DNS name
  - <<: *builtin
    name: dra-support
    phase: conformance
    description: Dynamic Resource Allocation is served, and a driver publishes devices
  - <<: *builtin
    name: gang-scheduling
    phase: conformance
    description: KAI places all pods of a group or none
    timeout: 10m
  - <<: *builtin
    name: accelerator-metrics
    phase: conformance
    description: The DCGM exporter reports each GPU's load and memory
  - <<: *builtin
    name: secure-accelerator-access
    phase: conformance
    description: A pod gets a GPU without mounting the host's devices
    timeout: 10m
  - <<: *builtin
    name: driver-runtime-management
    phase: conformance
    description: A plain image is given the advertised GPU driver
    timeout: 10m
  - <<: *builtin
    name: workload-sandboxing
    phase: conformance
    description: A sandboxed pod is kept apart from its node
  - <<: *builtin
    name: gpu-operator-health
    phase: conformance
    description: The GPU operator, its ClusterPolicy and the DCGM exporter are ready
    timeout: 2m
  - <<: *builtin
    name: platform-health
    phase: conformance
    description: The recipe's components have their namespaces and resources
  - <<: *builtin
    name: pod-startup-latency
    phase: performance
    description: The p95 of the seconds that a pod takes to start
  - <<: *builtin
    name: network-throughput
    phase: performance
    description: TCP between two pods, in Gbit/s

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
    description: The recipe's expected Deployments, DaemonSets and StatefulSets are rolled out
    timeout: 2m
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
    name: pod-networking
    phase: conformance
    description: A pod reaches another by address, by Service and by DNS name
  - <<: *builtin
    name: dra-support
    phase: conformance
    description: Dynamic Resource Allocation is served, and a driver publishes devices
    timeout: 2m
  - <<: *builtin
    name: pod-startup-latency
    phase: performance
    description: The p95 of the seconds that a pod takes to start
  - <<: *builtin
    name: network-throughput
    phase: performance
    description: TCP between two pods, in Gbit/s

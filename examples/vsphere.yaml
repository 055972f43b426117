# Joins two Bottlerocket machines to a cluster that you have, runs Sonobuoy, and removes them.
# It needs govc and sonobuoy, the Secret `vsphere` (username, password) and the Secret
# `workload-cluster` (kubeconfig).
#
#   testrig run examples/vsphere.yaml --secrets-dir secrets \
#     --param vcenter=vcenter.example.com --param ova=$PWD/bottlerocket.ova
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec:
  sensitiveOutputs: [encodedKubeconfig]
  agent:
    secrets: {admin: workload-cluster}
    create: testrig output encodedKubeconfig "$(base64 < "$TESTRIG_SECRETS/admin/kubeconfig")"
    destroy: "true" # it was there before, and stays
---
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: machines}
spec:
  agent:
    uses: vsphere-vm
    image: localhost/testrig-tools:dev # used only on Kubernetes
    secrets: {vsphereCredentials: vsphere}
    configuration:
      vcenterHostUrl: ${params.vcenter}
      vcenterNetwork: VM Network
      ova: ${params.ova}
      vmCount: 2
      customUserData: |
        [settings]
        motd = "Made by testrig"
      cluster:
        kubeconfigBase64: ${cluster.encodedKubeconfig}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: quick}
spec:
  resources: [machines]
  agent:
    uses: sonobuoy
    image: localhost/testrig-tools:dev
    timeout: 30m
    configuration:
      kubeconfigBase64: ${cluster.encodedKubeconfig}
      mode: quick

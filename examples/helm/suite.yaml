# Installs a chart in a namespace of its own, tests it, and removes both.
# It needs helm, kubectl and the Secret `cluster` (kubeconfig).
#
#   testrig run examples/helm/suite.yaml --secrets-dir secrets
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec:
  sensitiveOutputs: [encodedKubeconfig]
  agent:
    secrets: {admin: cluster}
    create: testrig output encodedKubeconfig "$(base64 < "$TESTRIG_SECRETS/admin/kubeconfig")"
    destroy: "true" # it was there before, and stays
---
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: web}
spec:
  agent:
    uses: helm
    image: localhost/testrig-tools:dev # used only on Kubernetes
    files: [chart]
    configuration:
      kubeconfigBase64: ${cluster.encodedKubeconfig}
      chart: ./chart
      values: {greeting: "hello, 1,2 = three"}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: greets}
spec:
  agent:
    secrets: {admin: cluster}
    env: {NAMESPACE: "${web.namespace}"}
    script: |
      export KUBECONFIG="$TESTRIG_SECRETS/admin/kubeconfig"
      kubectl exec -n "$NAMESPACE" web -- wget -qO- 127.0.0.1:8080 | grep hello

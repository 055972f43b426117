# Applies a module, hands its outputs to a test, and destroys it. It needs tofu or terraform.
#
#   testrig run examples/opentofu/suite.yaml
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: database}
spec:
  agent:
    uses: opentofu
    image: localhost/testrig-tools:dev # used only on Kubernetes, where it must hold `directory`
    configuration:
      directory: module
      variables: {port: 5432}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: uses-the-outputs}
spec:
  agent:
    script: |
      echo "Signing in to $HOST with $PASSWORD" # the password shows as a mask
      test "$PORT" = 5432
    env:
      HOST: ${database.address.host}
      PORT: ${database.address.port}
      PASSWORD: ${database.password}

# One test over two axes, in shards, with a server for each version. It needs only sh.
#
#   testrig run examples/matrix.yaml
#   testrig run examples/matrix.yaml --matrix version=1.31 --param build=nightly
apiVersion: testrig.dev/v1
kind: Suite
metadata: {name: release}
spec:
  params:
    build: {default: stable, enum: [stable, nightly], description: What to test}
  defaults:
    test:
      agent: {timeout: 1m, env: {BUILD: "${params.build}"}}
---
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: server}
spec:
  matrix: {version: [1.30, 1.31]}
  maxParallel: 1
  agent:
    create: echo "url=https://v$1.example" >> "$TESTRIG_OUTPUTS"
    destroy: echo "stopping $1"
    args: ["${matrix.version}"]
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: api, labels: {tier: smoke}}
spec:
  matrix:
    version: [1.30, 1.31]
    arch: [{name: amd64, machine: m5.large}, {name: arm64, machine: m6g.large}]
    exclude: [{version: 1.30, arch: arm64}]
  shards: 2
  agent:
    env: {URL: "${server.url}", MACHINE: "${matrix.arch.machine}"}
    script: echo "part $TESTRIG_SHARD_INDEX of $BUILD, from $MACHINE against $URL"

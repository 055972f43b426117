# Which node is bad, and how nodes do together. It takes a cluster of two nodes or more:
#   testrig run examples/nodes.yaml --on kubernetes -n tests --param kernel=6.1
apiVersion: testrig.dev/v1
kind: Suite
metadata: {name: nodes}
spec:
  params:
    kernel: {default: "5.10", description: The oldest kernel that a node may have}
    bandwidth: {default: "500", description: "The least bandwidth between two nodes, in Mbit/s"}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: kernel}
spec:
  nodes: {}
  expect: {kernel: ">= ${params.kernel}"}
  agent:
    timeout: 1m
    script: |
      echo "$TESTRIG_NODE runs $(uname -r)"
      testrig output kernel "$(uname -r | grep -oE '^[0-9]+\.[0-9]+\.[0-9]+')"
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: bandwidth}
spec:
  gang: {size: 2, spread: true}
  expect: {mbps: ">= ${params.bandwidth}"}
  agent:
    timeout: 5m
    # Rank 0 receives, since the gang's outputs are its own. The default image has busybox's nc.
    script: |
      size=$((256 * 1024 * 1024))
      if [ "$TESTRIG_RANK" = 0 ]; then
        nc -l -p 5201 -e sh -c '
          dd bs=1 count=1 > /dev/null 2>&1; cut -d " " -f 1 /proc/uptime > /tmp/began
          wc -c > /tmp/bytes; cut -d " " -f 1 /proc/uptime > /tmp/ended'
        [ "$(cat /tmp/bytes)" -eq "$size" ]
        testrig output mbps "$(cat /tmp/began /tmp/ended | xargs |
          awk -v size="$size" '{ printf "%d", size * 8 / 1e6 / ($2 - $1 + 0.01) }')"
      else
        # The two start together, so the receiver may not be listening yet.
        until nc "$(head -n 1 "$TESTRIG_PEERS")" 5201 -e head -c $((size + 1)) /dev/zero; do
          sleep 0.2
        done
      fi

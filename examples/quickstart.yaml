# Two resources, one built on the other, and four tests. It needs only `sh`, and runs the same
# with `--on local`, `--on kubernetes` and `--on controller`.
apiVersion: testrig.dev/v1
kind: Resource
metadata:
  name: network
spec:
  agent:
    create: |
      echo "reserving a range for $TESTRIG_ID"
      echo '{"prefix": "10.42.0", "zones": ["north", "south"]}' > "$TESTRIG_OUTPUTS"
    destroy: echo "releasing $PREFIX"
    env:
      PREFIX: ${self.prefix}
---
apiVersion: testrig.dev/v1
kind: Resource
metadata:
  name: server
spec:
  dependsOn: [network]
  agent:
    create: |
      echo "booting in $ZONE" > "$TESTRIG_PROGRESS"
      echo "address=$PREFIX.7" >> "$TESTRIG_OUTPUTS"
      echo "zone=$ZONE" >> "$TESTRIG_OUTPUTS"
    destroy: echo "stopping $ADDRESS"
    env:
      PREFIX: ${network.prefix}
      ZONE: ${network.zones.0}
      ADDRESS: ${self.address}
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: has-an-address
spec:
  resources: [server]
  agent:
    script: |
      echo "the server is at $ADDRESS"
      test "$ADDRESS" = 10.42.0.7
      echo "url=http://$ADDRESS/" >> "$TESTRIG_OUTPUTS"
    env:
      ADDRESS: ${server.address}
    timeout: 30s
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: serves-a-url
spec:
  dependsOn: [has-an-address]
  resources: [server]
  agent:
    script: |
      echo "$URL" | tee "$TESTRIG_RESULTS/url.txt"
      test "$URL" = http://10.42.0.7/
    env:
      URL: ${has-an-address.url}
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: knows-its-zones
spec:
  agent:
    script: grep '"zones":\["north","south"\]' "$TESTRIG_CONFIG"
    configuration:
      zones: ${network.zones}
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: runs-in-the-north
spec:
  agent:
    script: |
      if [ "$ZONE" != north ]; then
        echo "the server is in the $ZONE" > "$TESTRIG_MESSAGE"
        exit 2 # With a message, this skips the test.
      fi
    env:
      ZONE: ${server.zone}

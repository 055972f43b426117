# Starts a real PostgreSQL server, tests against it, and stops it.
#
#   testrig run examples/postgres.yaml --on kubernetes
#
# Without --on it runs in local containers, and with --no-containers on this machine's PostgreSQL.
apiVersion: testrig.dev/v1
kind: Suite
metadata: {name: postgres}
spec:
  params:
    image: {default: "postgres:17", description: An image with PostgreSQL's server and client}
  defaults:
    resource: &both
      agent: {image: "${params.image}", env: {PGUSER: tester, PGDATABASE: postgres}}
    test: *both
---
apiVersion: testrig.dev/v1
kind: Resource
metadata:
  name: postgres
spec:
  service:
    ready: pg_isready --timeout 1
    setup: psql --command 'CREATE TABLE nodes (name text PRIMARY KEY, cores int NOT NULL)'
  agent:
    env: {PGHOST: 127.0.0.1, PGPORT: "${self.port}"}
    # On TERM, PostgreSQL would wait for its clients.
    stopSignal: INT
    script: |
      for bin in /usr/lib/postgresql/*/bin; do PATH=$PATH:$bin; done
      dir=$(mktemp -d /tmp/postgres.XXXXXX)
      trap 'rm -rf "$dir"' EXIT
      trap : INT
      cd "$dir"
      as_owner() { "$@"; }
      if [ "$(id -u)" = 0 ]; then # PostgreSQL refuses to run as root.
        chown nobody .
        as_owner() { setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"; }
      fi
      as_owner initdb --pgdata data --username tester --auth trust --no-sync
      echo 'host all tester all trust' >> data/pg_hba.conf
      # It asks for no password, so outside a pod only this machine may reach it.
      address=127.0.0.1
      [ -z "$KUBERNETES_SERVICE_HOST" ] || address='*'
      as_owner postgres -D data -k '' -h "$address"
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: sums-rows
spec:
  agent:
    env: {PGHOST: "${postgres.host}", PGPORT: "${postgres.port}"}
    script: |
      psql --quiet --command "INSERT INTO nodes VALUES ('a', 8), ('b', 16)"
      cores=$(psql --no-align --tuples-only --command 'SELECT sum(cores) FROM nodes')
      echo "$cores cores"
      test "$cores" = 24

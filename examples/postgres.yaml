# Starts a real PostgreSQL server on this machine, tests against it, and stops it.
# It needs PostgreSQL's programs, on PATH or where Debian puts them.
apiVersion: testrig.dev/v1
kind: Resource
metadata:
  name: postgres
spec:
  agent:
    # The folder is named after TESTRIG_ID, so destroy finds it even if create dies halfway.
    create: |
      for bin in /usr/lib/postgresql/*/bin; do PATH=$PATH:$bin; done
      dir=/tmp/$TESTRIG_ID
      mkdir -m 700 "$dir"
      cd "$dir"
      as_owner() { "$@"; }
      if [ "$(id -u)" = 0 ]; then # PostgreSQL refuses to run as root.
        chown nobody "$dir"
        as_owner() { setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"; }
      fi
      as_owner initdb --pgdata data --username tester --auth trust --no-sync
      as_owner pg_ctl start --pgdata data --wait --log server.log --options "-h '' -k $dir"
      echo "socket=$dir" >> "$TESTRIG_OUTPUTS"
    destroy: |
      dir=/tmp/$TESTRIG_ID
      if [ -f "$dir/data/postmaster.pid" ] && kill -INT "$(head -n 1 "$dir/data/postmaster.pid")"; then
        while [ -f "$dir/data/postmaster.pid" ]; do sleep 0.1; done
      fi
      [ ! -f "$dir/server.log" ] || cp "$dir/server.log" "$TESTRIG_RESULTS"
      rm -rf "$dir"
    timeout: 2m
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: stores-rows
spec:
  agent:
    script: |
      psql -v ON_ERROR_STOP=1 <<'SQL'
      CREATE TABLE nodes (name text PRIMARY KEY, cores int NOT NULL);
      INSERT INTO nodes VALUES ('a', 8), ('b', 16);
      SQL
    env: {PGHOST: "${postgres.socket}", PGUSER: tester, PGDATABASE: postgres}
---
apiVersion: testrig.dev/v1
kind: Test
metadata:
  name: sums-rows
spec:
  dependsOn: [stores-rows]
  agent:
    script: |
      cores=$(psql --no-align --tuples-only --command 'SELECT sum(cores) FROM nodes')
      echo "$cores cores"
      test "$cores" = 24
    env: {PGHOST: "${postgres.socket}", PGUSER: tester, PGDATABASE: postgres}

# A pytest project, run from its working tree. `build` makes a program, and `end-to-end` tests it.
#
#   testrig run examples/pytest --param image=python:3.12-slim --on kubernetes --output evidence
#   testrig run examples/pytest --param image=none --no-containers
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: unit}
spec:
  reports: [junit.xml]
  agent:
    image: ${params.image}
    files: [pyproject.toml, src, tests]
    script: |
      python3 -c 'import pytest' 2>/dev/null || python3 -m pip install --quiet pytest
      python3 -m pytest tests/test_counting.py --junitxml "$TESTRIG_RESULTS/junit.xml"
    timeout: 5m
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: build}
spec:
  agent:
    image: ${params.image}
    files: [src]
    script: |
      python3 -m zipapp src --main wordcount.cli:main --python '/usr/bin/env python3' \
        --output "$TESTRIG_RESULTS/wordcount"
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: end-to-end}
spec:
  artifactsFrom: [build]
  reports: [junit.xml]
  agent:
    image: ${params.image}
    files: [pyproject.toml, tests]
    script: |
      python3 -c 'import pytest' 2>/dev/null || python3 -m pip install --quiet pytest
      export WORDCOUNT="$TESTRIG_INPUTS/build/wordcount"
      python3 -m pytest tests/test_program.py --junitxml "$TESTRIG_RESULTS/junit.xml"
    timeout: 5m

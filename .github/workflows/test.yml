name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The test cluster needs root on Debian, and makes namespaces and cgroups.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
      # containerd and podman cannot put their overlays on the container's own overlay.
      volumes:
        - /var/tmp
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Prepare the toolchain and the checkout
        run: |
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, arch: arm64, target: aarch64-unknown-linux-gnu}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo fetch --locked
      - run: cargo xtask package-check
      - run: cargo xtask image --target "$TARGET"
      - name: Check the binary and the image
        run: |
          test "$("target/$TARGET/dist/testrig" --version)" = "testrig ${GITHUB_REF_NAME#v}"
          "target/$TARGET/dist/testrig" run examples/quickstart.yaml
          docker load --input target/testrig-image.tar
          docker run --rm localhost/testrig:dev --version
      - name: Collect them
        run: |
          mkdir -p "dist/linux-$ARCH"
          cp "target/$TARGET/dist/testrig" "dist/linux-$ARCH"
          "target/$TARGET/dist/testrig" programs dist
          mv target/testrig-image.tar "dist/image-$ARCH.tar"
          cp LICENSE README.md dist
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: dist

  build-macos:
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-apple-darwin}
          - {arch: arm64, target: aarch64-apple-darwin}
    runs-on: macos-15
    env:
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo build --locked --profile dist --target "$TARGET"
      - name: Check and collect the binary
        run: |
          "target/$TARGET/dist/testrig" run examples/quickstart.yaml
          mkdir -p "dist/macos-$ARCH"
          cp "target/$TARGET/dist/testrig" "dist/macos-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: macos-${{ matrix.arch }}
          path: dist

  publish:
    needs: [build, build-macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      # Where the image goes, as in REGISTRY/OWNER/testrig.
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Push one image for both architectures
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          image="${REPOSITORY:?set the repository variable IMAGE_REPOSITORY}:${GITHUB_REF_NAME#v}"
          docker login "${REPOSITORY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          for arch in amd64 arm64; do
            docker load --input "image-$arch.tar"
            docker tag localhost/testrig:dev "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Publish the binaries
        run: |
          # Whatever the host, its archive has the programs for both kinds of node.
          for host in {linux,macos}-{amd64,arm64}; do
            chmod 755 "$host/testrig"
            tar --create --gzip --file "testrig-$GITHUB_REF_NAME-$host.tar.gz" \
              LICENSE README.md "testrig-programs-${GITHUB_REF_NAME#v}" --directory "$host" testrig
          done
          sha256sum testrig-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes \
            testrig-*.tar.gz SHA256SUMS

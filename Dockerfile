# The same image as `cargo xtask image` writes: one static binary, no shell.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked \
    && install -D target/dist/testrig /image/usr/local/bin/testrig \
    && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/testrig"]

# The tools that built-in agents drive. testrig brings its own binary into the pod.
# qemu is not here, since its agent runs only locally. For EKS Anywhere, add eksctl-anywhere and
# tuftool, and give the pod a Docker daemon.
#
#   docker build -t localhost/testrig-tools:dev -f images/tools.Dockerfile images
FROM docker.io/library/debian:trixie-slim

ARG EKSCTL_VERSION=0.229.0
ARG GOVC_VERSION=0.56.0
ARG HELM_VERSION=4.2.0
ARG KIND_VERSION=0.30.0
ARG SONOBUOY_VERSION=0.57.3

# git is for OpenTofu's module sources, and docker-cli for kind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends awscli ca-certificates curl docker-cli git openssh-client \
    && rm -rf /var/lib/apt/lists/*

COPY --from=ghcr.io/opentofu/opentofu:1.11.5-minimal /usr/local/bin/tofu /usr/local/bin/

SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
RUN arch="$(dpkg --print-architecture)"; \
    release() { curl --fail --silent --show-error --location "https://github.com/$1/releases/download/v$2/$3"; }; \
    extract() { tar --extract --gzip --no-same-owner --directory /usr/local/bin "$1"; }; \
    release eksctl-io/eksctl "$EKSCTL_VERSION" "eksctl_Linux_$arch.tar.gz" | extract eksctl; \
    release vmware/govmomi "$GOVC_VERSION" "govc_Linux_${arch/amd64/x86_64}.tar.gz" | extract govc; \
    release vmware-tanzu/sonobuoy "$SONOBUOY_VERSION" "sonobuoy_${SONOBUOY_VERSION}_linux_$arch.tar.gz" | extract sonobuoy; \
    curl --fail --silent --show-error --location "https://get.helm.sh/helm-v$HELM_VERSION-linux-$arch.tar.gz" \
        | tar --extract --gzip --no-same-owner --strip-components 1 --directory /usr/local/bin "linux-$arch/helm"; \
    release kubernetes-sigs/kind "$KIND_VERSION" "kind-linux-$arch" > /usr/local/bin/kind; \
    chmod 755 /usr/local/bin/kind; \
    aws --version; eksctl version; govc version; helm version; kind version; sonobuoy version --short; tofu version

# The tools keep caches in the home folder, which must be writable by whichever user a pod runs as.
ENV HOME=/tmp
WORKDIR /tmp
USER 65532:65532

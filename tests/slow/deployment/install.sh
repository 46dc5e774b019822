#!/usr/bin/env bash
# Installs what these tests run: Debian's packages, and the rest in the folder given. Needs root.
set -euo pipefail
folder=$1

if ! command -v micromamba > /dev/null; then
    echo "These tests need micromamba, to install Kubernetes's programs from conda-forge." >&2
    exit 1
fi

packages=(bubblewrap buildah debootstrap dnsmasq-base haproxy openssl prometheus)
if ! dpkg --status "${packages[@]}" > /dev/null 2>&1; then
    # Debian would start HAProxy and Prometheus on every address, now and at each boot.
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin /usr/sbin/policy-rc.d
    fi
    new_services=()
    for service in haproxy prometheus; do
        dpkg --status "$service" > /dev/null 2>&1 || new_services+=("$service")
    done
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "${packages[@]}"
    for service in "${new_services[@]}"; do
        update-rc.d "$service" disable
    done
fi

if [[ ! -e $folder/conda/bin/kube-apiserver ]]; then
    micromamba create --yes --quiet --prefix "$folder/conda" --channel conda-forge \
        kubernetes-server=1.34 kubernetes-client=1.34 etcd docker-compose
fi

# The release that the Dockerfile builds on. Renamed when whole, so that a failed attempt is redone.
if [[ ! -d $folder/debian ]]; then
    rm -rf --one-file-system "$folder/debian.partial"
    debootstrap --variant=minbase trixie "$folder/debian.partial"
    mv "$folder/debian.partial" "$folder/debian"
fi

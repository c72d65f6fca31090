#!/bin/bash
# Has eb compile a cut-down PyTorch 2.6.0, reject it, and then install it without compiling again.
# Needs root, for a chroot of Debian 13, in which eb runs as nobody and without a network. Usage: build.sh FOLDER
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
root=$(realpath -m "$1")
PYTHON=${PYTHON:-python3}
packages=(
    clang libomp-dev g++ make cmake ninja-build patch xz-utils file mold binutils ccache lmod procps flatbuffers-compiler
    protobuf-compiler nlohmann-json3-dev pybind11-dev python-is-python3
    lib{openblas,cpuinfo,cpp-httplib,eigen3,fmt,fp16,flatbuffers,fxdiv,onnx,protobuf,psimd,pthreadpool,sleef}-dev
    python3-{dev,numpy,pybind11,setuptools,wheel,pip,yaml,typing-extensions,filelock,jinja2,networkx,fsspec,requests}
    python3-{expecttest,pytest,psutil,venv}
)

inside() {
    unshare --mount --net sh -c '
        mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && mount --rbind /sys "$0/sys" &&
        mount --bind -o ro "$1" "$0/project" && ip link set lo up && shift &&
        exec chroot --userspec=65534:65534 "$0" env -i HOME=/work USER=nobody LANG=C.UTF-8 \
            CCACHE_DIR=/work/ccache PATH=/work/venv/bin:/usr/bin "$@"' "$root" "$project" "$@"
}

if [ ! -e "$root/work/ready" ]; then
    command -v debootstrap >/dev/null || "$project/scripts/apt.sh" debootstrap
    [ -e "$root/etc/debian_version" ] ||
        debootstrap --variant=minbase trixie "$root" "$("$PYTHON" "$project/scripts/fetch.py" mirror)"
    cp /etc/hosts /etc/resolv.conf "$root/etc"
    chroot "$root" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
    mkdir -p "$root/project" "$root/work"
    "$PYTHON" "$project/scripts/fetch.py" debian "$root/work"
    "$PYTHON" -m pip install --quiet --no-compile --target "$root/work/venv/lib/python3.13/site-packages" \
        easybuild-framework easybuild-easyblocks archspec cattrs defusedxml rich sympy==1.13.1
    chown -R 65534:65534 "$root/work"
    inside bash /project/scripts/source/prepare.sh
fi

eb() {
    inside LMOD_CMD=/usr/share/lmod/lmod/libexec/lmod MODULEPATH=/work/modules \
        python -m easybuild.main /project/scripts/source/PyTorch-2.6.0-small.eb \
        --prefix=/work/prefix --sourcepath=/work --disable-rpath --rebuild "$@"
}
compilations() {
    inside ccache --print-stats | awk '/^((direct|preprocessed)_cache_hit|cache_miss)\t/ { sum += $2 } END { print sum }'
}
inside ccache --zero-stats >/dev/null
rm -rf "${root:?}"/tmp/* "$root/work/prefix"

if eb; then
    echo "The first run was meant to be rejected." >&2
    exit 1
fi
first=$(compilations)
eb --try-amend=max_failed_tests=20
# EasyBuild keeps its own temporary folder after a failure.
left=$(inside find /work/prefix /tmp -maxdepth 3 '(' -name .torchgate -o -name 'tg-*' -o -name '*.whl' ')')
[ -z "$left" ] || { echo "Left behind: $left" >&2; exit 1; }
echo "Compiler calls: $first in the first run, $(($(compilations) - first)) in the second."

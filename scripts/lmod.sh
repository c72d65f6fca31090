#!/bin/bash
# Prints the path of Lmod's program, after installing Lmod if that is needed and allowed. Usage: lmod.sh WORK_FOLDER
work=$(realpath -m "$1")

found() {
    for path in "${LMOD_CMD:-}" "$(command -v lmod)" /usr/share/lmod/lmod/libexec/lmod "$work/lmod/lmod/lmod/libexec/lmod"; do
        [ -x "$path" ] && echo "$path" && exit 0
    done
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@" 2>/dev/null; fi
}

found
if command -v apt-get >/dev/null; then
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends lmod >/dev/null
elif command -v dnf >/dev/null; then
    as_root dnf install -y -q Lmod >&2
fi
found
command -v micromamba >/dev/null && micromamba create -q -y -p "$work/lmod" -c conda-forge lmod >&2
found
echo "Missing: Lmod, which cannot be installed without root or micromamba." \
    "Install it (Debian: lmod; RHEL: Lmod, from EPEL), or set LMOD_CMD." >&2
exit 2

#!/bin/bash
# Prints the path of Lmod's program, after installing Lmod if that is needed and allowed. Usage: lmod.sh WORK_FOLDER
work=$(realpath -m "$1")

found() {
    for path in "${LMOD_CMD:-}" "$(command -v lmod)" /usr/share/lmod/lmod/libexec/lmod "$work/lmod/lmod/lmod/libexec/lmod"; do
        [ -x "$path" ] && echo "$path" && exit 0
    done
}

found
"$(dirname "$0")/apt.sh" lmod
[ "$(id -u)" = 0 ] && command -v dnf >/dev/null && dnf install -y -q Lmod >&2
found
command -v micromamba >/dev/null && micromamba create -q -y -p "$work/lmod" -c conda-forge lmod >&2
found
echo "Missing: Lmod, which cannot be installed without root or micromamba." \
    "Install it (Debian: lmod; RHEL: Lmod, from EPEL), or set LMOD_CMD." >&2
exit 2

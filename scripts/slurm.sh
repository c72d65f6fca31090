#!/bin/bash
# Installs what the tests need to start a Slurm of their own, which takes root. Usage: slurm.sh [FOLDER DEBIAN_SUITE]
# With a folder, it also installs a database for accounting, and unpacks that suite's Slurm there with its own C library.
# SLURM_ROOT=FOLDER makes the tests use that one.
scripts=$(dirname "$0")
[ "$(id -u)" = 0 ] && { command -v slurmctld || "$scripts/apt.sh" slurmctld slurmd slurm-client munge iproute2; } ||
    echo "Missing: root or Slurm, so the tests on Slurm are skipped"
[ $# = 0 ] && exit

set -euo pipefail
root=$(realpath -m "$1")
for program in patchelf slurmdbd mariadbd; do
    command -v $program >/dev/null || "$scripts/apt.sh" patchelf slurmdbd mariadb-{server,client}-core
done
[ -e "$root/done" ] && exit

# Through a private source list and an empty list of installed packages, so that the machine's own stay as they are.
private=$(mktemp -d)
trap 'rm -r "$private"' EXIT
mkdir -p "$private"/{lists,archives}/partial "$root"
touch "$private/status"
chmod a+rx "$private"
echo "deb $("${PYTHON:-python3}" "$scripts/fetch.py" mirror) $2 main" >"$private/sources.list"
apt=(apt-get -qq -oDir::{Etc::SourceList="$private/sources.list",Etc::SourceParts="$private/none",Cache="$private"})
apt+=(-oDir::State::{Lists="$private/lists",status="$private/status"})
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends slurmctld slurmd slurmdbd slurm-client
for package in "$private"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done

# Unlike a variable, a path in the program holds for its plugins and not for the jobs that it starts.
libraries=$(dirname "$root"/usr/lib/*/slurm-wlm)
mkdir -p "$root/programs"
for name in slurm{ctld,d,stepd,dbd} s{acctmgr,alloc,batch,cancel,control,info,queue,run}; do
    cp "$(find "$root"/usr/{s,}bin -type f -name "$name" -o -name "$name-wlm")" "$root/programs/$name"
    loader=$libraries/$(basename "$(patchelf --print-interpreter "$root/programs/$name")")
    patchelf --set-interpreter "$loader" --force-rpath --set-rpath "$libraries/slurm-wlm:$libraries" "$root/programs/$name"
done
touch "$root/done"

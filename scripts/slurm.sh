#!/bin/bash
# Installs what the tests need to start a Slurm of their own, which takes root.
[ "$(id -u)" = 0 ] && { command -v slurmctld || "$(dirname "$0")/apt.sh" slurmctld slurmd slurm-client munge iproute2; } ||
    echo "Missing: root or Slurm, so the tests on Slurm are skipped"

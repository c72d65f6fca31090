#!/bin/sh
# Runs a command with loopback as its only network, where the kernel allows that. run_test.py tries to download things.
[ "$(id -u)" = 0 ] && map= || map=--map-root-user
if unshare $map --net ip link set lo up 2>/dev/null; then
    export TAR_OPTIONS="--no-same-owner ${TAR_OPTIONS:-}"  # the root of a user's namespace cannot give files away
    exec unshare $map --net sh -c 'ip link set lo up && exec "$@"' - "$@"
fi
echo "offline.sh: no network namespace to be had (it takes unshare and ip); running with the network" >&2
exec "$@"

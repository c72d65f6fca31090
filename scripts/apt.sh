#!/bin/bash
# Installs Debian packages if there is apt and that is allowed. Usage: apt.sh PACKAGE...
as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@" 2>/dev/null; fi
}

command -v apt-get >/dev/null || exit
as_root apt-get update -qq >&2
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
